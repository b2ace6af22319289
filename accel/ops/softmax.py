"""Softmax over groups of features, forwards and backwards."""

from dataclasses import dataclass

import numpy as np

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Tensor
from accel.backends.signature import Arguments
from accel.ops.operation import Op


@dataclass(frozen=True)
class SoftmaxOp(Op):
    """output = softmax(input), over each of `groups` runs of `size` features from `start`.

    Given `delta`, the gradient at a softmax's values `input`, the output is the gradient before.
    """

    input: Tensor
    output: Tensor
    start: int
    size: int
    groups: int = 1
    delta: Tensor | None = None
    accumulate: bool = False

    def _grouped(self, tensor: Tensor) -> np.ndarray:
        run = tensor.data[:, :, self.start : self.start + self.size * self.groups]
        return run.reshape(*run.shape[:2], self.groups, self.size, -1)

    def run(self) -> None:
        x, out = self._grouped(self.input), self._grouped(self.output)
        if self.delta is None:
            out[...] = np.exp(x - x.max(axis=3, keepdims=True))
            out /= out.sum(axis=3, keepdims=True)
        else:
            delta = self._grouped(self.delta)
            gradient = x * (delta - (x * delta).sum(axis=3, keepdims=True))
            out[...] = out + gradient if self.accumulate else gradient

    def launches(self, shape: KernelShape) -> list[Launch]:
        output = self.output
        arguments: Arguments = {
            "blocks": output.blocks,
            "features": output.features,
            "start": self.start,
            "size": self.size,
            "groups": self.groups,
            "accumulate": self.accumulate,
            "input": self.input,
            "delta": self.delta or self.input,
            "output": output,
        }
        items = output.members * output.blocks * self.groups
        return [shape.over_items("softmax", items, arguments, BACKWARD=self.delta is not None)]
