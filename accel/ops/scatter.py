"""Making a batch dense from rows that are stored as their nonzeros."""

from dataclasses import dataclass

import numpy as np

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, Tensor, ceil_div
from accel.backends.signature import Arguments
from accel.ops.operation import Op


@dataclass(frozen=True)
class Scatter(Op):
    """`starts`, `columns` and `values` are a CSR matrix's. `numbers` picks its rows, from 1."""

    starts: Array
    columns: Array
    values: Array
    numbers: Tensor
    output: Tensor

    def run(self) -> None:
        numbers, starts = self.numbers.data[0, 0, 0].astype(np.intp), self.starts.data[0]
        first = starts[np.maximum(numbers - 1, 0)]
        counts = starts[numbers] - first
        places = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        out = self.output.data[0, 0]
        out[...] = 0
        rows = np.repeat(np.arange(len(numbers)), counts)
        out[self.columns.data[0, places], rows] = self.values.data[0, places]

    def launches(self, shape: KernelShape) -> list[Launch]:
        output = self.output
        parts = min(ceil_div(shape.busy_teams, output.blocks), ceil_div(output.features, 64))
        arguments: Arguments = {
            "parts": parts,
            "features": output.features,
            "starts": self.starts,
            "columns": self.columns,
            "values": self.values,
            "numbers": self.numbers,
            "output": output,
        }
        return [shape.over_items("scatter", output.blocks * parts, arguments)]
