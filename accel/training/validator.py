"""Scoring weights that are on a device, against rows that stay there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from accel.backends.memory import Array
from accel.data import Rows
from accel.errors import DataError
from accel.graph.loader import BatchLoader, steps_of, target_count
from accel.graph.mirror_average import with_mirror_image
from accel.graph.plan import Plan
from accel.models.batches import Batches, Block
from accel.models.model import Model
from accel.models.predictor import forward_plan, read_outputs
from accel.models.scores import TargetScores
from accel.ops.clock import Time
from accel.ops.operation import Op
from accel.ops.reduce import clear
from accel.ops.weigh_rows import WeighRows
from accel.training.feed import Inlet, size_for
from accel.training.interrupts import current_guard, unless_interrupted
from accel.training.member_rows import MemberRows
from accel.training.step import Backpropagation


def summed_totals(plan: Plan) -> np.ndarray:
    """[members]: the costs that a plan has added up."""
    return plan.totals.read().sum(axis=(1, 2, 3), dtype=np.float64)


class Validator:
    """Each member's loss and, where the rows have targets, its accuracy or RMSE.

    member_rows: each member's weights of the rows, for its loss.
    """

    def __init__(
        self, model: Model, weights: Array, rows: Rows, member_rows: MemberRows | None = None
    ) -> None:
        self._model, self.rows = model, model.plan_rows(rows)
        targets = target_count(model.net, model.loss, self.rows)
        self._plan = plan = forward_plan(model.net, weights, self.rows, targets)
        weighing, columns = member_rows.on_plan(plan, len(rows)) if member_rows else (None, [])
        operations = self._scoring(rows.y is not None, weighing)
        self._loader = BatchLoader(plan, self.rows, extras=columns)
        self._record(self._loader.operations + operations)

    def _scoring(self, has_targets: bool, weighing: WeighRows | None = None) -> list[Op]:
        model, plan = self._model, self._plan
        objective = Backpropagation(model.loss, not has_targets)
        operations: list[Op] = [weighing] if weighing else []
        operations += objective.scoring(plan, weighing.output if weighing else None)
        scored = model.scored_targets() if has_targets else []
        self.score_name = TargetScores(scored).main_name if scored else None
        if self.score_name:  # the loss has taken over the output function, so apply it now
            operations += plan.group_forward(model.net.groups[-1])
        return operations

    def _record(self, operations: list[Op]) -> None:
        plan, device = self._plan, self._plan.memory.device
        self._step = device.record(operations)
        self._clear_totals = device.record([clear(plan.totals)])

    def _outputs(self) -> Iterator[tuple[np.ndarray, slice]]:
        """The outputs [members, rows, ..., outputs] of each batch, and which rows those are."""
        for step in range(self._loader.epoch_steps):
            self._loader.run(self._step, 1)
            taken = self._loader.batch_rows(step)
            yield read_outputs(self._plan, taken.stop - taken.start), taken

    def score(self, batches: Iterator[tuple[np.ndarray, slice]]) -> np.ndarray:
        """[members], from all the batches."""
        scores = TargetScores(self._model.scored_targets())
        for outputs, taken in batches:
            scores.add(outputs, self.rows, taken)
        return scores.overall().get(scores.main_name, np.full(self._plan.members, np.nan))

    def watched(self, curve: Sequence[np.ndarray]) -> np.ndarray:
        """What chooses each member's best epoch. curve: their losses in each epoch so far."""
        return curve[-1]

    def measure(self) -> tuple[np.ndarray, np.ndarray | None]:
        """[members] each: the mean loss, and the score."""
        self._clear_totals()
        self._loader.seek(0)
        scores = None
        if self.score_name is None:
            self._loader.run(self._step, self._loader.epoch_steps)
        else:
            scores = self.score(self._outputs())
        return summed_totals(self._plan) / len(self.rows), scores


class BatchValidator(Validator):
    """The same for rows that come in batches, which it reads anew each time."""

    def __init__(self, model: Model, weights: Array, batches: Batches) -> None:
        self._model, self._weights, self._batches = model, weights, batches
        self._blocks: Iterator[Block] | None = batches.blocks()
        self._given: Rows | None = None
        self._first = first = self._fetch()
        if first is None:
            raise DataError("the validation loader gives no batches")
        self._lay_out(first, first.size, steps_of(model.net, first.rows))

    def _fetch(self) -> Block | None:
        blocks = self._blocks = self._blocks or self._batches.blocks()
        if block := unless_interrupted(lambda: next(blocks, None)):
            if block.rows is not self._given:  # a whole data set comes again and again
                self._given, self._prepared = block.rows, self._model.plan_rows(block.rows)
            return replace(block, rows=self._prepared)
        self._blocks = None
        return None

    def _lay_out(self, block: Block, rows: int, steps: int) -> None:
        net = with_mirror_image(self._model.net)
        targets = target_count(net, self._model.loss, block.rows)
        self._plan = Plan(net, self._weights, rows, steps, targets=targets)
        operations = self._scoring(block.rows.y is not None)
        self._inlet = Inlet(self._plan, block)
        self._record(self._inlet.operations + operations)

    def measure(self) -> tuple[np.ndarray, np.ndarray | None]:
        """After Ctrl-C, both are NaN."""
        self._clear_totals()
        scores, unknown = (
            TargetScores(self._model.scored_targets()),
            np.full(self._plan.members, np.nan),
        )
        rest, self._first = self._first or self._fetch(), None
        costs, count = np.zeros(self._plan.members), 0
        while rest:
            block, rest = rest.split(1)
            if not self._inlet.holds(block):
                costs += summed_totals(self._plan)
                self._lay_out(block, *size_for(self._plan, block))
            self._inlet.write(block, np.zeros(len(Time), np.uint32))
            self._step()
            if self.score_name:
                outputs = read_outputs(self._plan, block.size)
                outputs = outputs[:, :, : block.rows.x.shape[1]] if outputs.ndim == 4 else outputs
                targets = replace(block, rows=block.rows.targets_at(slice(None))).taken()
                scores.add(outputs, targets, slice(None))
            count += block.size
            rest = rest or self._fetch()
        if current_guard().signalled.is_set():
            return unknown, unknown if self.score_name else None
        if not count:
            raise DataError("the validation loader gives no batches again; it must start anew")
        losses = (costs + summed_totals(self._plan)) / count
        return losses, scores.overall().get(scores.main_name, unknown) if self.score_name else None
