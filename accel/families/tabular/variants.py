"""The settings in which the tabular model's members differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from accel.layers import PiecewiseLinear
from accel.models.model import Model
from accel.training.recipe import Recipe

FOLDS = 8
"""So many members in a row have one variant, which thus predicts every row out of fold."""
FIRST_LAYER_GAIN = 2.5
"""Larger starting weights make the members differ more, which helps their average."""


@dataclass(frozen=True)
class Variant:
    """lr, weight_decay: times the recipe's.

    plain, ramps: the starting scales of the inputs and of their ramps. Ramps at 0 stay unused.
    bias: the deviation of the first layer's starting biases.
    """

    lr: float = 1.0
    weight_decay: float = 1.0
    dropout: float = 0.0
    plain: float = 1.0
    ramps: float = 1.0
    bias: float = 0.0


VARIANTS = (
    Variant(plain=3.0, bias=1.0),
    Variant(lr=0.67, weight_decay=0.3),  # for little noise
    Variant(lr=2.3, weight_decay=0.6, dropout=0.12, plain=2.0, bias=0.5),  # for few useful columns
    Variant(lr=0.67, dropout=0.07, ramps=0.0),  # for smooth functions
)


def variants_of(restarts: Sequence[int]) -> np.ndarray:
    """[members]: each one's place in `VARIANTS`."""
    return np.array(restarts) // FOLDS % len(VARIANTS)


def ramps_of(model: Model) -> PiecewiseLinear:
    layer = model.net.nodes["ramps"].layer
    assert isinstance(layer, PiecewiseLinear)
    return layer


def plain_inputs(model: Model) -> np.ndarray:
    """A mask of the first dense layer's inputs: those that are not ramps."""
    return np.diff(ramps_of(model).ramps[0], prepend=-1) > 0


def set_starts(model: Model, variants: Sequence[Variant]) -> None:
    """Give each untrained member the first layer of its variant."""
    plain = plain_inputs(model)
    layers = (model.parameter(f"dense1.{name}") for name in ("weights", "scale", "bias"))
    for variant, key, weights, scale, bias in zip(variants, model.keys, *layers, strict=True):
        weights *= FIRST_LAYER_GAIN
        scale[:] = np.where(plain, variant.plain, variant.ramps)
        bias[:] = np.random.default_rng(key).normal(0, variant.bias, len(bias))
        if not variant.ramps:  # with both at 0, neither has a gradient
            weights[~plain] = 0
            weights *= min(2, plain.mean() ** -0.5)


def varied_recipe(recipe: Recipe, restarts: Sequence[int]) -> Recipe:
    """With each member's settings. A checkpoint gives some that are those already."""
    if not (places := variants_of(restarts)).any():
        return recipe
    variants = [VARIANTS[place] for place in places]
    own: dict[str, Any] = {
        name: tuple(getattr(recipe, name) * getattr(variant, name) for variant in variants)
        for name in ("lr", "weight_decay")
        if not recipe.varies(name)
    }
    return replace(recipe, **own).with_defaults(dropout=tuple(v.dropout for v in variants))
