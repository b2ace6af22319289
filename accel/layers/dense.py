"""The fully connected layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from accel.layers.layer import Layer, Parameter, Shape, weight_spread, whole
from accel.layers.site import Site
from accel.ops.channel_sums import ChannelSums
from accel.ops.dense import Outer, Product
from accel.ops.functions import Activation
from accel.ops.operation import Op


@dataclass(frozen=True)
class Dense(Layer):
    """activation(x @ weights + bias), with weights [inputs, size]. It flattens its input.

    With `tied_to` it has no weights of its own, and uses the transpose of that node's.
    """

    size: int
    activation: Activation = "linear"
    bias: bool = True
    tied_to: str | None = None

    kind = "dense"

    def check(self) -> None:
        self.settle(size=whole("size", self.size))

    @property
    def shares_with(self) -> str | None:
        return self.tied_to

    def output_shape(self, inputs: Sequence[Shape]) -> Shape:
        return (self.size,)

    def parameters(self, inputs: Sequence[Shape]) -> list[Parameter]:
        count = math.prod(inputs[0])
        spread = weight_spread(count, self.size, self.activation)
        weights = Parameter("weights", (count, self.size), spread, decayed=True)
        return [weights] * (not self.tied_to) + [Parameter("bias", (self.size,))] * self.bias

    def borrowed(self, inputs: Sequence[Shape]) -> dict[str, Shape]:
        return {"weights": (self.size, math.prod(inputs[0]))} if self.tied_to else {}

    def multiplications(self, inputs: Sequence[Shape]) -> int:
        return math.prod(inputs[0]) * self.size

    def forward(self, site: Site) -> list[Op]:
        product = Product(
            input=site.input,
            weights=site.parameter("weights"),
            bias=site.parameter("bias") if self.bias else None,
            transposed=bool(self.tied_to),
            output=site.output,
            density=site.input_density,
        )
        return [product]

    def backward(self, site: Site) -> list[Op]:
        gradient, adding = site.input_gradient()
        product = Product(
            input=site.delta,
            weights=site.parameter("weights"),
            transposed=not self.tied_to,
            output=gradient,
            accumulate=adding,
        )
        return [product]

    def gradients(self, site: Site) -> list[Op]:
        weights, adding = site.gradient("weights")
        bias = site.gradient("bias")[0] if self.bias else None
        if not self.tied_to and not adding:
            return [Outer(site.input, site.delta, weights, bias, density=site.input_density)]
        pair = (site.delta, site.input) if self.tied_to else (site.input, site.delta)
        shared: list[Op] = [Outer(*pair, weights, accumulate=adding)]
        return shared + ([ChannelSums(site.delta, bias)] if bias else [])
