"""A whole search: choose the weight decay, search with it, and keep the best nets."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from accel.backends.cpu import CpuDevice
from accel.data import Rows
from accel.errors import AccelError, DivergedError
from accel.models.model import Model
from accel.search.decay_trial import MIN_ROWS, Trial, with_members
from accel.search.driver import Engine, StartRestarts, on_device
from accel.search.job import NO_FOLD, Job
from accel.search.results import RestartResults
from accel.search.settings import Search
from accel.search.state import SearchState, Stop
from accel.training.checkpoints import Checkpoint, Checkpointing, Interrupted

TRIAL, FINAL = "trial.", "final."
UNTRIED_DECAY = 1e-3
"""For when time runs out before any decay is scored."""
CHECKPOINT_SECONDS = 2.0

_log = logging.getLogger("accel")


@dataclass(frozen=True)
class Found:
    """The kept nets as one model, with how they were found.

    ledger: of the search that the nets came from.
    ranking: each weight decay's score on rows that its nets did not train on, best first.
    """

    model: Model
    state: SearchState
    ranking: list[dict[str, Any]]
    summary: dict[str, Any] = field(default_factory=dict)


class _Searcher:
    def __init__(
        self,
        model: Model,
        job: Job,
        engine: Engine,
        checkpointing: Checkpointing | None,
        identity: Callable[[], dict[str, Any]],
    ) -> None:
        self.model, self.job, self.engine = model, job, engine
        self.states: dict[str, SearchState] = {}
        self._saved: dict[str, np.ndarray] = {}
        self._checkpoint = checkpointing and Checkpoint(checkpointing, model, identity())
        self._regular, self._written = bool(checkpointing and checkpointing.regular), 0.0
        if self._checkpoint and checkpointing and checkpointing.resume:
            self._saved = self._checkpoint.read()[1]
        engine.on_pause = self._pause

    def _pause(self, state: SearchState, stopping: bool) -> None:
        if not self._checkpoint:
            return
        due = self._checkpoint.is_due() and abs(self.seconds - self._written) >= CHECKPOINT_SECONDS
        if due or state.reason == "interrupted" or (stopping and self._regular):
            arrays = {
                k: v for name, own in self.states.items() for k, v in own.arrays(name).items()
            }
            best = state.kept.best(state.keep if FINAL in self.states else 1)
            self._checkpoint.write(
                with_members(self.model, best) if len(best) else self.model, {}, arrays
            )
            self._written = self.seconds

    @property
    def seconds(self) -> float:
        return sum(state.seconds for state in self.states.values())

    def run(self, name: str, job: Job, keep: int, stop: Stop, first: int = 0) -> SearchState:
        state = self.states[name] = SearchState(job.net.size, keep, stop)
        if self._checkpoint and f"{name}counts" in self._saved:
            with self._checkpoint.restoring():
                state.restore(self._saved, name)
        # A trial that the time cut short stays so, or the chosen decay could change.
        if name == TRIAL and f"{FINAL}counts" in self._saved:
            return state
        return self.engine.run(job, state, first)


def _identity(
    job: Job, settings: Search, validation: Rows | None, decays: Sequence[float], keep: int
) -> dict[str, Any]:
    """What a resumed search must share with the first. It may stop later."""
    descent = asdict(job.descent)
    return (
        descent
        | descent.pop("rule")
        | {
            "the data": job.rows.fingerprint(),
            "the validation rows": validation and validation.fingerprint(),
            "the bouncer": hashlib.sha256(job.starting_weights(np.arange(2)).tobytes()).hexdigest(),
            "weight decay": list(decays),
            "keep": keep,
            **{name: getattr(settings, name) for name in ("folds", "goal", "replay")},
        }
    )


def _holds_out(
    rows: Rows, model: Model, settings: Search, validation: Rows | None, wanted: bool
) -> bool:
    if settings.replay is not None:
        if wanted and len(rows) >= MIN_ROWS and len(settings.decays(True)) > 1:
            raise AccelError("to replay a restart, give its --weight-decay, or --validation 0")
        return False
    if validation or not wanted:
        return bool(validation)
    if model.net.sequence or len(rows) < max(MIN_ROWS, settings.folds):
        _log.info(
            "no rows can be held out of these %d, so the lowest training error wins", len(rows)
        )
        return False
    return True


def _cut_short(
    trial: Trial, found: RestartResults, ranking: list[dict[str, Any]], keep: int
) -> tuple[RestartResults, float]:
    """The best nets of a trial that Ctrl-C ended, and their decay."""
    if not len(found):
        raise Interrupted
    decays = np.array([decay for decay, _ in trial.job.cells])[
        found.restarts % len(trial.job.cells)
    ]
    decay = (
        ranking[0]["weight_decay"] if ranking else decays[np.abs(decays - UNTRIED_DECAY).argmin()]
    )
    return found[decays == decay].best(keep), float(decay)


def search_net(
    model: Model,
    rows: Rows,
    settings: Search,
    *,
    validation: Rows | None = None,
    cross_validate: bool = True,
    sourcing: StartRestarts | None = None,
    checkpointing: Checkpointing | None = None,
    on_progress: Callable[[SearchState], None] | None = None,
) -> Found:
    """Search restarts of a model's design; its own weights play no part.

    Ctrl-C ends the search early, and the ledger's `reason` is then "interrupted".
    """
    holds_out = _holds_out(rows, model, settings, validation, cross_validate)
    decays, keep = settings.decays(holds_out), settings.keep or (16 if holds_out else 1)
    if len(decays) != 1 and not holds_out:
        raise AccelError("choosing among weight decays needs rows to hold out")
    job = Job(
        model.net, model.loss, rows, settings.descent(holds_out), settings.seed, settings.bouncer
    )
    engine = Engine(sourcing or on_device(model.device, settings.slots))
    engine.on_progress = on_progress or engine.on_progress
    searcher = _Searcher(
        model,
        job,
        engine,
        checkpointing,
        lambda: _identity(job, settings, validation, decays, keep),
    )
    stop = settings.stop(len(rows), model.net.size, job.descent.epochs)
    ranking: list[dict[str, Any]] = []
    kept, decay = None, decays[0] if len(decays) == 1 else UNTRIED_DECAY
    if holds_out:
        trial = Trial.of(job, model, decays, settings.folds, validation)
        half = stop.seconds and stop.seconds / 2
        state = searcher.run(TRIAL, trial.job, trial.restarts, Stop(trial.restarts, half))
        # A few small nets on a few rows: compiling a kernel would take longer than numpy does.
        scorer = model.copy([0])
        scorer.backend = CpuDevice()
        ranking = trial.ranking(scorer, state.kept, keep)
        decay = ranking[0]["weight_decay"] if ranking else decay
        if state.reason == "interrupted":
            kept, decay = _cut_short(trial, state.kept, ranking, keep)
        elif not ranking and len(state.kept):
            _log.warning("time ran out before any weight decay was scored; using %g", decay)
    if kept is None:
        left = stop.seconds and max(stop.seconds - searcher.seconds, 0)
        final = replace(job, cells=[(decay, NO_FOLD)])
        state = searcher.run(FINAL, final, keep, replace(stop, seconds=left), settings.replay or 0)
        kept = state.kept
    if not len(kept):
        if state.reason == "interrupted":
            raise Interrupted
        raise DivergedError(
            "training diverged in every restart, and nothing was saved.\n"
            "Try a smaller --lr or --most-step, or another activation."
        )
    best = with_members(model, kept)
    best.seed = settings.seed
    best.about |= {
        "rows": len(rows),
        "search": {
            "restarts": state.restarts,
            "weight_decay": decay,
            "epochs": job.descent.epochs,
        },
    }
    summary = {
        "epochs": job.descent.epochs,
        "restarts": state.restarts,
        "failed": state.failed,
        "net_epochs": sum(own.epochs for own in searcher.states.values()),
        "best_restart": int(kept.restarts[0]),
        "best_error": float(kept.errors[0]),
        "members": len(kept),
        "weight_decay": decay,
        "stopped_by": state.reason,
        "compile_seconds": engine.compile_seconds,
        "train_seconds": searcher.seconds,
        "cross_validation": ranking[0] if ranking and not validation else None,
    }
    return Found(best, state, ranking, summary)
