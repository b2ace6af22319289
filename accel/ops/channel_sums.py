"""A bias's gradient on its own."""

from dataclasses import dataclass

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, Tensor
from accel.backends.signature import Arguments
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
        items = self.sums.members * channels
        arguments: Arguments = {
            "channels": channels,
            "blocks": values.blocks,
            "step_blocks": values.step_blocks,
            "rows": values.rows,
            "positions": values.features // channels,
            "values": values,
            "sums": self.sums,
        }
        return [shape.over_items("channel_sums", items, arguments)]
