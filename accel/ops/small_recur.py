"""A small recurrent layer as one CPU kernel each way.

Such a layer does few multiply-adds for each value of its gates, so writing the gates to memory
and reading them back costs more than computing them twice. Each operation here stands for the
general ones, which numpy and GPUs still run.
"""

from dataclasses import dataclass
from typing import Any

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Tensor, even_tile
from accel.backends.signature import Arguments
from accel.ops.gradients import Gradients
from accel.ops.last_step import LastStep
from accel.ops.matmul import MatMul
from accel.ops.operation import Op
from accel.ops.recur import Recur, RecurBack
from accel.ops.reduce import Copy, adding_launches, partial_sums
from accel.ops.weight_gradient import WeightGradient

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

    def launch(self, shape: KernelShape, kernel: str, arguments: Arguments, **more: Any) -> Launch:
        """A launch of either direction's kernel, with the arguments that both take added."""
        product, recur, states = self.product, self.recur, self.recur.states
        assert product.bias
        shared: Arguments = {
            "steps": states.steps - 1,
            "blocks": states.step_blocks,
            "input": product.input,
            "input_weights": product.weights,
            "bias": product.bias,
            "state_weights": recur.weights,
            "state_bias": recur.bias or recur.weights,
            "lengths": self.lengths,
            "states": states,
            "memories": recur.memories,
        }
        units, tile = states.features, 16 if shape.registers == 32 else 12
        constants = {
            "cell": recur.cell,
            "INPUTS": product.input.features,
            "UNITS": units,
            "GATES": recur.cell.gates,
            "MODULES": recur.modules,
            "BIASED": recur.bias is not None,
            "SEQUENCES": isinstance(self.emit, Copy),
            "SUM_TILE": even_tile(recur.cell.gates * units, tile),
            "UNIT_TILE": even_tile(units, tile),
            "GROUPED": max(n for n in range(1, shape.registers // 8 + 1) if units % n == 0),
        }
        groups = states.members * states.step_blocks
        return Launch(kernel, shape, groups, 1, shared | arguments, constants | more)

    def launches(self, shape: KernelShape) -> list[Launch]:
        if shape.gpu:
            return [launch for part in self._parts() for launch in part.launches(shape)]
        return [self.launch(shape, "small_recur", {"output": self.output})]


@dataclass(frozen=True)
class SmallRecurBack(Op):
    """From `delta`, the gradient at the output, back through the steps to the parameters.

    keeps_deltas: whether a later operation reads the gradients at the inputs' sums.
    """

    forward: SmallRecur
    delta: Tensor
    spread: LastStep | None
    back: RecurBack
    input_gradient: WeightGradient
    state_gradient: WeightGradient
    keeps_deltas: bool

    def _parts(self) -> list[Op]:
        parts = [self.spread, self.back, Gradients((self.input_gradient, self.state_gradient))]
        return [part for part in parts if part is not None]

    def run(self) -> None:
        for part in self._parts():
            part.run()

    def launches(self, shape: KernelShape) -> list[Launch]:
        if shape.gpu:
            return [launch for part in self._parts() for launch in part.launches(shape)]
        delta = self.delta
        gradients = {
            "input_gradient": self.input_gradient.gradient,
            "bias_gradient": self.input_gradient.bias,
            "state_gradient": self.state_gradient.gradient,
            "state_bias_gradient": self.state_gradient.bias,
        }
        partials, adding = partial_sums(delta.step_blocks, [*gradients.values()], accumulate=False)
        arguments: Arguments = {
            "rows": delta.rows,
            "truncate": self.back.kept_steps,
            "delta": delta,
            "input_deltas": self.back.input_deltas if self.keeps_deltas else delta,
        }
        arguments.update(zip(gradients, partials, strict=True))
        launch = self.forward.launch(
            shape, "small_recur_back", arguments, KEEPS_DELTAS=self.keeps_deltas
        )
        return [launch, *adding_launches(shape, adding)]
