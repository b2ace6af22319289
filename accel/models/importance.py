"""Ranking a model's inputs by how much worse it does when each is shuffled over the rows.

Breiman, "Random Forests" (2001). Inputs that can stand in for one another all rank low.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from accel.data import Rows
from accel.errors import DataError
from accel.models.coded import flat_values
from accel.models.model import Model
from accel.models.stepper import OrderedModel
from accel.validation import check_int

MAX_ROWS = 5000
PATCHES = 7
"""An image's inputs are patches, at most this many each way."""

SCORES = {"loss": 1, "accuracy": -1, "rmse": 1}
"""The sign of a change for the worse."""


def _patches(shape: tuple[int, ...], by_lines: bool) -> dict[str, np.ndarray]:
    channels, height, width = shape
    places = np.arange(math.prod(shape))
    places = (
        places.reshape(height, channels, width).swapaxes(0, 1)
        if by_lines
        else places.reshape(shape)
    )
    ys, xs = (np.linspace(0, n, min(n, PATCHES) + 1).round().astype(int) for n in (height, width))
    return {
        f"y {top + 1}-{bottom}, x {left + 1}-{right}": places[:, top:bottom, left:right].ravel()
        for top, bottom in pairwise(ys)
        for left, right in pairwise(xs)
    }


def _groups(model: Model, width: int) -> dict[str, np.ndarray]:
    """Each input's places in a flat row: all its categories, at every step or lag."""
    codec, net = model.codec, model.net
    shape = codec.input_shape if codec else net.input_shape
    if len(shape) == 3 and math.prod(shape) == width:
        return _patches(shape, net.sequence and codec is not None)
    sizes = {column.name: column.size for column in codec.columns} if codec else {}
    sizes = sizes or {f"x{place + 1}": 1 for place in range(math.prod(shape))}
    places = np.arange(width).reshape(-1, sum(sizes.values()))
    parts = np.split(places, np.cumsum(list(sizes.values()))[:-1], axis=1)
    return {name: part.ravel() for name, part in zip(sizes, parts, strict=True)}


def _scored_rows(model: Model, rows: Rows, random: np.random.Generator) -> Rows:
    if len(rows) < 2:
        raise DataError("ranking the inputs needs two rows or more to shuffle")
    if len(rows) > MAX_ROWS:
        ordered = isinstance(model, OrderedModel)
        rows = rows.take(
            slice(MAX_ROWS) if ordered else random.choice(len(rows), MAX_ROWS, replace=False)
        )
    if rows.y is not None:
        return rows
    if model.kind not in ("autoencoder", "belief"):
        raise DataError("ranking the inputs needs rows with targets")
    return replace(rows, y=flat_values(rows.x))


def importance(
    model: Model, x: Any, y: Any = None, *, repeats: int = 5, seed: int = 0
) -> list[dict[str, Any]]:
    """For each `input`, most important first, the mean harm done by `repeats` shuffles of it.

    That is the rise in `loss`, with its `deviation`, and the fall in `accuracy` or rise in `rmse`.
    """
    random = np.random.default_rng(check_int("the seed", seed, 0))
    rows = _scored_rows(model, model.rows(x, y), random)
    flat = np.array(rows.x, order="C").reshape(len(rows), -1)
    live = replace(rows, x=flat.reshape(rows.x.shape))
    orders = [random.permutation(len(rows)) for _ in range(check_int("repeats", repeats))]
    unshuffled, ranked = model.score_batches([(model.outputs(live), rows)]), []
    for name, places in _groups(model, flat.shape[1]).items():
        kept, scores = flat[:, places], []
        for order in orders:
            flat[:, places] = kept[order]
            scores.append(model.score_batches([(model.outputs(live), rows)]))
        flat[:, places] = kept
        harm = {
            key: float(np.mean([sign * score[key] - sign * unshuffled[key] for score in scores]))
            for key, sign in SCORES.items()
            if key in unshuffled
        }
        deviation = float(np.std([score["loss"] for score in scores]))
        ranked.append({"input": name, "loss": harm.pop("loss"), "deviation": deviation, **harm})
    return sorted(ranked, key=lambda row: -row["loss"])
