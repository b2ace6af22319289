"""The callbacks that validate a run, keep its best weights and stop it."""

from copy import copy

import numpy as np

from accel.errors import DivergedError, setting
from accel.models.model import Model
from accel.timing import current_clock
from accel.training.history import History
from accel.training.loop import Callback, Run
from accel.training.validator import Validator

EXPLOSION, LAST_EXPLOSION = 1e6, 1e3
"""A loss this many times the first batch's has diverged: on the way, and in the last epoch."""
SCORING_EPOCHS = 0.5
"""About what batch statistics, calibration and scoring cost, in epochs of training."""
MAX_FINISHING_SHARE = 1 / 3


def drop_members(history: History, diverged: np.ndarray) -> None:
    """Note members that diverged, and stop the run once all have."""
    history.failed |= diverged
    if history.failed.all():
        raise DivergedError(
            f"training diverged in epoch {history.epochs + 1}, and nothing was saved.\n"
            f"Try a tenth of the learning rate ({setting('lr')}), "
            f"or limit the gradient ({setting('clip', 1)})."
        )


def survivors(run: Run, weights: np.ndarray) -> Model:
    """The model with these weights, less the members that diverged."""
    drop_members(run.history, ~np.isfinite(weights).all(axis=1))
    places = np.flatnonzero(~run.history.failed).tolist()
    model = copy(run.trainer.model)
    model.weights = weights.astype(np.float32, copy=False)
    return model.copy(places)


class Divergence(Callback):
    """Drops the members whose loss explodes. With validation, an earlier epoch may save one."""

    def __init__(self, validated: bool) -> None:
        self._validated = validated

    def exploded(self, run: Run, factor: float, losses: np.ndarray | None = None) -> np.ndarray:
        """Which losses are not finite, or `factor` times what the start or an outlier explains."""
        sizes = np.abs(run.losses if losses is None else losses)
        over = ~(sizes < factor * run.history.first_losses)
        if over.any():  # an outlier alone can cost about its square
            over &= ~(sizes < factor * run.trainer.largest_value() ** 2)
        return over

    def on_steps(self, run: Run) -> None:
        trainer = run.trainer
        if trainer.step == 1 and not trainer.recipe.rule.full_batch:
            run.history.first_losses[:] = np.maximum(np.abs(run.losses), 1)
        if len(trainer.passed_losses):
            passed = self.exploded(run, EXPLOSION, trainer.passed_losses)
            drop_members(run.history, np.logical_or.reduce(passed))
        last = run.finished and not self._validated
        drop_members(run.history, self.exploded(run, LAST_EXPLOSION if last else EXPLOSION))


class Validation(Callback):
    """Scores each epoch on held-out rows, whose loss the run then watches."""

    def __init__(self, validator: Validator) -> None:
        self._validator = validator

    def on_start(self, run: Run) -> None:
        run.history.score_name = self._validator.score_name
        if self._validator.score_name is None:
            run.history.validation_scores = []

    def on_epoch_end(self, run: Run) -> None:
        run.trainer.update_statistics()
        losses, scores = self._validator.measure()
        run.history.validation_losses.append(losses)
        run.watched = self._validator.watched(run.history.validation_losses)
        if scores is not None:
            run.history.validation_scores.append(scores)


class KeepBest(Callback):
    """Notes in the history each member's weights at its best epoch."""

    def on_epoch_end(self, run: Run) -> None:
        history = run.history
        # A run that has just been stopped still offers its last epoch.
        better = (run.watched < history.best_losses) & (run.active | (not run.active.any()))
        if history.best_weights is None:
            history.best_weights = run.trainer.predicting_weights.read()
        elif better.any():
            history.best_weights[better] = run.trainer.predicting_weights.read()[better]
        history.best_losses[better] = run.watched[better]
        history.best_epochs[better] = history.epochs


class Patience(Callback):
    """Stops each member after `epochs` in which its best has not fallen by `tolerance`."""

    def __init__(self, epochs: float, members: int, tolerance: float = 1e-9) -> None:
        self._epochs, self._tolerance = epochs, tolerance
        self.best, self.stalled = np.full(members, np.inf), np.zeros(members)

    def _count(self, run: Run, watched: np.ndarray) -> None:
        active = run.active
        gained = watched <= self.best - self._tolerance
        self.stalled[active] = np.where(gained, 0, self.stalled + 1)[active]
        self.best[active] = np.fmin(self.best, watched)[active]
        self.on_plateau(run, active & (self.stalled >= self._epochs))

    def on_plateau(self, run: Run, members: np.ndarray) -> None:
        """After each epoch, with a mask of the members that have run out of patience."""
        # Where best epochs are kept, a member trains on, so that a run may resume more patiently.
        (run.stop if run.history.best_weights is None else run.retire)("patience", members)

    def on_start(self, run: Run) -> None:
        """A resumed run has a history already."""
        for watched in run.history.validation_losses or run.history.train_losses:
            self._count(run, watched)

    def on_epoch_end(self, run: Run) -> None:
        self._count(run, run.watched)


class TimeLimit(Callback):
    """Stops a run in time for it to be finished within `seconds`, and by the fit's deadline.

    hurry: if the run would take longer, squeeze its schedule into the time. A run that is cut off
        at a high learning rate is far worse than one that has come down from it.
    """

    def __init__(self, seconds: float, hurry: bool) -> None:
        self._seconds, self._hurry = seconds, hurry

    def on_start(self, run: Run) -> None:
        self._clock = clock = current_clock()
        self._started, self._first_step = clock.seconds(), run.trainer.step
        self._seconds = min(self._seconds, clock.seconds_left())
        self._finishing_steps = SCORING_EPOCHS * run.trainer.loader.epoch_steps

    def on_steps(self, run: Run) -> None:
        elapsed, loader = self._clock.seconds() - self._started, run.trainer.loader
        pace = elapsed / (loader.step - self._first_step)
        finishing = min(pace * self._finishing_steps, MAX_FINISHING_SHARE * self._seconds)
        seconds = self._seconds - finishing
        if elapsed >= seconds:
            if not run.finished:
                run.stop("time")
        elif self._hurry and elapsed > seconds / 20:
            loader.schedule_steps = min(int(self._first_step + seconds / pace), loader.total_steps)
            loader.seek(loader.step)
