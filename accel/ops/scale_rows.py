"""A learnt scale for each input of a dense layer, applied to its weights and not to the batch."""

from dataclasses import dataclass

import numpy as np

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, ceil_div
from accel.backends.signature import Arguments
from accel.ops.operation import Op


@dataclass(frozen=True)
class ScaleRows(Op):
    """result = scale[:, None] * weights, which are [members, inputs, outputs].

    With `scale_gradient`, `result` holds the gradient at that product, and becomes the weights'.
    """

    scale: Array
    weights: Array
    result: Array
    scale_gradient: Array | None = None

    def run(self) -> None:
        weights, result, scale = self.weights.data, self.result.data, self.scale.data[:, :, None]
        if self.scale_gradient is None:
            np.multiply(weights, scale, out=result)
        else:
            self.scale_gradient.data[...] = np.einsum("mio,mio->mi", result, weights)
            result *= scale

    def launches(self, shape: KernelShape) -> list[Launch]:
        (inputs, outputs), span = self.weights.shape, 1 if shape.gpu else 64
        arguments: Arguments = {
            "span": span,
            "inputs": inputs,
            "outputs": outputs,
            "scale": self.scale,
            "weights": self.weights,
            "result": self.result,
            "scale_gradient": self.scale_gradient or self.result,
        }
        items, backwards = self.weights.members * ceil_div(inputs, span), bool(self.scale_gradient)
        return [shape.over_items("scale_rows", items, arguments, BACKWARDS=backwards)]
