"""The full score of a model, added up a batch at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from accel.data import Rows, Target
from accel.models.scores import Score, TargetScores, real_steps, summed_loss
from accel.ops.costs import Head, Loss

MAX_CONFUSED_CLASSES = 1000
MAX_RANKED_CLASSES = 20
"""The AUC needs every row's probabilities at once, so it is left out for more classes."""


def confusion(outputs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[true class, predicted class]: counts of rows, for one class target."""
    known, classes = wanted.sum(axis=1) > 0.5, wanted.shape[1]
    pairs = wanted[known].argmax(axis=1) * classes + outputs[known].argmax(axis=1)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive row outscores a negative one. A tie counts half."""
    negatives = np.sort(scores[~positive])
    below = np.searchsorted(negatives, scores[positive], "left").sum()
    below += np.searchsorted(negatives, scores[positive], "right").sum()
    return float(below / 2 / len(negatives) / positive.sum())


class _ClassScores:
    """For two classes, `f1` and `auc` are the second's. For more, they are means over classes."""

    def __init__(self, target: Target) -> None:
        self._size = target.size
        self.confusion = np.zeros((self._size,) * 2, np.int64)
        self._shares: list[np.ndarray] = []
        self._classes: list[np.ndarray] = []
        self._rows = 0

    def add(self, outputs: np.ndarray, wanted: np.ndarray) -> None:
        self._rows += len(wanted)
        self.confusion += confusion(outputs, wanted)
        if self._size <= MAX_RANKED_CLASSES:
            shares = outputs / np.maximum(outputs.sum(axis=1, keepdims=True), 1e-30)
            self._shares.append(
                (shares if outputs.min(initial=0) >= 0 else outputs)[:, self._size == 2 :]
            )
            self._classes.append(
                np.where(wanted.any(axis=1), wanted.argmax(axis=1), -1).astype(np.int8)
            )

    def scores(self) -> dict[str, float]:
        true, predicted = self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        f1 = 2 * self.confusion.diagonal() / np.maximum(true + predicted, 1)
        if not true.any():
            return {}
        scores = {"f1": float(f1[1] if self._size == 2 else f1[true + predicted > 0].mean())}
        if self._shares and np.count_nonzero(true) > 1:
            shares, classes = np.concatenate(self._shares), np.concatenate(self._classes)
            columns = {0: 1} if self._size == 2 else {n: n for n in np.flatnonzero(true).tolist()}
            scores["auc"] = float(
                np.mean([_auc(shares[:, c], classes == n) for c, n in columns.items()])
            )
        return scores | {"baseline_accuracy": float(true.max() / self._rows)}


class _NumberScores:
    def __init__(self, target: Target) -> None:
        self._target, self._sums, self._centre = target, np.zeros(5), None

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, outputs: np.ndarray, wanted: np.ndarray) -> None:
        true = self._target.in_units(wanted[:, 0])
        errors = self._target.predicted(outputs[:, 0]) - true
        if self._centre is None and len(true):
            self._centre = true[0]  # sums of squares about a value in the range do not cancel
        gaps = true - (self._centre or 0)
        self._sums += len(true), np.abs(errors).sum(), errors @ errors, gaps.sum(), gaps @ gaps

    def scores(self) -> dict[str, float]:
        if not self._sums[0]:
            return {}
        _, mae, square, mean, mean_square = (self._sums / self._sums[0]).tolist()
        variance = max(mean_square - mean * mean, 0)
        r2 = {"r2": 1 - square / variance} if variance else {}
        return {"mae": mae, **r2, "baseline_rmse": variance**0.5}


class Evaluation:
    """All that `Model.evaluate` gives. A baseline predicts the rows' mean or commonest class."""

    def __init__(
        self, heads: tuple[Head, ...], loss: Loss, targets: Sequence[tuple[Target, slice]]
    ) -> None:
        self._heads, self._loss, self._targets = heads, loss, targets
        self._main = TargetScores(targets)
        self._further: dict[str, Any] = {
            target.name: _ClassScores(target) if target.classes else _NumberScores(target)
            for target, _ in targets
            if target.size <= MAX_CONFUSED_CLASSES
        }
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
        self._main.add(outputs[None], rows, slice(None))
        outputs, wanted = real_steps(outputs, wanted, rows.lengths)
        for target, run in self._targets:
            if target.name in self._further:
                known = ~np.isnan(wanted[:, run.start])
                self._further[target.name].add(outputs[known, run], wanted[known, run])

    def score(self) -> Score:
        def floats(named: dict[str, np.ndarray]) -> dict[str, float]:
            return {name: float(values[0]) for name, values in named.items()}

        each = {name: floats(scores) for name, scores in self._main.each().items()}
        for name, further in self._further.items():
            each[name] |= further.scores()
        score: Score = {"rows": self._rows, "scored": self._scored}
        score |= {"loss": self._cost / (self._weight or 1), **floats(self._main.overall())}
        if not self._targets:
            return score
        if len(self._targets) > 1:
            for name in ("f1", "auc", "baseline_accuracy", "mae", "r2", "baseline_rmse"):
                if values := [scores[name] for scores in each.values() if name in scores]:
                    power = 2 if name == "baseline_rmse" else 1
                    score[name] = float(np.mean(np.power(values, power)) ** (1 / power))
            return score | {"targets": each}
        target = self._targets[0][0]
        if target.classes and target.name in self._further:
            matrix = self._further[target.name].confusion.tolist()
            return (
                score | each[target.name] | {"classes": list(target.classes), "confusion": matrix}
            )
        return score | each[target.name]
