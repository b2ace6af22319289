"""The geometry that convolution and pooling share."""

from dataclasses import dataclass

import numpy as np

from accel.backends.memory import Tensor

Pair = tuple[int, int]
"""(vertical, horizontal)."""


@dataclass(frozen=True)
class Window:
    """A `kernel` that slides by `stride` over a `large` map, giving a `small` one.

    It starts `padding` above and left of the large map. What lies outside counts as zeros.
    """

    large: Pair
    small: Pair
    kernel: Pair
    stride: Pair
    padding: Pair = (0, 0)

    @property
    def overhang(self) -> list[int]:
        """By axis: how far the last window reaches past the large map; below 0, the lines left."""
        axes = zip(self.large, self.small, self.kernel, self.stride, self.padding, strict=True)
        return [(small - 1) * s + k - before - large for large, small, k, s, before in axes]

    def reach(self, axis: int, tap: int) -> tuple[slice, slice]:
        """Along an axis: the small positions whose `tap` is inside, and the large ones it is on."""
        stride, offset = self.stride[axis], tap - self.padding[axis]
        first = max(0, -(offset // stride))
        count = max(0, min(self.small[axis], (self.large[axis] - 1 - offset) // stride + 1) - first)
        start = first * stride + offset
        return slice(first, first + count), slice(start, start + count * stride, stride)

    def constants(self) -> dict[str, int]:
        """The defines of kernels/window.h."""
        pairs = vars(self).items()
        return {
            f"{name.upper()}_{axis}": n
            for name, pair in pairs
            for axis, n in zip("YX", pair, strict=True)
        }


def as_maps(tensor: Tensor, size: Pair) -> np.ndarray:
    """The live array as [members, steps, channels, height, width, rows]."""
    return tensor.data.reshape(tensor.members, tensor.steps, -1, *size, tensor.rows)
