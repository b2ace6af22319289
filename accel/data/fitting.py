"""Choosing each column's coding and scale from the training rows."""

from collections.abc import Collection, Iterator

import numpy as np

from accel.data import kinds
from accel.data.cells import in_order
from accel.data.columns import Column, Target
from accel.data.dataset import Dataset
from accel.data.table import Table, titled
from accel.errors import DataError

_BLOCK_CELLS = 1 << 21


def fit_columns(table: Table, categorical: Collection[str]) -> tuple[Column, ...]:
    """A coding for every column of `table`."""
    table.refuse_infinity()
    columns = []
    for name, (mean, spread, gaps) in zip(table.names, _moments(table.values), strict=True):
        labels = table.labels(name)[0] if name in table.words or name in categorical else []
        kinds.refuse_too_many(name, len(labels), "group them, or leave it out with --ignore")
        if labels:
            columns.append(Column(name, "category", in_order(labels), indicator=gaps))
        elif spread:
            columns.append(Column(name, "number", (), mean, spread, mean, gaps))
        else:
            columns.append(Column(name, "constant", (), mean, 1.0, mean, gaps))
    return tuple(columns)


def fit_target(dataset: Dataset, name: str) -> tuple[Target, str]:
    """A coding for one target, and the reason for its kind."""
    table = dataset.targets
    assert table is not None
    if np.isnan(table.column(name)).all():
        raise DataError(f"the target, {titled(name)}, is empty; choose another with --target")
    task, reason = kinds.guess_task(dataset, name)
    if task == "regress":
        numbers = table.numbers(name, "correct it, or give --task classify")
        mean, spread, _ = next(_moments(numbers[:, None]))
        return Target(name, "number", offset=mean, scale=spread or 1.0), reason
    labels = table.labels(name)[0]
    kinds.refuse_too_many(name, len(labels), "give --task regress, or another --target")
    if len(labels) < 2:
        raise DataError(
            f"the target, {titled(name)}, has only one class, {labels[0]!r}; "
            "add rows of another, or choose another --target"
        )
    return Target(name, "class", in_order(labels)), reason


def pixel_scale(images: np.ndarray) -> float:
    """What pixels are divided by: 255 for bytes and their like, else the largest magnitude."""
    if images.dtype == np.uint8:
        return 255.0
    low, high = float(images.min()), float(images.max())
    return 255.0 if low >= 0 and 127 < high <= 255 else _peak(max(-low, high))


def _peak(magnitude: float) -> float:
    return 1.0 if magnitude == 0 or 0.5 <= magnitude <= 1 else magnitude


def _moments(values: np.ndarray) -> Iterator[tuple[float, float, bool]]:
    """Each column's mean, standard deviation (0 if constant), and whether it has some gaps."""
    step = max(1, _BLOCK_CELLS // len(values))
    for start in range(0, values.shape[1], step):
        # One memory order, so that sums round alike however the caller's array is laid out.
        block = np.array(values[:, start : start + step].T, np.float64, order="C")
        missing = np.isnan(block)
        empty = missing.all(axis=1)
        block[empty] = 0
        low, high = np.nanmin(block, axis=1), np.nanmax(block, axis=1)
        middle, half = low / 2 + high / 2, high / 2 - low / 2
        varies = half > 2 * np.finfo(np.float64).eps * np.abs(middle)
        # Within -1 to 1, squares neither overflow nor vanish.
        unit = (block - middle[:, None]) / np.where(varies, half, 1)[:, None]
        mean = middle + varies * half * np.nanmean(unit, axis=1)
        spread = half * np.nanstd(unit * varies[:, None], axis=1)
        gaps = np.logical_and(missing.any(axis=1), ~empty)
        yield from zip(mean.tolist(), spread.tolist(), gaps.tolist(), strict=True)
