"""A whole step of tiny nets that each have their own batch, as one kernel for CPUs."""

from dataclasses import dataclass, replace

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, Tensor
from accel.backends.signature import Arguments
from accel.fused.wiring import Wiring
from accel.ops.losses import Loss
from accel.ops.operation import Op
from accel.optim.update import Update

MAX_WEIGHTS = 768
"""Each has a vector of sums, and more of those leave the first cache."""
MAX_ROWS = 1024
"""A member has one thread, so a larger batch is better shared among the cores."""
TILE = 3
"""Blocks of rows that share each weight. More would mostly be padding in a small batch."""
PIECES_A_CORE = 4
"""Each piece works out the schedule and clears its sums, which costs a third of a member's step."""


def pays(wiring: Wiring, rows: int, shape: KernelShape) -> bool:
    """Whether it beats the layered step, for batches of so many rows."""
    return not (shape.gpu or wiring.delayed) and wiring.weights <= MAX_WEIGHTS and rows <= MAX_ROWS


@dataclass(frozen=True)
class OwnStep(Op):
    """The forward pass, the loss, the backward pass and `update`, which moves all the weights.

    spans: as in `GatherOwn`. row_weights: already divided by the rows of each member's batch.
    costs: [1, epochs, members]. A step's are added to those of its epoch.
    """

    wiring: Wiring
    loss: Loss
    update: Update
    spans: Array
    input: Tensor
    targets: Tensor
    row_weights: Tensor
    costs: Array

    def run(self) -> None:
        raise TypeError("a fused step is only a kernel; numpy runs the layered one")

    def launches(self, shape: KernelShape) -> list[Launch]:
        wiring, update = self.wiring, self.update
        arguments: Arguments = {
            **update.rule_arguments(),
            "blocks": self.input.blocks,
            "spans": self.spans,
            "input": self.input,
            "targets": self.targets,
            "row_weights": self.row_weights,
            "costs": self.costs,
        }
        constants = {
            **wiring.constants(),
            "output_losses": wiring.scoring(self.loss),
            "rule": update.rule,
            "schedule": update.schedule,
            "TILE": TILE,
            "most": min(8, shape.registers * 3 // 4 // TILE),
        }
        work = 3 * self.input.members * self.input.rows * wiring.weights
        launch = shape.over_items("own_step", self.input.members, arguments, work, **constants)
        return [replace(launch, groups=min(launch.groups, PIECES_A_CORE * shape.units))]
