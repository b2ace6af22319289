"""Dividing rows for validation, and weighing their classes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from accel.data.dataset import Dataset
from accel.data.preprocessing.codec import Codec
from accel.data.preprocessing.kinds import guess_task
from accel.data.rows import Rows
from accel.data.values import Label, listing, match_labels
from accel.errors import DataError, setting

_BLOCK_ROWS = 512


def strata(dataset: Dataset) -> np.ndarray | None:
    """[rows]: a number for each row's combination of classes; None if no target is a class."""
    if (table := dataset.targets) is None:
        return None
    classes = [table.labels(n)[1] for n in table.names if guess_task(dataset, n)[0] == "classify"]
    if len(classes) < 2:
        return classes[0] if classes else None
    return np.unique(np.stack(classes, axis=1), axis=0, return_inverse=True)[1].ravel()


def split(dataset: Dataset, fraction: float, seed: int | None) -> tuple[Dataset, Dataset]:
    """Shuffled training and held-out rows. Every class keeps a row for training."""
    if not 0 < fraction < 1:
        raise DataError(
            f"{setting('validation')} must be a fraction between 0 and 1, not {fraction}"
        )
    random, rows = np.random.default_rng(seed), len(dataset)
    groups = strata(dataset)
    order = _grouped_shuffle(groups, rows, random)
    sizes = np.array([rows]) if groups is None else np.unique(groups, return_counts=True)[1]
    rank = np.arange(rows) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    size = np.repeat(sizes, sizes)
    count = min(max(1, round(fraction * rows)), rows - len(sizes))
    if count < 1:
        raise DataError(f"{rows} rows are too few to hold any out; give {setting('validation', 0)}")
    turn = np.where(rank == size - 1, np.inf, (rank + 0.5) / size)
    order = order[np.argsort(turn, kind="stable")]
    train, held_out = random.permutation(order[count:]), random.permutation(order[:count])
    return dataset.take(train), dataset.take(held_out)


def folds(strata: np.ndarray | None, rows: int, count: int, seed: int | None) -> np.ndarray:
    """[rows]: each row's fold, from 0. Folds, and each class in them, differ by at most a row."""
    if not 2 <= count <= rows:
        raise DataError(f"cannot make {count} folds of {rows} rows; give 2 or more, a row for each")
    fold = np.empty(rows, np.int64)
    fold[_grouped_shuffle(strata, rows, np.random.default_rng(seed))] = np.arange(rows) % count
    return fold


def _grouped_shuffle(
    groups: np.ndarray | None, rows: int, random: "np.random.Generator"
) -> np.ndarray:
    order = random.permutation(rows)
    return order if groups is None else order[np.argsort(np.asarray(groups)[order], kind="stable")]


def class_weights(rows: Rows, codec: Codec, spec: str | Mapping[Label, float] | None) -> Rows:
    """`rows` with each one's weight multiplied by its class's: "balanced", or {label: weight}."""
    if spec is None:
        return rows
    if rows.y is None or [target.kind for target in codec.targets] != ["class"]:
        raise DataError(
            f"class weights need one target, of classes; use row weights ({setting('weight')})"
        )
    classes = _class_indices(rows.y)
    known = classes >= 0
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight.astype(np.float64)
    if isinstance(spec, Mapping):
        factors = _factors_by_label(spec, codec.targets[0].classes)
    elif spec == "balanced":
        totals = np.bincount(classes[known], weight[known], codec.outputs)
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)
    else:
        raise DataError(f"class weights are 'balanced' or a weight for each label, not {spec!r}")
    weight[known] *= factors[classes[known]]
    return replace(rows, weight=weight.astype(np.float32))


def _class_indices(y: np.ndarray) -> np.ndarray:
    """[rows]: the class of each one-hot row, or -1 if it has none. Blocks keep the copies small."""
    classes = np.empty(len(y), np.intp)
    for start in range(0, len(y), _BLOCK_ROWS):
        block = np.nan_to_num(y[start : start + _BLOCK_ROWS])
        classes[start : start + _BLOCK_ROWS] = np.where(block.any(axis=1), block.argmax(axis=1), -1)
    return classes


def _factors_by_label(spec: Mapping[Label, float], classes: tuple[Label, ...]) -> np.ndarray:
    factors = np.ones(len(classes))
    for (label, factor), place in zip(spec.items(), match_labels(spec, classes), strict=True):
        if place < 0:
            raise DataError(f"there is no class {label!r} to weigh; choose from {listing(classes)}")
        if not 0 <= factor < np.inf:
            raise DataError(f"class {label!r} has the weight {factor}; give a number, 0 or more")
        factors[place] = factor
    return factors
