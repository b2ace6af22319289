"""What `fit` gives: a model, its history and its scores."""

import logging
import math
from dataclasses import dataclass
from typing import Any

from accel.data import Rows
from accel.errors import DivergedError, setting
from accel.families.problem import Problem
from accel.models.model import Model
from accel.models.scores import Score, constant_scores, score_text
from accel.training.history import History

CHECKED_ROWS = 256

_log = logging.getLogger("accel")


def refuse_overflow(model: Model, rows: Rows) -> None:
    """A quick look before a model is saved. Finite weights can still give infinite outputs."""
    sample = rows.take(slice(CHECKED_ROWS))
    if not math.isfinite(model.outputs(sample).sum(dtype=float)):
        raise DivergedError(
            f"training diverged, and nothing was saved; try a smaller {setting('lr')}"
        )


def _shortfall(model: Model, rows: Rows, score: Score) -> str | None:
    """How the model is worse than a constant prediction, if it is."""
    if rows.y is None or rows.weight is not None or model.rows_are_ordered:
        return None
    constant = constant_scores(model.scored_targets(), rows)
    if score.get("accuracy", 1) < constant.get("accuracy", 0):
        return (
            f"the commonest class (accuracy {score['accuracy']:.2%} "
            f"against {constant['accuracy']:.2%})"
        )
    if not score.get("rmse", 0) <= constant.get("rmse", math.inf) > 0:
        return f"the mean (RMSE {score['rmse']:.4g} against {constant['rmse']:.4g})"
    return None


@dataclass(frozen=True)
class Scores:
    """What `Model.evaluate` gives on each set of rows.

    worse_than_constant: on some of them, the mean or the commonest class would do better.
    """

    train: Score
    validation: Score | None
    test: Score | None
    worse_than_constant: bool

    @classmethod
    def of(cls, model: Model, problem: Problem, rows: Rows, validation: Rows | None) -> "Scores":
        """Score a model as it now is, and warn if it is useless."""
        sets = {"training": rows, "validation": validation, "test": problem.test}
        scores, useless = {}, False
        for name, data in sets.items():
            if data is None:
                continue
            coded = data if model.rows_are_ordered else model.rows(data)
            scores[name] = model.evaluate(coded)
            if isinstance(coded, Rows) and not useless:
                shortfall = _shortfall(model, coded, scores[name])
                if useless := shortfall is not None:
                    _log.warning(
                        "on the %s rows, this model is worse than always predicting %s",
                        name,
                        shortfall,
                    )
        return cls(scores["training"], scores.get("validation"), scores.get("test"), useless)

    def summary(self) -> dict[str, Any]:
        return {"train_loss": self.train["loss"], **vars(self)}

    def __str__(self) -> str:
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return "\n".join(f"{name}: {score_text(score)}" for name, score in named.items() if score)


@dataclass(frozen=True, repr=False)
class Fitted:
    """A trained model, with how it was trained and how good it is.

    problem: the raw `train`, `validation` and `test` rows.
    sweep: where members were ranked, a row for each, best first.
    findings: what the model's family adds, such as an RBF net's width.
    """

    model: Model
    history: History
    scores: Scores
    problem: Problem
    sweep: list[dict[str, Any]]
    findings: dict[str, Any]
    compile_seconds: float
    train_seconds: float

    @property
    def summary(self) -> dict[str, Any]:
        """What `accel train --json` prints."""
        summary = {
            "backend": self.model.device.backend,
            "device": self.model.device.name,
            "rows": self.scores.train["rows"],
            "epochs": self.history.epochs,
            "kept_epoch": self.history.kept_epoch,
            "stopped_by": self.history.stopped_by,
            "members": self.model.members,
            "compile_seconds": self.compile_seconds,
            "train_seconds": self.train_seconds,
        }
        summary |= self.scores.summary() | self.findings
        return summary | {"sweep": self.sweep} if self.sweep else summary

    def describe_run(self) -> str:
        """How long it trained and where, why it stopped, and which epoch was kept."""
        history = self.history
        text = f"{history.epochs} epochs in {self.train_seconds:.2f} s"
        text += f" on {self.model.device.backend}"
        if history.stopped_by in ("patience", "time"):
            text += f", stopped by {setting(history.stopped_by)}"
        if history.best_epochs.any():
            first, last = min(history.kept_epochs), max(history.kept_epochs)
            text += f"; kept epoch {first}" if first == last else f"; kept epochs {first} to {last}"
        return text

    def __repr__(self) -> str:
        return f"Fitted: {self.describe_run()}\n{self.scores}\n{self.model!r}"
