"""The exact pass that ends the training of a net with batch normalisation."""

import numpy as np

from accel.backends.memory import Array
from accel.data import Rows
from accel.graph.loader import BatchLoader
from accel.graph.net import Net
from accel.graph.plan import PlanContext
from accel.layers import BatchNorm
from accel.models.inference import RESIDENT_BYTES, forward_plan
from accel.ops.norm import mean_and_variance


def settle_statistics(net: Net, weights: Array, rows: Rows) -> None:
    """Set each layer's mean and variance to those of `rows`, given the layers before it."""
    nodes = [group.nodes[0] for group in net.groups]
    if not any(isinstance(node.layer, BatchNorm) and node.rate for node in nodes):
        return
    plan = forward_plan(net, weights, rows)
    loader = BatchLoader(plan, rows, scored=False, most_bytes=RESIDENT_BYTES)
    for place, node in enumerate(nodes):
        if not isinstance(node.layer, BatchNorm) or not node.rate:
            continue
        context = PlanContext(plan, node)
        measuring = node.layer.moments(context)
        before = [op for group in net.groups[:place] for op in plan.group_forward(group)]
        program = weights.memory.device.record([*loader.operations, *before, measuring])
        positions = context.input.features // context.output_shape[0]
        seen, mean, squares = 0, 0.0, 0.0
        loader.seek(0)
        for step in range(loader.epoch_steps):
            loader.run(program, 1)
            count = len(range(len(rows))[loader.batch_rows(step)]) * positions
            own_mean, variance = mean_and_variance(measuring.sums.read().astype(np.float64), count)
            # Chan, Golub and LeVeque's merging of two groups.
            gap, share = own_mean - mean, count / (seen + count)
            mean, squares = mean + gap * share, squares + variance * count + gap**2 * seen * share
            seen += count
        context.parameter("mean").write(mean)
        context.parameter("variance").write(squares / seen)
