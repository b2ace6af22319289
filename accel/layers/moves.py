"""Layers that move maps about."""

from collections.abc import Sequence
from dataclasses import dataclass

from accel.errors import AccelError
from accel.layers.layer import Layer, Shape, shape_text, whole
from accel.layers.maps import Size, map_size, margins
from accel.layers.shaping import Passing
from accel.layers.site import Site
from accel.ops.move import Move
from accel.ops.operation import Op
from accel.ops.window import Pair


def _move(site: Site, corner: Pair = (0, 0), most: int = 0) -> Move:
    sizes = map_size(site.input_shapes[0]), map_size(site.output_shape)
    return Move(site.dice, site.input, site.output, *sizes, corner, most)


@dataclass(frozen=True)
class Pad(Layer):
    """Zeros around each map: one number, (vertical, horizontal) or (top, bottom, left, right)."""

    padding: Size

    kind = "pad"

    def check(self) -> None:
        self.settle(padding=margins(self.padding))

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        (height, width), (top, bottom, left, right) = map_size(inputs[0]), margins(self.padding)
        return inputs[0][0], top + height + bottom, left + width + right

    def _padding(self, site: Site) -> Move:
        top, _, left, _ = margins(self.padding)
        return _move(site, (top, left))

    def forward(self, site: Site) -> list[Op]:
        return [self._padding(site)]

    def backward(self, site: Site) -> list[Op]:
        return [self._padding(site).reversed(site.delta, *site.input_gradient())]


@dataclass(frozen=True)
class RandomShift(Passing):
    """In training, move each image by up to `pixels` each way, anew at each step."""

    pixels: int = 2

    kind = "random_shift"

    def check(self) -> None:
        self.settle(pixels=whole("the shift", self.pixels, 0))

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        if self.pixels >= min(map_size(inputs[0])):
            raise AccelError(
                f"a shift of {self.pixels} can empty its input, {shape_text(inputs[0])}"
            )
        return inputs[0]

    def is_view(self, training: bool) -> bool:
        return not training or not self.pixels

    def forward(self, site: Site) -> list[Op]:
        return [_move(site, most=self.pixels * site.training)]

    def backward(self, site: Site) -> list[Op]:
        forward = _move(site, most=self.pixels * site.training)
        return [forward.reversed(site.delta, *site.input_gradient())]
