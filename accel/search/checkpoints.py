"""A search's checkpoint, which holds the state of each of its two phases."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from accel.data import Rows
from accel.models.model import Model
from accel.search.job import Job
from accel.search.results import with_members
from accel.search.settings import Search
from accel.search.state import SearchState
from accel.training.checkpoints import Checkpoint

TRIAL, FINAL = "trial.", "final."
"""The phases: trying the weight decays, and searching with the best."""
CHECKPOINT_SECONDS = 2.0


def identity(
    job: Job, settings: Search, validation: Rows | None, decays: Sequence[float], keep: int
) -> dict[str, Any]:
    """What a resumed search must share with the first. It may stop later."""
    rule = asdict(job.rule)
    optimizer = rule.pop("optimizer")
    return {
        **rule,
        **optimizer,
        "the data": job.rows.fingerprint(),
        "the validation rows": validation and validation.fingerprint(),
        "the bouncer": hashlib.sha256(job.starting_weights(np.arange(2)).tobytes()).hexdigest(),
        "weight decay": list(decays),
        "keep": keep,
        **{name: getattr(settings, name) for name in ("folds", "goal", "replay")},
    }


class SearchCheckpoint:
    """Writes the phases' states as a search goes, and restores them when it resumes."""

    def __init__(self, checkpoint: Checkpoint, model: Model) -> None:
        self.file, self._model, self._written = checkpoint, model, 0.0
        self._saved: dict[str, np.ndarray] = {}
        if checkpoint.where.resumes:
            with checkpoint.restoring() as arrays:
                self._saved = arrays

    def has(self, phase: str) -> bool:
        """Whether the search that is resumed had begun this phase."""
        return f"{phase}counts" in self._saved

    def restore(self, phase: str, state: SearchState) -> None:
        if self.has(phase):
            with self.file.restoring() as arrays:
                state.restore(arrays, phase)

    def update(self, states: dict[str, SearchState]) -> None:
        """Write it if that is due, or if the last phase so far is stopping."""
        state, seconds = [*states.values()][-1], sum(state.seconds for state in states.values())
        due = self.file.is_due() and abs(seconds - self._written) >= CHECKPOINT_SECONDS
        if due or state.reason == "interrupted" or (state.reason and self.file.where.regular):
            arrays = {k: v for phase in states for k, v in states[phase].arrays(phase).items()}
            best = state.kept.best(state.keep if FINAL in states else 1)
            self.file.write(with_members(self._model, best) if len(best) else self._model, arrays)
            self._written = seconds
