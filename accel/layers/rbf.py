"""Radial basis functions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from accel.layers.layer import Layer, Parameter, Shape, whole
from accel.layers.site import Site
from accel.ops.channel_sums import ChannelSums
from accel.ops.dense import Outer
from accel.ops.elementwise import Elementwise
from accel.ops.formula import Formula
from accel.ops.operation import Op
from accel.ops.radial import CentreGradient, Centres, CentreTerms, RadialBack

PULL = Formula("g * y")
WIDENING = Formula("-2 * p * log(y)")


@dataclass(frozen=True)
class Rbf(Layer):
    """Gaussian units, exp(-|x - centre|^2 / (2 width^2)). It flattens its input.

    Its parameters are `centres` [inputs, size] and `log_widths` [size].
    """

    size: int

    kind = "rbf"

    def check(self) -> None:
        self.settle(size=whole("size", self.size))

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return (self.size,)

    def parameters(self, inputs: Sequence[Shape]) -> list[Parameter]:
        count = math.prod(inputs[0])
        # Standardised rows lie about sqrt(count) from the centres.
        return [
            Parameter("centres", (count, self.size), spread=1.0),
            Parameter("log_widths", (self.size,), centre=math.log(count) / 2),
        ]

    def multiplications(self, inputs: Sequence[Shape]) -> int:
        return math.prod(inputs[0]) * self.size

    def _centres(self, site: Site) -> Centres:
        points = site.parameter("centres")
        return Centres(
            points,
            site.parameter("log_widths"),
            site.scratch_array("weights", *points.shape),
            site.scratch_array("bias", self.size),
            site.scratch_array("sharpness", self.size),
        )

    def forward(self, site: Site) -> list[Op]:
        centres = self._centres(site)
        return [CentreTerms(centres), *centres.radial(site.input, site.output)]

    def prepare_backward(self, site: Site) -> list[Op]:
        pull = site.scratch("pull", self.size)
        return [Elementwise(PULL, {"g": site.delta, "y": site.output}, pull)]

    def backward(self, site: Site) -> list[Op]:
        pull = site.scratch("pull", self.size)
        return [RadialBack(self._centres(site), site.input, pull, *site.input_gradient())]

    def gradients(self, site: Site) -> list[Op]:
        pull, widening = site.scratch("pull", self.size), site.scratch("widening", self.size)
        gradient, pulls = site.gradient("centres")[0], site.scratch_array("pulls", self.size)
        return [
            Outer(site.input, pull, gradient, pulls),
            CentreGradient(self._centres(site), pulls, gradient),
            Elementwise(WIDENING, {"p": pull, "y": site.output}, widening),
            ChannelSums(widening, site.gradient("log_widths")[0]),
        ]
