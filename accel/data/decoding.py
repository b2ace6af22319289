"""From a net's outputs back to the user's labels and units."""

from collections.abc import Sequence

import numpy as np

from accel.data.cells import Label
from accel.data.columns import Column, Target
from accel.errors import DataError


def decode_targets(outputs: np.ndarray, targets: Sequence[Target]) -> np.ndarray:
    """[rows, targets] from [rows, outputs]."""
    decoded = []
    for target, block in zip(targets, _blocks(outputs, targets), strict=True):
        if target.kind == "class":
            decoded.append(_label_array(target.classes)[block.argmax(axis=1)])
        else:
            decoded.append(_unscale(block, target, target.words))
    return _side_by_side(decoded)


def decode_columns(x: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """[rows, columns] from [rows, features]. A value that was missing comes back filled in."""
    decoded = []
    for column, block in zip(columns, _blocks(x, columns), strict=True):
        if column.kind == "category":
            best = block[:, : len(column.categories)].argmax(axis=1)
            decoded.append(_label_array(column.categories)[best])
        elif column.kind == "constant":
            decoded.append(np.full(len(block), column.offset))
        else:
            decoded.append(_unscale(block, column, column.categories))
    return _side_by_side(decoded)


def _blocks(array: np.ndarray, parts: Sequence[Column | Target]) -> list[np.ndarray]:
    ends = np.cumsum([part.size for part in parts])
    if array.ndim != 2 or array.shape[1] != ends[-1]:
        raise DataError(f"cannot decode the shape {array.shape}; give [rows, {ends[-1]}]")
    return np.split(array, ends[:-1], axis=1)


def _unscale(block: np.ndarray, part: Column | Target, words: tuple[Label, ...]) -> np.ndarray:
    numbers = block[:, 0].astype(np.float64) * part.scale + part.offset
    if not words:
        return numbers
    nearest = np.clip(np.floor(np.nan_to_num(numbers) + 0.5), 0, len(words) - 1)
    return _label_array(words)[nearest.astype(np.intp)]


def _label_array(labels: tuple[Label, ...]) -> np.ndarray:
    return np.array(labels, dtype=object if len(set(map(type, labels))) > 1 else None)


def _side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    if len({column.dtype.kind for column in columns}) > 1:
        columns = [column.astype(object) for column in columns]
    return np.stack(columns, axis=1)
