"""Batch normalisation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from accel.backends.memory import Array
from accel.errors import AccelError
from accel.layers.layer import Layer, Parameter, Shape, between
from accel.layers.site import Site
from accel.ops.functions import Activation
from accel.ops.norm import Moments, Standardise
from accel.ops.operation import Op
from accel.ops.reduce import Copy


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Standardise each feature, or each channel of maps, then scale, shift and activate it.

    Training uses the batch's mean and variance, and moves running ones by `momentum`. When it
    ends, those are replaced by the exact ones of the training rows.
    """

    activation: Activation = "linear"
    momentum: float = 0.1
    epsilon: float = 1e-5

    kind = "batch_norm"
    takes_sequence = False

    def check(self) -> None:
        between("momentum", self.momentum, 0, 1)
        between("epsilon", self.epsilon, 1e-30, 1e30)

    def parameters(self, inputs: Sequence[Shape]) -> list[Parameter]:
        shape = inputs[0][:1]
        return [
            Parameter("scale", shape, centre=1.0),
            Parameter("shift", shape),
            Parameter("mean", shape, trained=False),
            Parameter("variance", shape, centre=1.0, trained=False),
        ]

    def _sums(self, site: Site, name: str) -> Array:
        return site.scratch_array(name, 3, site.output_shape[0])

    def moments(self, site: Site) -> Moments:
        """The operation that measures the batch."""
        return Moments(site.plan.clock, site.input, self._sums(site, "moments"))

    def _standardise(self, site: Site) -> Standardise:
        return Standardise(
            clock=site.plan.clock,
            input=site.input,
            scale=site.parameter("scale"),
            shift=site.parameter("shift"),
            mean=site.parameter("mean"),
            variance=site.parameter("variance"),
            epsilon=self.epsilon,
            momentum=self.momentum,
            moments=self._sums(site, "moments") if site.training else None,
            output=site.output,
        )

    def forward(self, site: Site) -> list[Op]:
        if not site.training:
            return [self._standardise(site)]
        if site.plan.rows == 1 and site.input.features == site.output_shape[0]:
            raise AccelError(
                f"layer {site.node.name!r} cannot normalise a batch of one row; use more"
            )
        return [self.moments(site), self._standardise(site)]

    def prepare_backward(self, site: Site) -> list[Op]:
        sums, known = self._sums(site, "sums"), self._sums(site, "moments")
        summing = Moments(site.plan.clock, site.input, sums, self.epsilon, site.delta, known)
        if site.training:
            return [summing]
        # Moments that stand for the running statistics: no offset from the mean as the pivot.
        channels = site.output_shape[0]
        count = float(site.plan.rows * site.input.features // channels)
        return [
            Copy(site.parameter("variance"), known.part(channels, channels), take=count),
            Copy(site.parameter("mean"), known.part(2 * channels, channels)),
            summing,
        ]

    def gradients(self, site: Site) -> list[Op]:
        sums, channels = self._sums(site, "sums"), site.output_shape[0]
        return [
            Copy(sums.part(0, channels), site.gradient("shift")[0]),
            Copy(sums.part(channels, channels), site.gradient("scale")[0]),
        ]

    def backward(self, site: Site) -> list[Op]:
        gradient, adding = site.input_gradient()
        forward, sums = self._standardise(site), self._sums(site, "sums")
        return [replace(forward, delta=site.delta, sums=sums, output=gradient, accumulate=adding)]
