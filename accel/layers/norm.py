"""Batch normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from accel.backends.memory import Array
from accel.errors import AccelError
from accel.layers.context import LayerContext
from accel.layers.layer import Layer, Parameter, Shape
from accel.ops.functions import Activation
from accel.ops.norm import BatchNormOp, Moments
from accel.ops.operation import Op
from accel.ops.reduce import Copy
from accel.validation import check_float


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Standardise each feature, or each channel of maps, then scale, shift and activate it.

    Training uses the batch's mean and variance, and moves running ones by `momentum`. When it
    ends, those are replaced by the exact ones of the training rows. A frozen node always uses
    its stored mean and variance, and leaves them as they are.
    """

    activation: Activation = "linear"
    momentum: float = 0.1
    epsilon: float = 1e-5

    kind = "batch_norm"
    takes_sequence = False

    def check(self) -> None:
        check_float("momentum", self.momentum, 0, 1)
        check_float("epsilon", self.epsilon, 1e-30, 1e30)

    def parameters(self, inputs: Sequence[Shape]) -> list[Parameter]:
        shape = inputs[0][:1]
        return [
            Parameter("scale", shape, centre=1.0),
            Parameter("shift", shape),
            Parameter("mean", shape, trained=False),
            Parameter("variance", shape, centre=1.0, trained=False),
        ]

    def _uses_batch(self, context: LayerContext) -> bool:
        return context.training and not context.frozen

    def _sums(self, context: LayerContext, name: str) -> Array:
        return context.scratch_array(name, 3, context.output_shape[0])

    def moments(self, context: LayerContext) -> Moments:
        """The operation that measures the batch."""
        return Moments(context.clock, context.input, self._sums(context, "moments"))

    def _standardise(self, context: LayerContext) -> BatchNormOp:
        return BatchNormOp(
            clock=context.clock,
            input=context.input,
            scale=context.parameter("scale"),
            shift=context.parameter("shift"),
            mean=context.parameter("mean"),
            variance=context.parameter("variance"),
            epsilon=self.epsilon,
            momentum=self.momentum,
            moments=self._sums(context, "moments") if self._uses_batch(context) else None,
            output=context.output,
        )

    def forward(self, context: LayerContext) -> list[Op]:
        if not self._uses_batch(context):
            return [self._standardise(context)]
        if context.input.rows == 1 and context.input.features == context.output_shape[0]:
            raise AccelError(
                f"layer {context.name!r} cannot normalise a batch of one row; use more"
            )
        return [self.moments(context), self._standardise(context)]

    def prepare_backward(self, context: LayerContext) -> list[Op]:
        if context.frozen:  # the sums serve only the batch's statistics and the parameters
            return []
        sums, known = self._sums(context, "sums"), self._sums(context, "moments")
        summing = Moments(context.clock, context.input, sums, self.epsilon, context.delta, known)
        if context.training:
            return [summing]
        # Moments that stand for the running statistics: no offset from the mean as the pivot.
        channels = context.output_shape[0]
        count = float(context.input.rows * context.input.features // channels)
        return [
            Copy(context.parameter("variance"), known.part(channels, channels), take=count),
            Copy(context.parameter("mean"), known.part(2 * channels, channels)),
            summing,
        ]

    def gradients(self, context: LayerContext) -> list[Op]:
        sums, channels = self._sums(context, "sums"), context.output_shape[0]
        return [
            Copy(sums.part(0, channels), context.gradient("shift")[0]),
            Copy(sums.part(channels, channels), context.gradient("scale")[0]),
        ]

    def backward(self, context: LayerContext) -> list[Op]:
        gradient, adding = context.input_gradient()
        forward, sums = self._standardise(context), self._sums(context, "sums")
        return [
            replace(forward, delta=context.delta, sums=sums, output=gradient, accumulate=adding)
        ]
