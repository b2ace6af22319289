"""Training a population in which each member holds out its own fold of the rows."""

from dataclasses import replace

import numpy as np

from accel.backends.device import Device
from accel.backends.memory import Array, Tensor, ceil_div
from accel.data import Rows
from accel.models.model import Model
from accel.ops.elementwise import Elementwise
from accel.ops.formula import Formula
from accel.ops.operation import Op
from accel.training.loop import Callback, Run
from accel.training.recipe import Recipe
from accel.training.trainer import Trainer
from accel.training.validator import Validator

WATCHED_ROWS = 8192
"""Enough of a member's rows to stop it by."""
OWN_SHARE = 0.25
MIN_PATIENCE_STEPS = 300


class FoldTrainer(Trainer):
    """folds: [rows], each row's fold. left_out: [members], the fold that each does not learn.

    The members share their batches, and give no weight to their own rows. The optimiser keeps a
    running `average` of the weights, which is what predicts.
    """

    def __init__(
        self,
        model: Model,
        rows: Rows,
        recipe: Recipe,
        device: Device,
        folds: np.ndarray,
        left_out: np.ndarray,
    ) -> None:
        self.folds, self.left_out = folds, left_out
        super().__init__(model, rows, recipe, device)
        self.predicting_weights.write(model.weights)

    @property
    def predicting_weights(self) -> Array:
        return self.optimizer.state["average"]

    def extra_columns(self) -> list[tuple[np.ndarray, Tensor]]:
        return [(self.folds, self._row_folds)]

    def gradient_operations(self) -> list[Op]:
        plan = self.plan
        self._row_folds = plan.memory.tensor(1, 1, 1, plan.rows)
        left_out, kept = (plan.memory.tensor(plan.members, 1, 1, plan.rows) for _ in range(2))
        left_out.write(self.left_out[:, None, None, None])
        share = float(np.mean(self.folds[:, None] != self.left_out[:8]))
        weighing = Elementwise(
            Formula(f"0 if f == m else w / {share}"),
            {"w": plan.row_weights, "f": self._row_folds, "m": left_out},
            kept,
        )
        scoring = plan.forward(scored=True) + plan.score(self.model.loss, row_weights=kept)
        return [weighing, *self.fused(scoring + plan.backward())]

    def validator(self, rows: Rows | None) -> Validator:
        return _FoldValidator(self)


class Plateau(Callback):
    """Stops once half as long again as it took to reach the best epoch has brought nothing."""

    def on_start(self, run: Run) -> None:
        if run.history.epochs:  # a resumed run may have stopped already
            self.on_epoch_end(run)

    def on_epoch_end(self, run: Run) -> None:
        best = float(np.median(run.history.best_epochs))
        least = MIN_PATIENCE_STEPS / run.trainer.loader.epoch_steps
        if run.history.epochs - best > max(best / 2, least):
            run.stop("plateau")


class _FoldValidator(Validator):
    """Scores each member on its own fold."""

    def __init__(self, trainer: FoldTrainer) -> None:
        weights, self._members = trainer.predicting_weights, []
        for member, fold in enumerate(trainer.left_out):
            places = np.flatnonzero(trainer.folds == fold)
            if trainer.rows.weight is not None and not trainer.rows.weight[places].any():
                places = np.flatnonzero(trainer.rows.weight)  # it has nothing else to go by
            rows = trainer.rows.take(places[:: ceil_div(len(places), WATCHED_ROWS)])
            alone = replace(weights, offset=weights.offset + member * weights.stride, members=1)
            self._members.append(Validator(trainer.model, alone, rows))
        self.score_name = self._members[0].score_name

    def watched(self, losses: np.ndarray) -> np.ndarray:
        """One fold's loss is noisy, so each member also heeds the others'."""
        return OWN_SHARE * losses + (1 - OWN_SHARE) * np.ma.masked_invalid(losses).mean()

    def measure(self) -> tuple[np.ndarray, np.ndarray | None]:
        losses, scores = zip(*(validator.measure() for validator in self._members), strict=True)
        return np.concatenate(losses), np.concatenate(scores)
