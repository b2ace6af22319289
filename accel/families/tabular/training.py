"""Training a population in which each member holds out its own fold of the rows."""

import math
from collections.abc import Sequence

import numpy as np

from accel.backends.memory import ceil_div
from accel.training.loop import Callback, Run
from accel.training.member_validator import MemberValidator
from accel.training.trainer import Trainer

WATCHED_ROWS = 8192
"""Enough of a member's rows to stop it by."""
OWN_SHARE = 0.25
MIN_PATIENCE_STEPS = 300
CONTENDING = 0.02
"""A group of members is waited for if its loss is within this share of the least."""


def _pooled(losses: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """One fold's loss is noisy, so each member also heeds those of its group."""
    sound = np.isfinite(losses)
    sums, counts = np.bincount(groups, np.where(sound, losses, 0)), np.bincount(groups, sound)
    return OWN_SHARE * losses + (1 - OWN_SHARE) * (sums / counts.clip(1))[groups]


class Plateau(Callback):
    """Stops once half as long again as it took to reach the least loss has brought nothing.

    groups: [members]. Those of a group have the same settings.
    """

    def __init__(self, groups: np.ndarray) -> None:
        self._groups, self._masks = groups, groups == np.unique(groups)[:, None]
        self._least, self._epochs = np.full(len(groups), np.inf), np.zeros(len(groups))
        self._seen = 0

    def on_start(self, run: Run) -> None:
        if run.history.epochs:  # a resumed run may have stopped already
            self.on_epoch_end(run)

    def on_epoch_end(self, run: Run) -> None:
        for scored in run.history.validation_losses[self._seen :]:
            self._seen += 1
            pooled = _pooled(scored, self._groups)
            self._epochs[pooled < self._least] = self._seen
            self._least = np.fmin(self._least, pooled)
        both = np.array([self._least, self._epochs])
        losses, epochs = np.transpose([np.median(both[:, own], axis=1) for own in self._masks])
        best = epochs[losses <= losses.min() + CONTENDING * abs(losses.min())].max(initial=0)
        least = MIN_PATIENCE_STEPS / run.trainer.loader.epoch_steps
        if run.history.epochs - best > max(best / 2, least):
            run.stop("plateau")


class FoldValidator(MemberValidator):
    """Scores each member on its own fold. folds: [rows]. left_out, groups: [members].

    lateness: a member is kept after so many times the epochs that gave its least loss.
    """

    def __init__(
        self,
        trainer: Trainer,
        folds: np.ndarray,
        left_out: np.ndarray,
        groups: np.ndarray,
        lateness: float,
    ) -> None:
        self._groups, self._lateness, watched = groups, lateness, []
        for fold in left_out:
            places = np.flatnonzero(folds == fold)
            if trainer.rows.weight is not None and not trainer.rows.weight[places].any():
                places = np.flatnonzero(trainer.rows.weight)  # only in a split by row
            watched.append(places[:: ceil_div(len(places), WATCHED_ROWS)])
        super().__init__(trainer.model, trainer.predicting_weights, trainer.rows, watched)

    def watched(self, curve: Sequence[np.ndarray]) -> np.ndarray:
        """The losses of an earlier epoch, so that their least comes late."""
        place = max(len(curve) / self._lateness - 1, 0)
        read = np.array([curve[math.floor(place)], curve[math.ceil(place)], curve[-1]])
        before, after, _ = np.where(np.isfinite(read).all(axis=0), read, np.nan)
        return _pooled(before + place % 1 * (after - before), self._groups)
