"""Multilayer perceptrons and convolutional nets."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from accel.data import Codec
from accel.errors import DataError, setting
from accel.families.family import Family, output_layers
from accel.families.problem import Problem
from accel.graph.net import Net
from accel.layers import BatchNorm, Conv, Dense, Dropout, Layer, MaxPool, RandomShift
from accel.models.model import Model
from accel.ops.costs import Loss
from accel.ops.functions import Activation
from accel.training.recipe import Recipe
from accel.validation import check_sizes

LONG_EPOCHS = 8
TABLE_DECAY = 0.3
"""Divided by the rows, the weight decay that keeps a net from learning a small table by heart."""


def table_decay(problem: Problem) -> float:
    """The default weight decay: none for images, and less for a table the more rows it has."""
    return 0.0 if problem.codec.image_shape else min(TABLE_DECAY / len(problem.train), 1e-3)


def shifting(codec: Codec, pixels: int | None) -> list[Layer]:
    """The layer for `shift`, if any."""
    if pixels and not codec.image_shape:
        raise DataError(f"{setting('shift')} moves images, and this data is a table")
    return [RandomShift(pixels)] if pixels else []


@dataclass(frozen=True)
class _Feedforward(Family):
    activation: Activation = "relu"
    output: Activation | None = None
    loss: Loss | None = None
    dropout: float | None = None
    shift: int | None = None

    @abstractmethod
    def body(self, codec: Codec) -> list[Layer]:
        """The layers between the input and the outputs."""

    def dense(self, hidden: Sequence[int]) -> list[Layer]:
        """Dense hidden layers, each with its dropout."""
        dropping: list[Layer] = [Dropout(self.dropout)] if self.dropout else []
        return [
            x for size in check_sizes(hidden) for x in (Dense(size, self.activation), *dropping)
        ]

    def build(self, problem: Problem, **model: Any) -> Model:
        codec = problem.codec
        last, loss = output_layers(codec, self.loss, self.output)
        layers = [*shifting(codec, self.shift), *self.body(codec), *last]
        return Model(Net(codec.input_shape, layers), loss, codec=codec, **model)


@dataclass(frozen=True)
class Mlp(_Feedforward):
    """A multilayer perceptron: by default 300 hidden units for images, and 64 for tables."""

    hidden: Sequence[int] | None = None

    def recipe(self, problem: Problem, recipe: Recipe) -> Recipe:
        return recipe.with_defaults(weight_decay=table_decay(problem))

    def body(self, codec: Codec) -> list[Layer]:
        default = [300 if codec.image_shape else 64]
        return self.dense(default if self.hidden is None else self.hidden)


def _sides(codec: Codec, name: str) -> int:
    if len(codec.image_shape) != 3:
        raise DataError(
            f"{setting('model', name)} needs images; for a table use {setting('model', 'mlp')}"
        )
    return min(codec.image_shape[1:])


@dataclass(frozen=True)
class LeNet(_Feedforward):
    """LeNet-5 (LeCun and others, 1998), with ReLU and max pooling."""

    hidden: Sequence[int] = (120, 84)

    def body(self, codec: Codec) -> list[Layer]:
        # Small images would have nothing left after the second, unpadded convolution.
        padding = "valid" if _sides(codec, "lenet") >= 12 else "same"
        return [
            Conv(6, 5, padding="same", activation=self.activation),
            MaxPool(2),
            Conv(16, 5, padding=padding, activation=self.activation),
            MaxPool(2),
            *self.dense(self.hidden),
        ]


@dataclass(frozen=True)
class Cnn(_Feedforward):
    """The net with which we reach 99% on MNIST soonest.

    Shifts, dropout and decay slow a short run, and keep a long one from learning its images by
    heart. So by default only a run of LONG_EPOCHS or more has them.
    """

    hidden: Sequence[int] = (128,)
    epochs: int | None = None

    @property
    def _is_long(self) -> bool:
        return (self.epochs or 0) >= LONG_EPOCHS

    def recipe(self, problem: Problem, recipe: Recipe) -> Recipe:
        decay = 2e-5 if self._is_long else 0.0
        return recipe.with_default_rate(0.01).with_defaults(weight_decay=decay)

    def body(self, codec: Codec) -> list[Layer]:
        side = _sides(codec, "cnn")
        layers = shifting(codec, side // 14 if self._is_long and self.shift is None else 0)
        dropout = 0.3 if self._is_long and self.dropout is None else self.dropout
        for maps in (16, 32):
            # Pooling first leaves a quarter of the values to normalise.
            convolution = Conv(maps, 5, padding="valid" if side >= 16 else "same", bias=False)
            layers += [convolution, MaxPool(2), BatchNorm(self.activation)]
        for size in check_sizes(self.hidden):
            layers += [Dense(size, bias=False), BatchNorm(self.activation)]
            layers += [Dropout(dropout)] if dropout else []
        return layers
