"""Layers that change a row's shape and not its values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from accel.errors import AccelError
from accel.layers.layer import Layer, Shape, shape_text, whole
from accel.layers.site import Site
from accel.ops.operation import Op
from accel.ops.reduce import Copy


@dataclass(frozen=True)
class Passing(Layer):
    """A layer that can pass its input on as it is, mostly without a copy."""

    def is_view(self, training: bool) -> bool:
        return True

    def forward(self, site: Site) -> list[Op]:
        return [Copy(site.input, site.output)]

    def backward(self, site: Site) -> list[Op]:
        gradient, adding = site.input_gradient()
        return [Copy(site.delta, gradient, keep=float(adding))]


@dataclass(frozen=True)
class Flatten(Passing):
    """Maps as one run of features: channel by channel, line by line."""

    kind = "flatten"

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return (math.prod(inputs[0]),)


@dataclass(frozen=True)
class Reshape(Passing):
    """The same values as `shape`."""

    shape: Sequence[int]

    kind = "reshape"

    def check(self) -> None:
        self.settle(shape=tuple(whole("a size", size) for size in self.shape))

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        if not self.shape or math.prod(self.shape) != math.prod(inputs[0]):
            raise AccelError(f"cannot see {shape_text(inputs[0])} as {shape_text(self.shape)}")
        return tuple(self.shape)
