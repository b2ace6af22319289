"""Training with an optimiser that may reject a step, as one endless restart for each member."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from accel.backends.device import Device
from accel.backends.memory import Array
from accel.data import Rows
from accel.errors import AccelError, setting
from accel.graph.full_batch import FullBatch, check_net
from accel.models.model import Model
from accel.ops.operation import Op
from accel.optim.optimizer import Step
from accel.optim.restarts import MAX_EPOCHS, RestartRule, Status, starting_statuses
from accel.optim.trials import Outcome, TrialOptimizer
from accel.training.recipe import Recipe
from accel.training.trainer import Trainer
from accel.training.validator import plan_targets


class TrialTrainer(Trainer):
    """The loader's steps are pieces of the one batch, so memory does not grow with the rows.

    `weights` are those on trial, and `predicting_weights` the last that were accepted.
    """

    def __init__(self, model: Model, rows: Rows, recipe: Recipe, device: Device) -> None:
        check_net(model.net, recipe.rule)
        name = type(recipe.rule).__name__
        for node in model.net.nodes.values():
            if node.layer.is_view(False) and not node.layer.is_view(True):
                raise AccelError(
                    f"{name} compares one step's loss with the next's, so it cannot train "
                    f"{node.name!r}, which is random; use {setting('optimizer', 'adam')}"
                )
        if np.asarray(recipe.lr).size > 1:
            raise AccelError(f"{name} sets its own steps; give one {setting('lr')}")
        super().__init__(model, rows, replace(recipe, shuffle=False), device)
        status = starting_statuses(model.members)
        status[:, Status.DECAY] = self.recipe.member_settings(model.members)[:, 1]
        status[:, Status.SCALE] = 1 / len(self.rows)
        self._sums.arrays.status.write(status)
        self.predicting_weights.write(model.weights)

    def batch_rows(self) -> int:
        rule = self.recipe.rule
        assert isinstance(rule, TrialOptimizer)
        return min(len(self.rows), rule.batch_rows)

    def gradient_operations(self) -> list[Op]:
        plan, self._sums = self.plan, FullBatch(self.plan, self.recipe.rule)
        targets = plan_targets(plan, self.rows)
        return self._sums.batch_operations(self.model.loss, plan.row_weights, targets)

    def optimizer_step(self) -> tuple[Step, Array]:
        """Nothing moves until the epoch's end."""
        recipe, arrays = self.recipe, self._sums.arrays
        settings = recipe.member_settings(self.model.members)
        rule = RestartRule(recipe.rule, settings[0, 0], MAX_EPOCHS, patience=0)
        steps = recipe.rule.restart_steps(rule, arrays)
        self._end_epoch = self.device.record(self._sums.epoch_operations(steps.ending))
        state = steps.state | {"status": arrays.status, "best": arrays.best}
        return Step([], state), self.plan.memory.holding(settings)

    @property
    def predicting_weights(self) -> Array:
        return self._sums.arrays.best

    @property
    def outcomes(self) -> np.ndarray:
        """[members, Outcome], of the last trial."""
        return self.optimizer.state["trial"].read()

    def largest_gradients(self) -> np.ndarray:
        """[members]: the largest component of the gradient at the accepted weights."""
        return np.abs(self.optimizer.state["kept_gradient"].read()).max(axis=1)

    def run(self, steps: int) -> np.ndarray:
        """Gives each member's loss at its accepted weights."""
        self.loader.run_loop(self._step, steps)
        if self.between_epochs:
            self._end_epoch()
        return self.outcomes[:, Outcome.LOSS].astype(np.float64)

    def _rehearse(self) -> None:
        """The sums of a rehearsal would have to be cleared, so the first step compiles."""

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """An epoch that was broken off is summed again from its start."""
        super().restore(state)
        self.loader.seek(self.step - self.step % self.loader.epoch_steps)


def make_trainer(model: Model, rows: Rows, recipe: Recipe, device: Device) -> Trainer:
    """The trainer that suits the recipe's optimiser."""
    return (TrialTrainer if recipe.rule.tries_steps else Trainer)(model, rows, recipe, device)
