"""Softmax outputs for weights that least squares has solved for."""

import numpy as np

from accel.data import Rows
from accel.models.model import Model
from accel.ops.functions import SOFTMAX

SAMPLED_ROWS = 4096
"""Enough rows to measure one number by."""
SOFTMAX_GAINS = np.geomspace(1, 16, 17)


def sampled(rows: Rows) -> Rows:
    """Evenly spread rows, of those that carry weight."""
    weighted = np.arange(len(rows)) if rows.weight is None else np.flatnonzero(rows.weight)
    return rows.take(weighted[:: 1 + len(weighted) // SAMPLED_ROWS])


def softmaxes(model: Model) -> list[slice]:
    """The runs of outputs that go through a softmax."""
    ends = np.cumsum([head.size for head in model.net.heads]).tolist()
    pairs = zip(model.net.heads, ends, strict=True)
    return [slice(end - head.size, end) for head, end in pairs if head.activation == SOFTMAX]


def sharpen(model: Model, rows: Rows) -> None:
    """Least squares aims sums at 0 and 1. Scale a softmax's to the least cross-entropy."""
    assert rows.y is not None
    for run in softmaxes(model):
        sums = np.log(np.concatenate(list(model.member_outputs(rows)), axis=1)[..., run] + 1e-30)
        wanted, costs = np.nan_to_num(rows.y[:, run]), []
        for gain in SOFTMAX_GAINS:
            logs = gain * sums - np.logaddexp.reduce(gain * sums, axis=2, keepdims=True)
            costs.append(-(wanted * logs).sum(axis=(1, 2)))
        gains = SOFTMAX_GAINS[np.argmin(costs, axis=0)]
        model.parameter("outputs.weights")[..., run] *= gains[:, None, None]
        model.parameter("outputs.bias")[..., run] *= gains[:, None]
