"""A small conv net that learns quickly."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from accel.data import Codec
from accel.families.convolutional.geometry import Geometry
from accel.families.convolutional.recipe import (
    NormalisedNet,
    muon_recipe,
    takes_muon,
    with_smoothing,
)
from accel.families.feedforward import augmenting
from accel.families.problem import Problem
from accel.layers import BatchNorm, Conv, Dense, Dropout, Layer, MaxPool
from accel.training.recipe import Recipe
from accel.validation import check_sizes

LONG_EPOCHS = 8
SIGNAL_KERNEL = 9
DENSE_STEPS = 16
"""A signal gets more convolutions, until no more steps are left for the dense layers."""


@dataclass(frozen=True)
class Cnn(NormalisedNet):
    """The net with which we reach 99% on MNIST soonest.

    Shifts, dropout and decay slow a short run, and keep a long one from learning its images by
    heart. So by default only a run of LONG_EPOCHS or more has them.
    """

    hidden: Sequence[int] = (128,)

    last_layer_rate = 0.3

    @property
    def _is_long(self) -> bool:
        return (self.epochs or 0) >= LONG_EPOCHS

    def recipe(self, problem: Problem, recipe: Recipe) -> Recipe:
        if takes_muon(self.optimizer):
            return with_smoothing(problem, muon_recipe(recipe, lr=0.016), 0.02)
        return recipe.with_defaults(weight_decay=2e-5 if self._is_long else 0.0)

    def _stage(self, geometry: Geometry, maps: int, side: int) -> tuple[list[Layer], int]:
        """A pooled convolution, and the length that it leaves of a signal."""
        padding = "same" if geometry.is_signal or geometry.side < 16 else "valid"
        kernel = geometry.kernel(5, SIGNAL_KERNEL, side)
        pool = geometry.pool_towards(DENSE_STEPS, side) if geometry.is_signal else min(side, 2)
        # Pooling first leaves a quarter of the values to normalise.
        pooling: list[Layer] = [MaxPool(pool)] if pool > 1 else []
        convolution = Conv(maps, kernel, padding=padding, bias=False)
        return [convolution, *pooling, BatchNorm(self.activation)], side // pool

    def body(self, codec: Codec) -> list[Layer]:
        geometry = Geometry.of(codec, "cnn")
        shift = geometry.side // 14 if self._is_long and self.shift is None else 0
        layers, side = augmenting(codec, shift, along_time=True), geometry.side
        for number in itertools.count():
            stage, side = self._stage(geometry, 32 if number else 16, side)
            layers += stage
            if number and (side <= DENSE_STEPS or not geometry.is_signal):
                break
        dropout = 0.3 if self._is_long and self.dropout is None else self.dropout
        for size in check_sizes(self.hidden):
            layers += [Dense(size, bias=False), BatchNorm(self.activation)]
            layers += [Dropout(dropout)] if dropout else []
        return layers
