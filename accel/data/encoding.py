"""From raw tables and images to features and outputs."""

import warnings
from collections.abc import Sequence

import numpy as np

from accel.data.columns import Column, Target
from accel.data.matching import indices, known_indices
from accel.data.options import DataWarning
from accel.data.table import Table
from accel.errors import DataError

MAX_FEATURE_CELLS = 1 << 32
_BLOCK_CELLS = 1 << 20


def encode_columns(table: Table, columns: Sequence[Column]) -> np.ndarray:
    """[rows, features], float32, from a table that has just these columns, in order."""
    table.refuse_infinity()
    starts = np.cumsum([0, *(column.size for column in columns)])
    x = _zeros(len(table), int(starts[-1]))
    plain = [c.kind == "number" and c.name not in table.words for c in columns]
    _encode_plain(table, columns, np.flatnonzero(plain), starts, x)
    for column, start, is_plain in zip(columns, starts, plain, strict=False):
        if not is_plain and column.kind != "constant":
            _encode_one(table, column, x[:, start : start + column.size])
        if column.indicator:
            x[:, start + column.size - 1] = np.isnan(table.column(column.name))
    if (overflow := np.isinf(x)).any():
        row, feature = divmod(int(overflow.argmax()), x.shape[1])
        name = columns[np.searchsorted(starts, feature, side="right") - 1].name
        raise DataError(f"{table.where(row, name)}: far beyond the training data; check its units")
    return x


def _zeros(rows: int, width: int) -> np.ndarray:
    if rows * width > MAX_FEATURE_CELLS:
        raise DataError(
            f"{rows:,} rows of {width:,} encoded values pass the limit of {MAX_FEATURE_CELLS:,}; "
            "use fewer rows, or --ignore the columns with many categories"
        )
    return np.zeros((rows, width), np.float32)


@np.errstate(over="ignore")
def _encode_plain(
    table: Table, columns: Sequence[Column], which: np.ndarray, starts: np.ndarray, x: np.ndarray
) -> None:
    if not len(which):
        return
    offset, scale, fill = np.array(
        [(columns[i].offset, columns[i].scale, columns[i].fill) for i in which], np.float64
    ).T
    source, place = _slice_if_dense(which), _slice_if_dense(starts[which])
    step = max(1, _BLOCK_CELLS // len(which))
    for start in range(0, len(table), step):
        block = table.values[start : start + step, source].astype(np.float64)
        np.copyto(block, fill, where=np.isnan(block))
        x[start : start + step, place] = (block - offset) / scale


def _slice_if_dense(index: np.ndarray) -> np.ndarray | slice:
    return slice(index[0], index[-1] + 1) if index[-1] - index[0] + 1 == len(index) else index


@np.errstate(over="ignore")
def _encode_one(table: Table, column: Column, out: np.ndarray) -> None:
    if column.kind == "category":
        found, unseen = indices(table, column.name, column.categories)
        if unseen:
            warnings.warn(f"{unseen}; read as none of these", DataWarning, stacklevel=2)
        out[found >= 0, found[found >= 0]] = 1
    else:
        numbers = _numbers(table, column.name, column.categories)
        out[:, 0] = (np.nan_to_num(numbers, nan=column.fill) - column.offset) / column.scale


def _numbers(table: Table, name: str, words: tuple) -> np.ndarray:
    if not words:
        return table.numbers(name)
    found = known_indices(table, name, words)
    return np.where(found < 0, np.nan, found)


def encode_targets(table: Table, targets: Sequence[Target]) -> np.ndarray:
    """[rows, outputs], float32, NaN where a target is missing."""
    table.refuse_infinity()
    y = _zeros(len(table), sum(target.size for target in targets))
    start = 0
    for target in targets:
        out = y[:, start : start + target.size]
        start += target.size
        if target.kind == "class":
            found = known_indices(table, target.name, target.classes)
            out[np.arange(len(table)), found] = 1
            out[found < 0] = np.nan
        else:
            out[:, 0] = (_numbers(table, target.name, target.words) - target.offset) / target.scale
    return y


def encode_pixels(array: np.ndarray, shape: tuple[int, ...], scale: float) -> np.ndarray:
    """[rows, *shape]. Bytes that want dividing by 255 are left to the device."""
    images = _as_shape(array, shape)
    if images.dtype == np.uint8 and scale == 255:
        return images
    if images.dtype == object or not np.isfinite(images).all():
        raise DataError("some pixels are not finite numbers; correct or remove those images")
    peak = float(images.max(initial=0))
    looks_like_bytes = 16 * scale < peak <= 255 and images.min() >= 0
    if looks_like_bytes or (scale == 255 and 0 < peak <= 1 and images.dtype.kind == "f"):
        message = f"these pixels reach {peak:g}, but the model was trained on 0 to {scale:g}"
        warnings.warn(f"{message}; rescale them if that is not meant", DataWarning, stacklevel=2)
    return np.divide(images, np.float32(scale), dtype=np.float32, order="C")


def _as_shape(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    flat = (int(np.prod(shape)),)
    forms = [shape, flat, shape[1:]] if shape[0] == 1 else [shape, flat]
    if array.shape[1:] in forms or array.shape in forms:
        return array.reshape(-1, *shape)
    channels_last = (*shape[1:], shape[0])
    if channels_last in (array.shape[1:], array.shape):
        return np.moveaxis(array.reshape(-1, *channels_last), -1, 1)
    raise DataError(
        f"the model takes images of {'x'.join(map(str, shape))} or rows of {flat[0]} pixels, but "
        f"the data has the shape {array.shape}; give images like those it was trained on"
    )
