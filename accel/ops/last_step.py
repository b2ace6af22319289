"""Between a sequence and its last step, which differs from row to row."""

from dataclasses import dataclass

import numpy as np

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Tensor
from accel.backends.signature import Arguments
from accel.ops.operation import Op


@dataclass(frozen=True)
class LastStep(Op):
    """last = sequence[length - 1]; or, `backward`, a sequence that is `last` there and else 0.

    A row of length 0 has no last step, and gets zeros.
    """

    sequence: Tensor
    lengths: Tensor
    last: Tensor
    backward: bool = False
    accumulate: bool = False

    def run(self) -> None:
        lengths = self.lengths.data[0, 0, 0].astype(np.intp)
        sequence, last, rows = self.sequence.data, self.last.data, np.flatnonzero(lengths)
        where = np.s_[:, lengths[rows] - 1, :, rows]
        if not self.backward:
            last[...] = 0
            last[:, 0, :, rows] = sequence[where]
            return
        if not self.accumulate:
            sequence[...] = 0
        sequence[where] += last[:, 0, :, rows]

    def launches(self, shape: KernelShape) -> list[Launch]:
        sequence, last = self.sequence, self.last
        members = sequence.members if self.backward else last.members
        span = 1 if shape.gpu else last.features
        items = members * last.blocks * last.features // span
        arguments: Arguments = {
            "span": span,
            "steps": sequence.steps,
            "blocks": last.blocks,
            "features": last.features,
            "accumulate": self.accumulate,
            "sequence": sequence,
            "lengths": self.lengths,
            "last": last,
        }
        return [shape.over_items("last_step", items, arguments, BACKWARD=self.backward)]
