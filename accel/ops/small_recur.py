"""A small recurrent layer as one CPU kernel each way.

Such a layer does few multiply-adds for each value of its gates, so writing the gates to memory
and reading them back costs more than computing them twice. Each operation here stands for the
usual ones, which numpy and GPUs still run.
"""

from dataclasses import dataclass
from typing import Any

from accel.backends.launch import Argument, KernelShape, Launch
from accel.backends.memory import Tensor, even_tile
from accel.ops.dense import MatMul, WeightGradient
from accel.ops.gradients import Gradients
from accel.ops.last_step import LastStep
from accel.ops.operation import Op
from accel.ops.recur import Recur, RecurBack
from accel.ops.reduce import Copy, adding_launches, partial_sums

MAX_SIZE = 32
"""The most inputs, and the most units, of a small layer."""


@dataclass(frozen=True)
class SmallRecur(Op):
    """The inputs' product, the steps, and the copy of all states or the last one to `output`."""

    product: MatMul
    recur: Recur
    emit: Copy | LastStep
    lengths: Tensor
    output: Tensor

    def _parts(self) -> list[Op]:
        return [self.product, self.recur, self.emit]

    def run(self) -> None:
        for part in self._parts():
            part.run()

    def arrays(self) -> list[Argument]:
        """The arguments that both directions' kernels take."""
        product, recur = self.product, self.recur
        assert product.bias
        inputs = [product.input, product.weights, product.bias]
        state = [recur.weights, recur.bias or recur.weights]
        return [*inputs, *state, self.lengths, recur.states, recur.memories]

    def launch(
        self, shape: KernelShape, kernel: str, arguments: list[Argument], **more: Any
    ) -> Launch:
        """A launch of either direction's kernel."""
        recur, states = self.recur, self.recur.states
        units, tile = states.features, 16 if shape.registers == 32 else 12
        constants = {
            "cell": recur.cell,
            "INPUTS": self.product.input.features,
            "UNITS": units,
            "GATES": recur.cell.gates,
            "MODULES": recur.modules,
            "BIASED": recur.bias is not None,
            "SEQUENCES": isinstance(self.emit, Copy),
            "SUM_TILE": even_tile(recur.cell.gates * units, tile),
            "UNIT_TILE": even_tile(units, tile),
            "GROUPED": max(n for n in range(1, shape.registers // 8 + 1) if units % n == 0),
        }
        groups, sizes = states.members * states.step_blocks, [states.steps - 1, states.step_blocks]
        return Launch(kernel, shape, groups, 1, [*sizes, *arguments], constants | more)

    def launches(self, shape: KernelShape) -> list[Launch]:
        if shape.gpu:
            return [launch for part in self._parts() for launch in part.launches(shape)]
        return [self.launch(shape, "small_recur", [*self.arrays(), self.output])]


@dataclass(frozen=True)
class SmallRecurBack(Op):
    """From `delta`, the gradient at the output, back through the steps to the parameters.

    keeps_deltas: whether a later operation reads the gradients at the inputs' sums.
    """

    forward: SmallRecur
    delta: Tensor
    spread: LastStep | None
    back: RecurBack
    input_outer: WeightGradient
    state_outer: WeightGradient
    keeps_deltas: bool

    def _parts(self) -> list[Op]:
        parts = [self.spread, self.back, Gradients((self.input_outer, self.state_outer))]
        return [part for part in parts if part is not None]

    def run(self) -> None:
        for part in self._parts():
            part.run()

    def launches(self, shape: KernelShape) -> list[Launch]:
        if shape.gpu:
            return [launch for part in self._parts() for launch in part.launches(shape)]
        delta, inputs, state = self.delta, self.input_outer, self.state_outer
        gradients = [inputs.gradient, inputs.bias, state.gradient, state.bias]
        partials, adding = partial_sums(delta.step_blocks, gradients, accumulate=False)
        kept = self.back.input_deltas if self.keeps_deltas else delta
        arrays = [*self.forward.arrays(), delta, kept, *partials]
        launch = self.forward.launch(
            shape,
            "small_recur_back",
            [delta.rows, self.back.kept_steps, *arrays],
            KEEPS_DELTAS=self.keeps_deltas,
        )
        return [launch, *adding_launches(shape, adding)]
