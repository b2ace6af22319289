"""The exact pass that ends the training of a net with batch normalisation."""

import numpy as np

from accel.backends.memory import Array
from accel.data import Rows
from accel.layers import BatchNorm, Net
from accel.layers.feed import Feed
from accel.layers.site import Site
from accel.models.inference import RESIDENT_BYTES, forward_plan
from accel.ops.norm import mean_and_variance


def settle_statistics(net: Net, weights: Array, rows: Rows) -> None:
    """Set each layer's mean and variance to those of `rows`, given the layers before it."""
    nodes = [stage.nodes[0] for stage in net.stages]
    if not any(isinstance(node.layer, BatchNorm) and node.rate for node in nodes):
        return
    plan = forward_plan(net, weights, rows)
    feed = Feed(plan, rows, scored=False, most_bytes=RESIDENT_BYTES)
    for place, node in enumerate(nodes):
        if not isinstance(node.layer, BatchNorm) or not node.rate:
            continue
        site = Site(plan, node)
        measuring = node.layer.moments(site)
        before = [op for stage in net.stages[:place] for op in plan.stage_forward(stage)]
        program = weights.memory.device.record([*feed.operations, *before, measuring])
        positions = site.input.features // site.output_shape[0]
        seen, mean, squares = 0, 0.0, 0.0
        feed.seek(0)
        for step in range(feed.epoch_steps):
            feed.run(program, 1)
            count = len(range(len(rows))[feed.batch_rows(step)]) * positions
            own_mean, variance = mean_and_variance(measuring.sums.read().astype(np.float64), count)
            # Chan, Golub and LeVeque's merging of two groups.
            gap, share = own_mean - mean, count / (seen + count)
            mean, squares = mean + gap * share, squares + variance * count + gap**2 * seen * share
            seen += count
        site.parameter("mean").write(mean)
        site.parameter("variance").write(squares / seen)
