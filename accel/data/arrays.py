"""Arrays, lists and data frames as tables. The caller's data is never written to."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from accel.data.cells import Label, spell, to_number
from accel.data.table import Table, header_names, numbered
from accel.errors import DataError

CHANNEL_COUNTS = (1, 3, 4)


def as_array(data: Any) -> np.ndarray:
    """`data` as an array of real numbers, or else of objects."""
    if hasattr(data, "toarray"):
        raise DataError("sparse input is not supported; convert it with .toarray()")
    if np.ma.isMaskedArray(data):
        data = np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError("the rows differ in length; give each the same columns") from error
    if array.dtype.kind == "c":
        raise DataError("Complex data not supported; give the two parts as two columns")
    if array.dtype.kind in "SMm":
        return array.astype(str).astype(object)
    # A list that mixes numbers and words would otherwise become all text.
    return array if array.dtype.kind in "biuf" else np.asarray(data, dtype=object)


def input_table(x: Any) -> Table:
    """Rows of inputs, or images."""
    if hasattr(x, "columns"):
        return frame_table(x)
    array = as_array(x)
    if array.ndim in (3, 4):
        return Table(as_images(array))
    if array.ndim != 2:
        raise DataError(
            f"x has the shape {array.shape}; reshape it to [rows, columns], "
            "or for images to [rows, channels, height, width]"
        )
    names = numbered(array.shape[1])
    return columns_table(list(array.T), names) if array.dtype == object else Table(array, names)


def target_table(y: Any) -> Table:
    """Targets, whose labels keep their type: the string "1" stays a string."""
    if hasattr(y, "columns"):
        return frame_table(y, parse=False)
    is_series = hasattr(y, "isna")
    array = _series_cells(y) if is_series else as_array(y)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise DataError(f"y has the shape {array.shape}; give [rows] or [rows, targets]")
    array = array[:, None] if array.ndim == 1 else array
    names = tuple(f"y{n + 1}" for n in range(array.shape[1])) if array.shape[1] > 1 else ("y",)
    if array.dtype.kind in "iuf":
        return Table(array, names, whole=frozenset(() if array.dtype.kind == "f" else names))
    return columns_table(list(array.T), names, parse=False)


def as_images(array: np.ndarray) -> np.ndarray:
    """A view as [rows, channels, height, width], from that, channels last, or no channels."""
    if array.dtype == object or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise DataError("some pixels are not finite numbers; correct or remove those images")
    if array.ndim == 3:
        return array[:, None]
    channels_last = array.shape[3] in CHANNEL_COUNTS and array.shape[1] not in CHANNEL_COUNTS
    return array.transpose(0, 3, 1, 2) if channels_last else array


def frame_table(frame: Any, parse: bool = True) -> Table:
    """A data frame. Its names count as the user's unless they are all numbers."""
    named = any(isinstance(name, str) for name in frame.columns)
    names = header_names(list(frame.columns), "") if named else numbered(len(frame.columns))
    series = [frame[name] for name in frame.columns]
    declared = [n for n, s in zip(names, series, strict=True) if str(s.dtype) == "category"]
    table = columns_table([_series_cells(one) for one in series], names, parse)
    return replace(table, named=named, declared=frozenset(declared))


def _series_cells(series: Any) -> np.ndarray:
    cells = as_array(series)
    if cells.dtype == object and hasattr(series, "isna"):
        return np.where(np.asarray(series.isna()), np.array(None), cells)
    return cells


def columns_table(columns: Sequence[np.ndarray], names: Sequence[str], parse: bool = True) -> Table:
    """Columns of any type. With `parse`, text that spells a number or a gap is read as one."""
    values = np.empty((len(columns[0]) if columns else 0, len(columns)), order="F")
    words: dict[str, tuple[Label, ...]] = {}
    whole = set()
    for index, (name, cells) in enumerate(zip(names, columns, strict=True)):
        if cells.dtype.kind in "iuf":
            values[:, index], labels, integers = cells, None, cells.dtype.kind != "f"
        else:
            values[:, index], labels, integers = _code(cells, parse)
        if labels is not None:
            words[name] = labels
        elif integers:
            whole.add(name)
    return Table(values, tuple(names), words=words, whole=frozenset(whole))


def _code(cells: np.ndarray, parse: bool) -> tuple[np.ndarray, tuple[Label, ...] | None, bool]:
    """A column's numbers or label indices, its labels if any, and whether it held integers."""
    seen: dict[object, int] = {}
    try:
        codes = np.array([seen.setdefault(cell, len(seen)) for cell in cells.tolist()], np.intp)
    except TypeError as error:
        raise DataError(f"a cell must be a string or a number ({error})") from error
    labels = [_label(cell, parse) for cell in seen]
    types = {type(label) for label in labels if label is not None}
    if types <= {int, float}:
        return np.array(labels, np.float64)[codes], None, types == {int}
    if parse and str in types:
        labels = [None if label is None else spell(label) for label in labels]
    distinct = {label: None for label in labels if label is not None}
    place: dict[Label | None, int] = {label: index for index, label in enumerate(distinct)}
    return np.array([place.get(one) for one in labels], np.float64)[codes], tuple(distinct), False


def _label(cell: object, parse: bool) -> Label | None:
    if cell is None:
        return None
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, numbers.Integral):
        return int(cell)
    if isinstance(cell, numbers.Real):
        return None if math.isnan(cell) else float(cell)
    if not parse:
        return str(cell)
    number = to_number(str(cell))
    return str(cell).strip() if number is None else _label(number, parse)
