"""Nodes that move values between the steps of a sequence."""

from collections.abc import Sequence
from dataclasses import dataclass

from accel.errors import AccelError
from accel.layers.layer import Layer, Shape, shape_text, whole
from accel.layers.site import Site
from accel.ops.last_step import LastStep
from accel.ops.operation import Op
from accel.ops.reduce import Copy


@dataclass(frozen=True)
class Delay(Layer):
    """Its input's `size` values of the step before; zeros at the first. It may close a cycle.

    If `constant`, they count as constants in the gradient.
    """

    size: int
    constant: bool = False

    kind = "delay"
    needs_sequence = True
    delays = True

    def check(self) -> None:
        self.settle(size=whole("size", self.size))

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        if inputs and inputs[0] != (self.size,):
            raise AccelError(f"its size is {self.size}, and its input is {shape_text(inputs[0])}")
        return (self.size,)

    def forward(self, site: Site) -> list[Op]:
        if site.step:
            return [Copy(site.at(site.step - 1).input, site.output)]
        state = site.scratch("state", self.size, steps=1)
        site.carry(site.at(site.plan.steps - 1).input, state)
        return [Copy(state, site.output)]

    def backward(self, site: Site) -> list[Op]:
        step, truncate = site.step, site.plan.truncate
        if not step or self.constant or (truncate and (site.plan.steps - step) % truncate == 0):
            return []
        return [Copy(site.delta, site.at(step - 1).input_gradient()[0], keep=1.0)]


@dataclass(frozen=True)
class Last(Layer):
    """Each sequence's last step, whatever its length."""

    kind = "last"
    needs_sequence = True

    @property
    def keeps_steps(self) -> bool:
        return False

    def forward(self, site: Site) -> list[Op]:
        return [LastStep(site.input, site.plan.lengths, site.output)]

    def backward(self, site: Site) -> list[Op]:
        gradient, adding = site.input_gradient()
        return [LastStep(gradient, site.plan.lengths, site.delta, True, adding)]
