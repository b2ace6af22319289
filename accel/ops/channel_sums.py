"""A bias's gradient on its own."""

from dataclasses import dataclass

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, Tensor
from accel.ops.operation import Op


@dataclass(frozen=True)
class ChannelSums(Op):
    """sums[channel] = the sum of `values` over steps, rows and that channel's positions."""

    values: Tensor
    sums: Array

    def run(self) -> None:
        values = self.values.data
        self.sums.data[...] = values.reshape(*values.shape[:2], self.sums.size, -1).sum(axis=(1, 3))

    def launches(self, shape: KernelShape) -> list[Launch]:
        values, channels = self.values, self.sums.size
        sizes = [values.blocks, values.step_blocks, values.rows, values.features // channels]
        items = self.sums.members * channels
        return [shape.over_items("channel_sums", items, [channels, *sizes, values, self.sums])]
