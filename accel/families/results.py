"""What `fit` and a search give: a model, how it was trained, and its scores."""

import logging
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from accel.data import Rows
from accel.data.values import counted
from accel.errors import DivergedError, setting
from accel.families.problem import Problem
from accel.families.time_split import by_time_text
from accel.models.model import Model
from accel.models.scores import Metrics, score_text
from accel.training.history import History

CHECKED_ROWS = 256
SCORING_WORK, MIN_SCORED_ROWS = 5e10, 5000
"""Training rows are scored up to so many multiply-adds, or on so many rows if that is more."""
SAMPLE_VALUES = 1 << 24
"""A sample is a copy, so it holds no more input values than this, unless it has the least rows."""

_log = logging.getLogger("accel")


def refuse_overflow(model: Model, rows: Rows) -> None:
    """A quick look before a model is saved. Finite weights can still give infinite outputs."""
    sample = rows.take(slice(CHECKED_ROWS))
    if not math.isfinite(model.outputs(sample).sum(dtype=float)):
        raise DivergedError(
            f"training diverged, and nothing was saved; try a smaller {setting('lr')}"
        )


def _training_score(model: Model, rows: Rows) -> Metrics:
    """On a sample where all the rows would be costly. It then has `sampled_from`, their number."""
    net = model.net
    work = model.members * net.multiplications() * (rows.x.shape[1] if net.sequence else 1)
    count = max(int(SCORING_WORK / max(work, 1)), MIN_SCORED_ROWS)
    if model.rows_are_ordered or count >= len(rows):
        return model.evaluate(rows)
    count = min(count, max(SAMPLE_VALUES // math.prod(rows.x.shape[1:]), MIN_SCORED_ROWS))
    return model.evaluate(rows.sample(count)) | {"sampled_from": len(rows)}


def _shortfall(score: Metrics) -> str | None:
    """How a model is worse than a constant prediction, if it is."""
    score = score | score.get("without_far_targets", {})
    if score.get("accuracy", 1) < score.get("baseline_accuracy", 0):
        ours, theirs = score["accuracy"], score["baseline_accuracy"]
        return f"the commonest class (accuracy {ours:.2%} against {theirs:.2%})"
    if score.get("baseline_rmse") and not score["rmse"] <= score["baseline_rmse"]:
        return f"the mean (RMSE {score['rmse']:.4g} against {score['baseline_rmse']:.4g})"
    return None


def backtest_text(backtest: dict[str, Any]) -> str:
    """A forecaster's comparison of its predictors, as a table."""
    from tabulate import tabulate

    rows = [[name, *figures.values()] for name, figures in backtest["predictors"].items()]
    header = ["", "rmse, 1 step", f"1 to {backtest['steps']} steps", "share"]
    title = f"backtests from {backtest['origins']} origins, each on rows that were not trained on:"
    return f"{title}\n{tabulate(rows, header, floatfmt=('', '.5g', '.5g', '.0%'))}"


@dataclass(frozen=True)
class SplitMetrics:
    """What `Model.evaluate` gives on each set of rows.

    worse_than_constant: on some of them, the mean or the commonest class would do better.
    """

    train: Metrics
    validation: Metrics | None
    test: Metrics | None
    worse_than_constant: bool

    @classmethod
    def of(
        cls, model: Model, problem: Problem, rows: Rows, validation: Rows | None
    ) -> "SplitMetrics":
        """Score a model as it now is, and warn if it is useless."""
        sets = {"validation": validation, "test": problem.test}
        scores = {"training": _training_score(model, rows)}
        scores |= {name: model.evaluate(data) for name, data in sets.items() if data is not None}
        return cls.judged(scores, problem, rows.weight is not None)

    @classmethod
    def judged(cls, scores: dict[str, Metrics], problem: Problem, weighted: bool) -> "SplitMetrics":
        """From those of the training, validation and test rows. Warns if the model is useless."""
        faults = {name: _shortfall(score) for name, score in scores.items()}
        if problem.class_weight is not None:  # accuracy is not what the model was asked to raise
            faults = {}
        elif weighted:  # nor is a score on other rows, which may have no weights
            faults = {"training": faults["training"]}
        for name in [name for name in faults if faults[name]][:1]:
            message = "on the %s rows, this model is worse than always predicting %s"
            _log.warning(message, name, faults[name])
        useless = any(faults.values())
        return cls(scores["training"], scores.get("validation"), scores.get("test"), useless)

    def summary(self) -> dict[str, Any]:
        return {"train_loss": self.train["loss"], **vars(self)}

    def __str__(self) -> str:
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return "\n".join(f"{name}: {score_text(score)}" for name, score in named.items() if score)


@dataclass(frozen=True, repr=False, kw_only=True)
class Result(ABC):
    """What a fit and a search both give."""

    model: Model
    scores: SplitMetrics | None = None
    cross_validation: Metrics | None = None
    sweep: list[dict[str, Any]] = field(default_factory=list)
    findings: dict[str, Any] = field(default_factory=dict)
    place: tuple[str, str] | None = None
    compile_seconds: float
    train_seconds: float

    @abstractmethod
    def _run_summary(self) -> dict[str, Any]: ...

    @abstractmethod
    def describe_run(self) -> str: ...

    @property
    def summary(self) -> dict[str, Any]:
        """What the command prints with `--json`."""
        summary: dict[str, Any] = dict(zip(("backend", "device"), self.place or (), strict=False))
        summary |= self._run_summary() | {
            "members": self.model.members,
            "compile_seconds": self.compile_seconds,
            "train_seconds": self.train_seconds,
            **(self.scores.summary() if self.scores else {}),
            **self.findings,
            "cross_validation": self.cross_validation,
            "by_time": self.model.about.get("by_time"),
        }
        return summary | {"sweep": self.sweep} if self.sweep else summary

    def _timing(self) -> str:
        return f"{self.train_seconds:.2f} s" + (f" on {self.place[0]}" if self.place else "")

    def describe_scores(self) -> str:
        """A line for each score."""
        lines = [str(self.scores)] if self.scores else []
        if score := self.findings.get("out_of_fold"):
            lines.append(
                f"out-of-fold (each row by the nets that held it out): {score_text(score)}"
            )
        if score := self.findings.get("held_out"):
            lines.append(f"held-out (only the rows that a net held out): {score_text(score)}")
        if score := self.model.about.get("by_time"):
            lines.append(by_time_text(score))
        if score := self.cross_validation:
            how = "(each row held out from the nets that scored it)"
            how = f"on {len(score['folds'])} folds" if "folds" in score else how
            lines.append(f"cross-validated {how}: {score_text(score)}")
        if backtest := self.findings.get("backtest"):
            lines.append(backtest_text(backtest))
        if better := self.findings.get("better_model"):
            lines.append(
                f"{setting('model', better)} is usually more accurate on data of this kind"
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        run = f"{type(self).__name__}: {self.describe_run()}"
        return "\n".join(filter(None, (run, self.describe_scores(), repr(self.model))))


@dataclass(frozen=True, repr=False, kw_only=True)
class Fitted(Result):
    """A trained model, with how it was trained and how good it is.

    problem: the raw `train`, `validation` and `test` rows.
    sweep: where members were ranked, a row for each, best first.
    findings: what the model's family adds, such as an RBF net's width.
    place: the backend and the device's name.
    cross_validation: with `folds`, the mean of the folds' scores, and each one's.
    """

    scores: SplitMetrics
    history: History
    problem: Problem

    def _run_summary(self) -> dict[str, Any]:
        run = {name: getattr(self.history, name) for name in ("epochs", "kept_epoch", "stopped_by")}
        profile = {"profile": self.history.profile.summary()} if self.history.profile else {}
        train = self.scores.train
        return {"rows": train.get("sampled_from", train["rows"])} | run | profile

    def describe_run(self) -> str:
        """How long it trained and where, why it stopped, and which epoch was kept."""
        history = self.history
        text = f"{counted(history.epochs, 'epoch')} in {self._timing()}"
        if history.stopped_by in ("patience", "time"):
            text += f", stopped by {setting(history.stopped_by)}"
        if history.best_epochs.any():
            first, last = min(history.kept_epochs), max(history.kept_epochs)
            text += f"; kept epoch {first}" if first == last else f"; kept epochs {first} to {last}"
        return text
