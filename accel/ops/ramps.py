"""Piecewise-linear encoding: each output is one input, shifted, scaled and clamped."""

from dataclasses import dataclass

import numpy as np

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, Tensor, ceil_div
from accel.backends.signature import Arguments
from accel.ops.operation import Op


@dataclass(frozen=True)
class Ramps(Op):
    """output[j] = clamp((input[sources[j]] - centre) * slope, low, high).

    table: [1, outputs, 4], each ramp's centre, slope, low and high.
    sources: [1, outputs], in rising order. starts: [1, inputs + 1], each input's first ramp.
    With `delta`, `output` gets the gradient at the input instead.
    """

    table: Array
    sources: Array
    starts: Array
    input: Tensor
    output: Tensor
    delta: Tensor | None = None
    accumulate: bool = False

    def run(self) -> None:
        centre, slope, low, high = self.table.data[0].T[..., None]
        y = (self.input.data[:, :, self.sources.data[0]] - centre) * slope
        if self.delta is None:
            np.clip(y, low, high, out=self.output.data)
            return
        changes = np.where((y > low) & (y < high), slope * self.delta.data, 0)
        sums = np.add.reduceat(changes, self.starts.data[0, :-1], axis=2)
        self.output.data[...] = self.output.data + sums if self.accumulate else sums

    def launches(self, shape: KernelShape) -> list[Launch]:
        output, span = self.output, 4 if shape.gpu else 128
        arguments: Arguments = {
            "span": span,
            "blocks": output.blocks,
            "inputs": self.input.features,
            "outputs": self.sources.size,
            "accumulate": self.accumulate,
            "places": self.sources if self.delta is None else self.starts,
            "table": self.table,
            "input": self.input,
            "delta": self.delta or self.input,
            "output": output,
        }
        items = output.members * output.blocks * ceil_div(output.features, span)
        return [shape.over_items("ramps", items, arguments, BACKWARDS=self.delta is not None)]
