"""How good some outputs are, in the user's terms."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from accel.data import Target
from accel.data.rows import Rows
from accel.graph.loader import step_weights
from accel.ops.costs import Head, Loss, cost_of, head_losses
from accel.ops.functions import SOFTMAX

BLOCK_ROWS = 4096
MAX_CONFUSED_CLASSES = 1000

Score = dict[str, Any]
"""What `Model.evaluate` gives: `rows`, `loss`, and whatever suits the targets."""


def score_text(score: Score) -> str:
    """A score as one line."""
    parts = [f"accuracy {score['accuracy']:.2%}"] if "accuracy" in score else []
    parts += [
        f"{k.replace('_', ' ')} {score[k]:.5g}" for k in ("rmse", "squared_error") if k in score
    ]
    if "last_value_rmse" in score:
        parts[-1] += f" (repeating the last value: {score['last_value_rmse']:.5g})"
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


def constant_scores(targets: Sequence[tuple[Target, slice]], rows: Rows) -> dict[str, float]:
    """The overall scores of always predicting these rows' mean, or their commonest class."""
    assert rows.y is not None
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(rows), BLOCK_ROWS)]
    outputs = rows.y.shape[-1]
    totals, counts = np.zeros(outputs), np.zeros(outputs)
    for block in blocks:
        wanted = rows.y[block].reshape(-1, outputs)
        totals += np.nansum(wanted, axis=0)
        counts += (~np.isnan(wanted)).sum(axis=0)
    means, scores = (totals / np.maximum(counts, 1)).astype(np.float32), TargetScores(targets)
    for block in blocks:
        scores.add(np.broadcast_to(means, (1, *rows.y[block].shape)), rows, block)
    return {name: float(values[0]) for name, values in scores.overall().items()}


def confusion(outputs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[true class, predicted class]: counts of rows, for one class target."""
    known, classes = wanted.sum(axis=1) > 0.5, wanted.shape[1]
    pairs = wanted[known].argmax(axis=1) * classes + outputs[known].argmax(axis=1)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


class Evaluation:
    """All that `Model.evaluate` gives, added up a batch at a time."""

    def __init__(
        self, heads: tuple[Head, ...], loss: Loss, targets: Sequence[tuple[Target, slice]]
    ) -> None:
        self._heads, self._loss, self._targets = heads, loss, targets
        self._scores = TargetScores(targets)
        self._classes = targets[0][0].classes if len(targets) == 1 else ()
        self._confusion: Any = 0
        self._rows, self._scored, self._cost, self._weight = 0, 0, 0.0, 0.0

    def add(self, outputs: np.ndarray, rows: Rows) -> None:
        """outputs: [rows, outputs] or [rows, steps, outputs]."""
        assert rows.y is not None
        wanted = rows.y.reshape(outputs.shape)
        weights = np.ones((len(rows), outputs.shape[1] if outputs.ndim == 3 else 1))
        if rows.weight is not None:
            weights *= rows.weight[:, None]
        if rows.lengths is not None and outputs.ndim == 3:
            weights *= np.arange(outputs.shape[1]) < rows.lengths[:, None]
        self._rows += len(rows)
        self._scored += int((~np.isnan(wanted).reshape(len(rows), -1).all(axis=1)).sum())
        self._cost += summed_loss(self._heads, self._loss, outputs, wanted, weights)
        self._weight += float(weights.sum())
        self._scores.add(outputs[None], rows, slice(None))
        if 0 < len(self._classes) <= MAX_CONFUSED_CLASSES:
            self._confusion += confusion(*real_steps(outputs, wanted, rows.lengths))

    def score(self) -> Score:
        def floats(named: dict[str, np.ndarray]) -> dict[str, float]:
            return {name: float(values[0]) for name, values in named.items()}

        score: Score = {"rows": self._rows, "scored": self._scored}
        score |= {"loss": self._cost / (self._weight or 1), **floats(self._scores.overall())}
        if len(self._targets) > 1:
            score["targets"] = {name: floats(one) for name, one in self._scores.each().items()}
        if isinstance(self._confusion, np.ndarray):
            score |= {"classes": list(self._classes), "confusion": self._confusion.tolist()}
        return score
