"""Layers that disturb their input in training, and pass it on unchanged otherwise."""

from dataclasses import dataclass

from accel.layers.layer import between
from accel.layers.shaping import Passing
from accel.layers.site import Site
from accel.ops.elementwise import Elementwise
from accel.ops.formula import Formula
from accel.ops.operation import Op
from accel.ops.sample import Sample

DROPPED = Formula("x / (1 - a) if u >= a else 0")
MASKED = Formula("x if u >= a else 0")
GAUSSIAN = Formula("x + a * n")
CLIPPED = Formula("min(max(x + a * n, 0), 1)")
UNCLIPPED = Formula("g if y > 0 and y < 1 else 0")


@dataclass(frozen=True)
class Dropout(Passing):
    """Set a `share` of the values to zero. With `rescale`, the others grow to keep the mean."""

    share: float = 0.5
    rescale: bool = True

    kind = "dropout"

    def check(self) -> None:
        self.settle(share=between("the share to drop", self.share, 0, 1))

    def is_view(self, training: bool) -> bool:
        return not training or not self.share

    @property
    def _formula(self) -> Formula:
        return DROPPED if self.rescale else MASKED

    def forward(self, site: Site) -> list[Op]:
        if not site.training:
            return super().forward(site)
        return [Sample(self._formula, site.dice, site.input, site.output, self.share)]

    def backward(self, site: Site) -> list[Op]:
        if not site.training:
            return super().backward(site)
        gradient, adding = site.input_gradient()
        return [Sample(self._formula, site.dice, site.delta, gradient, self.share, adding)]


@dataclass(frozen=True)
class GaussianNoise(Passing):
    """Add normal noise of deviation `sigma`. With `clipped`, keep the result from 0 to 1."""

    sigma: float
    clipped: bool = False

    kind = "gaussian_noise"

    def check(self) -> None:
        self.settle(sigma=between("sigma", self.sigma, 0, 1e30))

    def is_view(self, training: bool) -> bool:
        return not training or not self.sigma

    def forward(self, site: Site) -> list[Op]:
        if not site.training:
            return super().forward(site)
        formula = CLIPPED if self.clipped else GAUSSIAN
        return [Sample(formula, site.dice, site.input, site.output, self.sigma)]

    def backward(self, site: Site) -> list[Op]:
        if not site.training or not self.clipped:
            return super().backward(site)
        return [Elementwise(UNCLIPPED, {"g": site.delta, "y": site.output}, *site.input_gradient())]
