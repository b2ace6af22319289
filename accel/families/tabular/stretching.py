"""Weight decay and early stopping draw predicted numbers towards their mean. This undoes that."""

from collections.abc import Sequence

import numpy as np

from accel.data import Rows
from accel.families.tabular.linear_member import target_weights
from accel.models.model import Model

PRIOR_DEVIATION = 0.05
"""How far from 1 a slope is expected to lie."""

Batch = tuple[np.ndarray, Rows]


def _line(batches: Sequence[Batch], output: int) -> tuple[float, float]:
    """The slope and intercept of the targets on one output, about that output's mean."""
    parts = [
        (outputs[:, output], np.asarray(rows.y)[:, output], target_weights(rows)[:, output])
        for outputs, rows in batches
    ]
    known = np.hstack([np.empty((3, 0)), *parts])
    predicted, wanted, weight = known[:, known[2] > 0]
    if not len(weight):
        return 1.0, 0.0
    weight /= weight.sum()
    mean = weight @ predicted
    centred, errors = predicted - mean, wanted - predicted
    prior = (weight @ errors**2) * (weight @ weight) / PRIOR_DEVIATION**2
    excess, variance = weight @ (centred * errors), weight @ centred**2 + prior
    # One net's noise lowers the slope, which is no reason to shrink the average of many.
    more = excess / variance if excess > 0 else 0.0
    return 1 + more, -more * mean


def stretch(model: Model, batches: Sequence[Batch]) -> None:
    """Rescale the outputs for numbers, by each fold's rows after their out-of-fold outputs.

    Those outputs are rescaled too, each fold's as the other folds choose.
    """
    if model.loss not in ("mse", "ce", "nll"):  # the others do not seek the mean
        return
    for output in (run.start for target, run in model.scored_targets() if not target.classes):
        slope, intercept = _line(batches, output)
        bias = model.parameter("dense3.bias")[:, output]
        model.parameter("dense3.weights")[..., output] *= slope
        bias[:] = slope * bias + intercept
        lines = [_line([b for b in batches if b is not own], output) for own in batches]
        for (outputs, _), (slope, intercept) in zip(batches, lines, strict=True):
            outputs[:, output] = slope * outputs[:, output] + intercept
