"""How good some outputs are, in the user's terms."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from accel.data import Target
from accel.data.rows import Rows
from accel.graph.loader import step_weights
from accel.ops.costs import Head, Loss, cost_of, head_losses
from accel.ops.functions import SOFTMAX


def target_runs(targets: tuple[Target, ...]) -> Iterator[tuple[Target, slice]]:
    """Each target, with its outputs."""
    start = 0
    for target in targets:
        yield target, slice(start, start + target.size)
        start += target.size


def mean_loss(heads: tuple[Head, ...], loss: Loss, outputs: np.ndarray, rows: Rows) -> float:
    """The training loss, without weight decay, of outputs [rows, outputs] or [rows, steps, ...]."""
    assert rows.y is not None
    outputs = outputs.reshape(len(rows), -1, outputs.shape[-1])
    targets, weights = rows.y.reshape(outputs.shape), step_weights(rows, outputs.shape[1])
    total, start = 0.0, 0
    for head, own in zip(heads, head_losses(heads, loss), strict=True):
        y, t = (a[..., start : start + head.size].astype(np.float64) for a in (outputs, targets))
        cost = cost_of("nll" if own == "ce" and head.activation == SOFTMAX else own)
        with np.errstate(all="ignore"):
            costs = np.where(np.isnan(t) | (weights[..., None] == 0), 0, cost.value(y=y, t=t))
        total += float((costs.sum(axis=2) * weights).sum())
        start += head.size
    return total / len(rows)


def _score_target(target: Target, outputs: np.ndarray, wanted: np.ndarray) -> dict[str, Any]:
    known = ~np.isnan(wanted).any(axis=1)
    outputs, wanted = outputs[known], wanted[known]
    if not known.any():
        return {}
    if target.kind == "number":
        errors = (outputs.astype(np.float64) - wanted) * target.scale
        return {"rmse": float(np.sqrt(np.mean(errors**2)))}
    # A label that training never saw has no output of its own, so it is always wrong.
    right = wanted[np.arange(len(wanted)), outputs.argmax(axis=1)] > 0.5
    return {"accuracy": float((right & np.isfinite(outputs).all(axis=1)).mean())}


def target_scores(
    targets: tuple[Target, ...], outputs: np.ndarray, wanted: np.ndarray
) -> dict[str, Any]:
    """`accuracy` over the class targets and `rmse` over the numbers; with several, each one's."""
    each = {
        t.name: _score_target(t, outputs[:, run], wanted[:, run]) for t, run in target_runs(targets)
    }
    scores: dict[str, Any] = {}
    if accuracies := [score["accuracy"] for score in each.values() if "accuracy" in score]:
        scores["accuracy"] = float(np.mean(accuracies))
    if errors := [score["rmse"] for score in each.values() if "rmse" in score]:
        scores["rmse"] = float(np.sqrt(np.mean(np.square(errors))))
    return scores | ({"targets": each} if len(targets) > 1 else {})


def confusion(outputs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[true class, predicted class]: counts of rows, for one class target."""
    known, classes = wanted.sum(axis=1) > 0.5, wanted.shape[1]
    cells = wanted[known].argmax(axis=1) * classes + outputs[known].argmax(axis=1)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)
