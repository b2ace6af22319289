"""How good some outputs are, in the user's terms."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from accel.data import Target, folds
from accel.data.rows import Rows
from accel.graph.loader import step_weights
from accel.ops.costs import Head, Loss, cost_of, head_losses
from accel.ops.functions import SOFTMAX

Score = dict[str, Any]
"""What `Model.evaluate` gives: `rows`, `loss`, and whatever suits the targets."""


def score_text(score: Score) -> str:
    """A score as one line."""
    parts = [f"accuracy {score['accuracy']:.2%}"] if "accuracy" in score else []
    parts += [
        f"{k.replace('_', ' ')} {score[k]:.5g}" for k in ("rmse", "squared_error") if k in score
    ]
    if "last_value_rmse" in score:
        last, seasonal = score["last_value_rmse"], score["seasonal_naive_rmse"]
        parts[-1] += f" (the last value: {last:.5g}; seasonal naive: {seasonal:.5g})"
    return (
        ", ".join([*parts, f"loss {score['loss']:.4g}"])
        + f" on {score.get('scored', score['rows']):,} rows"
    )


def target_runs(targets: tuple[Target, ...]) -> Iterator[tuple[Target, slice]]:
    """Each target, with its outputs."""
    start = 0
    for target in targets:
        yield target, slice(start, start + target.size)
        start += target.size


def summed_loss(
    heads: tuple[Head, ...],
    loss: Loss,
    outputs: np.ndarray,
    wanted: np.ndarray,
    weights: np.ndarray,
) -> float:
    """The training loss, without weight decay, summed over rows. weights: [rows, steps]."""
    outputs = outputs.reshape(*weights.shape, -1)
    wanted = wanted.reshape(outputs.shape)
    total, start = 0.0, 0
    for head, head_loss in zip(heads, head_losses(heads, loss), strict=True):
        y, t = (a[..., start : start + head.size].astype(np.float64) for a in (outputs, wanted))
        cost = cost_of("nll" if head_loss == "ce" and head.activation == SOFTMAX else head_loss)
        with np.errstate(all="ignore"):
            costs = np.where(np.isnan(t) | (weights[..., None] == 0), 0, cost.value(y=y, t=t))
        total += float((costs.sum(axis=2) * weights).sum())
        start += head.size
    return total


def mean_loss(heads: tuple[Head, ...], loss: Loss, outputs: np.ndarray, rows: Rows) -> float:
    """`summed_loss` as a mean, for outputs [rows, outputs] or [rows, steps, outputs]."""
    assert rows.y is not None
    weights = step_weights(rows, outputs.shape[1] if outputs.ndim == 3 else 1)
    return summed_loss(heads, loss, outputs, rows.y, weights) / len(rows)


def real_steps(
    outputs: np.ndarray, wanted: np.ndarray, lengths: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Outputs and targets with a row for each step within its sequence's length."""
    if wanted.ndim < 3:
        return outputs, wanted
    steps = wanted.shape[1]
    real = np.arange(steps) < (np.full(len(wanted), steps) if lengths is None else lengths)[:, None]
    return outputs[..., real, :], wanted[real]


class TargetScores:
    """Each target's accuracy or RMSE for each member, added up a batch at a time."""

    def __init__(self, targets: Sequence[tuple[Target, slice]]) -> None:
        self._targets = targets
        self._sums: list[Any] = [0.0] * len(targets)
        self._counts = [0] * len(targets)
        self.main_name = "accuracy" if any(t.kind == "class" for t, _ in targets) else "rmse"

    def add(self, outputs: np.ndarray, rows: Rows, taken: slice) -> None:
        """outputs: [members, rows, outputs] or [members, rows, steps, outputs], of `taken` rows."""
        assert rows.y is not None
        lengths = None if rows.lengths is None else rows.lengths[taken]
        outputs, wanted = real_steps(outputs, rows.y[taken].reshape(outputs.shape[1:]), lengths)
        for number, (target, columns) in enumerate(self._targets):
            known = ~np.isnan(wanted[:, columns]).any(axis=1)
            y, t = outputs[:, :, columns][:, known], wanted[known, columns]
            if target.kind == "number":
                with np.errstate(over="ignore", invalid="ignore"):
                    terms = np.square(target.predicted(y[..., 0]) - target.in_units(t[:, 0]))
            else:
                # A label that training never saw has no output of its own, so it is always wrong.
                terms = (t[np.arange(len(t)), y.argmax(axis=2)] > 0.5) & np.isfinite(y).all(axis=2)
            self._sums[number] += terms.sum(axis=1)
            self._counts[number] += len(t)

    def each(self) -> dict[str, dict[str, np.ndarray]]:
        """By target, its `accuracy` or `rmse`; nothing for one that no row has."""
        scores: dict[str, dict[str, np.ndarray]] = {}
        for (target, _), total, count in zip(self._targets, self._sums, self._counts, strict=True):
            scores[target.name] = {}
            if count and target.kind == "number":
                scores[target.name]["rmse"] = np.sqrt(total / count)
            elif count:
                scores[target.name]["accuracy"] = total / count
        return scores

    def overall(self) -> dict[str, np.ndarray]:
        """`accuracy` over the class targets, and `rmse` over the numbers."""
        each, scores = self.each().values(), {}
        if accuracies := [score["accuracy"] for score in each if "accuracy" in score]:
            scores["accuracy"] = np.mean(accuracies, axis=0)
        if errors := [score["rmse"] for score in each if "rmse" in score]:
            scores["rmse"] = np.sqrt(np.mean(np.square(errors), axis=0))
        return scores


def stratified_folds(
    targets: Sequence[tuple[Target, slice]], rows: Rows, count: int, seed: int
) -> np.ndarray:
    """Each row's fold, with every class of the first class target spread evenly."""
    assert rows.y is not None
    runs = [run for target, run in targets if target.kind == "class"]
    return folds(rows.y[:, runs[0]].argmax(axis=1) if runs else None, len(rows), count, seed)
