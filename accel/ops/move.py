"""Moving maps: padding, cropping, and random shifts and flips."""

import math
from dataclasses import dataclass, replace

import numpy as np

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Tensor
from accel.backends.signature import Arguments
from accel.ops.operation import Op
from accel.ops.sample import RngKey
from accel.ops.window import Pair, as_maps


@dataclass(frozen=True)
class Move(Op):
    """Put maps of `input_size` on zeros of `output_size`, down and right by `corner`.

    Each row moves by up to `most` more pixels each way, at random; `sign` -1 reverses that.
    With `mirrors`, and no other move, half of the rows are mirrored left to right.
    """

    rng: RngKey
    input: Tensor
    output: Tensor
    input_size: Pair
    output_size: Pair
    corner: Pair = (0, 0)
    most: int = 0
    sign: int = 1
    accumulate: bool = False
    mirrors: bool = False

    def reversed(self, delta: Tensor, gradient: Tensor, accumulate: bool) -> "Move":
        """The move that carries a gradient back."""
        sizes = self.output_size, self.input_size
        back = Move(self.rng, delta, gradient, *sizes, (-self.corner[0], -self.corner[1]))
        return replace(
            back, most=self.most, sign=-self.sign, accumulate=accumulate, mirrors=self.mirrors
        )

    def run(self) -> None:
        out, maps = as_maps(self.output, self.output_size), as_maps(self.input, self.input_size)
        bits, moved = self.rng.bits(self.output.rows), maps
        for axis, axis_bits in enumerate((bits & 0xFFFF, bits >> 16)):
            shifts = self.corner[axis] + self.sign * (
                (axis_bits % (2 * self.most + 1)).astype(int) - self.most
            )
            shape = [len(out), *moved.shape[1:]]
            shape[3 + axis] = self.output_size[axis]
            source, moved = moved.swapaxes(3 + axis, 3), np.zeros(shape, out.dtype)
            for shift in np.unique(shifts).tolist():
                start, stop = max(shift, 0), min(source.shape[3] + shift, self.output_size[axis])
                if start < stop:
                    taking = (shifts == shift).astype(out.dtype)[:, None, None, None, None]
                    part = source[:, :, :, start - shift : stop - shift]
                    moved.swapaxes(3 + axis, 3)[:, :, :, start:stop] += part * taking
        if self.mirrors:
            moved = np.where((bits >> 31)[:, None, None, None, None], moved[..., ::-1, :], moved)
        out[...] = out + moved if self.accumulate else moved

    def launches(self, shape: KernelShape) -> list[Launch]:
        output = self.output
        channels = output.features // math.prod(self.output_size)
        items = output.members * output.blocks * channels * self.output_size[0]
        arguments: Arguments = {
            "blocks": output.blocks,
            "step_blocks": output.step_blocks,
            "channels": channels,
            "from_height": self.input_size[0],
            "from_width": self.input_size[1],
            "height": self.output_size[0],
            "width": self.output_size[1],
            "top": self.corner[0],
            "left": self.corner[1],
            "most": self.most,
            "sign": self.sign,
            "mirrors": self.mirrors,
            "accumulate": self.accumulate,
            "input": self.input,
            "output": output,
            **self.rng.arguments(),
        }
        return [shape.over_items("move", items, arguments)]
