"""The training loop: epochs, validation, divergence, checkpoints and Ctrl-C."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from accel.data.rows import Rows, on_host
from accel.models.model import Model
from accel.optim.rprop import Rprop
from accel.training.checkpoints import Checkpoint, Checkpointing, Interrupted, held_interrupt
from accel.training.history import History
from accel.training.recipe import Recipe
from accel.training.statistics import settle_statistics
from accel.training.trainer import Trainer, Validator

EXPLOSION, LAST_EXPLOSION = 1e6, 1e3
"""A loss this many times the first batch's has diverged: on the way, and in the last epoch."""
SLICE_SECONDS = 0.1
"""About how long the device works before the host looks at the loss and at Ctrl-C."""


@dataclass(frozen=True)
class Progress:
    """Where a run has got to. `loss` is the mean over the epoch so far."""

    step: int
    steps: int
    epoch: int
    epochs: int
    loss: float


@dataclass(frozen=True)
class Hooks:
    """What goes on beside a run.

    after_epoch: may return True to end the run early.
    """

    checkpointing: Checkpointing | None = None
    on_progress: Callable[[Progress], None] | None = None
    after_epoch: Callable[[History], bool | None] | None = None


NO_HOOKS = Hooks()


class _Run:
    def __init__(self, trainer: Trainer, validation: Rows | None, hooks: Hooks) -> None:
        self.trainer, self.hooks, self.model = trainer, hooks, trainer.model
        self.history = History(self.model.members, compile_seconds=trainer.compile_seconds)
        self.validator = Validator(self.model, trainer.weights, validation) if validation else None
        self.validation = validation
        self.slice_steps = 1
        self._checkpoint: Checkpoint | None = None
        if hooks.checkpointing and hooks.checkpointing.resume:
            with self.checkpoint().restoring() as (_, state):
                trainer.restore(state)
                self.history.restore(state)
        self.seconds = self.history.train_seconds

    def checkpoint(self) -> Checkpoint:
        """Made when first needed, since it reads all the rows."""
        assert self.hooks.checkpointing
        if self._checkpoint is None:
            identity = self.trainer.recipe.described() | {
                "the data": self.trainer.rows.fingerprint(),
                "the validation rows": self.validation and self.validation.fingerprint(),
                "members": self.model.members,
                "the starting weights": hashlib.sha256(self.model.weights.tobytes()).hexdigest(),
            }
            self._checkpoint = Checkpoint(self.hooks.checkpointing, self.model, identity)
        return self._checkpoint

    def lasting(self, weights: np.ndarray) -> np.ndarray:
        """The places of the members that have not diverged."""
        self.history.drop(~np.isfinite(weights).all(axis=1))
        return np.flatnonzero(~self.history.failed)

    def save(self) -> None:
        state = self.trainer.state()
        places = self.lasting(state["weights"])
        so_far = self.model.copy(places.tolist())
        so_far.weights = state["weights"][places]
        self.checkpoint().write(so_far, {}, state | self.history.arrays())

    @cached_property
    def largest_square(self) -> float:
        """Of any input or target. An outlier alone can cost about this much."""
        rows = self.trainer.rows
        arrays = [on_host(a) for a in (rows.x, rows.y) if a is not None and a.dtype != np.uint8]
        ends = [float(end.reduce(a, axis=None)) for a in arrays for end in (np.fmin, np.fmax)]
        return float(np.nanmax(np.square([1.0, *ends])))

    def exploded(self, losses: np.ndarray, factor: float) -> np.ndarray:
        """Which losses are not finite, or `factor` times what the start or an outlier explains."""
        over = ~(np.abs(losses) < factor * self.history.first_losses)
        return over & ~(np.abs(losses) < factor * self.largest_square) if over.any() else over

    def advance(self) -> bool:
        """Train for a slice of time. Says whether a hook has ended the run."""
        trainer, history, loader = self.trainer, self.history, self.trainer.loader
        steps = min(self.slice_steps, trainer.steps_left_in_epoch)
        started = time.perf_counter()
        losses = trainer.run(steps)
        took = time.perf_counter() - started
        self.seconds += took
        self.slice_steps = max(1, min(int(steps * SLICE_SECONDS / took), 16 * self.slice_steps))
        if trainer.step == 1 and not isinstance(trainer.recipe.rule, Rprop):
            history.first_losses[:] = np.maximum(np.abs(losses), 1)
        ended = trainer.step == loader.total_steps and self.validator is None
        history.drop(self.exploded(losses, LAST_EXPLOSION if ended else EXPLOSION))
        if self.hooks.on_progress:
            epochs, loss = loader.total_steps // loader.epoch_steps, losses[~history.failed].mean()
            now = Progress(
                trainer.step, loader.total_steps, history.epochs + 1, epochs, float(loss)
            )
            self.hooks.on_progress(now)
        return trainer.step % loader.epoch_steps == 0 and self.end_epoch(losses)

    def end_epoch(self, losses: np.ndarray) -> bool:
        history, where = self.history, self.hooks.checkpointing
        history.train_losses.append(losses)
        history.seconds.append(self.seconds)
        if self.validator:
            history.note_validation(self.validator.losses(), self.trainer.weights.read())
        ended = bool(self.hooks.after_epoch and self.hooks.after_epoch(history))
        last = ended or self.trainer.step == self.trainer.loader.total_steps
        # A run that is on its way to diverging must not replace the last good checkpoint.
        sound = not self.exploded(losses, LAST_EXPLOSION).all()
        if where and where.regular and sound and (last or self.checkpoint().is_due()):
            self.save()
        return ended

    def finish(self) -> None:
        """Give the model its trained weights, less the members that diverged."""
        model, weights = self.model, self.trainer.weights
        if self.history.best_weights is not None:
            weights.write(self.history.best_weights)
        settle_statistics(model.net, weights, self.trainer.rows)
        trained = weights.read().astype(np.float32)
        places = self.lasting(trained)
        model.weights, model.restarts = trained[places], tuple(model.restarts[p] for p in places)
        model.about |= {"rows": len(self.trainer.rows), "recipe": self.trainer.recipe.described()}


def run(trainer: Trainer, validation: Rows | None = None, hooks: Hooks = NO_HOOKS) -> History:
    """Train to the end, and put the weights in the trainer's model.

    With validation rows, each member keeps the weights of its best epoch. If the run diverges or
    is interrupted, the model is left as it was.
    """
    running = _Run(trainer, validation, hooks)
    with held_interrupt() as interrupt:
        while trainer.step < trainer.loader.total_steps and not running.advance():
            if interrupt.is_set():
                if hooks.checkpointing:
                    running.save()
                raise Interrupted
    running.finish()
    return running.history


def train(
    model: Model,
    x: Any,
    y: Any = None,
    recipe: Recipe | None = None,
    *,
    weight: Any = None,
    lengths: Any = None,
    validation: Any = None,
    hooks: Hooks = NO_HOOKS,
    **settings: Any,
) -> History:
    """Train a model in place, from the weights that it has. Without `y` it learns to copy `x`.

    `settings` are fields of `Recipe`. `validation` is (x, y), or anything that `Model.rows` takes.
    """
    if validation is not None:
        validation = (
            model.rows(*validation) if isinstance(validation, tuple) else model.rows(validation)
        )
    recipe = replace(recipe or Recipe(seed=model.seed), **settings)
    return run(
        Trainer(model, model.rows(x, y, weight, lengths), recipe, model.device), validation, hooks
    )
