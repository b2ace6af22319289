"""Scoring each member on rows of its own, with one plan for all of them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from accel.backends.memory import Array, ceil_div, round_up
from accel.data import Rows
from accel.graph.loader import BatchLoader, step_weights, target_count
from accel.graph.own_loader import UnsharedPlan
from accel.graph.plan import Plan
from accel.models.model import Model
from accel.models.predictor import forward_batch
from accel.models.scores import TargetScores
from accel.ops.deal import Deal
from accel.ops.elementwise import Elementwise
from accel.ops.formula import Formula
from accel.ops.operation import Op
from accel.ops.reduce import clear
from accel.training.step import Backpropagation
from accel.training.validator import Validator


class MemberValidator(Validator):
    """places: for each member, which of the rows are its own. They have targets, and no steps.

    A batch holds a run of rows for each member, and shorter runs are filled up with repeats. Its
    outputs and costs come back in one read. For most tables, a GPU takes all the rows in one batch.
    """

    def __init__(
        self, model: Model, weights: Array, rows: Rows, places: Sequence[np.ndarray]
    ) -> None:
        device, net, members = weights.memory.device, model.net, weights.members
        self._model, rows = model, model.plan_rows(rows)
        count, scored = target_count(net, model.loss, rows), model.scored_targets()
        self.score_name = TargetScores(scored).main_name if scored else None
        targets, alike = rows.targets_at(slice(None)), defaultdict(list)
        for member, own in enumerate(places):
            alike[own.tobytes()].append(member)
        self._alike = [(same, targets.take(places[same[0]])) for same in alike.values()]
        """The members that have the same rows, and those rows."""
        longest = max(map(len, places))
        steps = ceil_div(longest, forward_batch(net, members, 1, longest, device))
        run = round_up(ceil_div(longest, steps), device.shape.lanes if device.shape else 1)
        taken = np.zeros((members, steps * run), np.intp)
        row_weights = np.zeros(taken.shape)
        for same, own_rows in self._alike:
            taken[same] = np.resize(places[same[0]], steps * run)
            row_weights[same, : len(own_rows)] = step_weights(own_rows, 1)[:, 0]
        order, weighing = (
            a.reshape(members, steps, run).swapaxes(0, 1).ravel() for a in (taken, row_weights)
        )

        self._plan = plan = UnsharedPlan(
            net, weights, run, input_density=rows.density(), targets=count
        )
        operations = Backpropagation(model.loss).scoring(plan) + plan.group_forward(net.groups[-1])
        operations += self._reporting()
        # The loader fills the inputs of a plan for one member, which is never run.
        first = Array(weights.buffer, weights.offset, 1, weights.stride, weights.shape)
        whole, dealt = Plan(net, first, members * run, targets=count), rows.take(order)
        assert dealt.y is not None
        extras = [(dealt.y, whole.targets), (weighing[:, None], whole.row_weights)]
        self._loader = BatchLoader(whole, dealt, scored=False, extras=extras)
        dealing = [
            Deal(whole.input, plan.input),
            Deal(whole.targets, plan.targets),
            Deal(whole.row_weights, plan.row_weights),
        ]
        self._step = device.record([*self._loader.operations, *dealing, *operations])

    def _reporting(self) -> list[Op]:
        """Move the batch's outputs, and then its costs, to the features of one tensor."""
        plan, same = self._plan, Formula("x")
        outputs, costs = plan.output.features, plan.totals.features
        self._report = plan.memory.tensor(plan.members, 1, outputs + costs, plan.rows)
        return [
            Elementwise(same, {"x": plan.output}, self._report, width=outputs),
            Elementwise(same, {"x": plan.totals}, self._report, width=costs, start=outputs),
            clear(plan.totals),
        ]

    def _next_report(self) -> np.ndarray:
        self._loader.run(self._step, 1)  # after its last batch, the loader starts again by itself
        return self._report.read()[:, 0]

    def measure(self) -> tuple[np.ndarray, np.ndarray | None]:
        reports = np.concatenate([self._next_report() for _ in range(self._loader.epoch_steps)], 2)
        losses, scores = np.empty((2, len(reports)))
        for members, rows in self._alike:
            outputs, costs = np.split(
                reports[members, :, : len(rows)], [self._plan.output.features], 1
            )
            score = TargetScores(self._model.scored_targets())
            score.add(outputs.mT, rows, slice(None))
            losses[members] = costs.sum(axis=(1, 2), dtype=np.float64) / len(rows)
            scores[members] = score.overall().get(score.main_name, np.nan)
        return losses, scores if self.score_name else None
