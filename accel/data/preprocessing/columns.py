"""How one input or target column is fitted, encoded and decoded. Arithmetic is in float64."""

import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from accel.data.dataset import Dataset
from accel.data.options import DataWarning
from accel.data.preprocessing import kinds
from accel.data.table import Table, column_title
from accel.data.values import Label, counted, listing, match_labels, sort_labels
from accel.errors import DataError, setting

MAX_ENCODED_VALUES = 1 << 32
_BLOCK_VALUES = 1 << 20
"""How many values are copied to float64 at a time."""


@dataclass(frozen=True)
class Column:
    """An input, which takes `size` neighbouring features.

    number: (value - offset) / scale, with `fill` in place of a missing value.
    word: the same, the value being the index into `categories`. Other words are refused.
    constant: 0, whatever the value. `offset` is the value seen in training.
    category: one-hot over `categories`; all zero when missing or unseen.
    With `indicator`, one more feature follows: 1 where the value is missing, else 0.
    """

    name: str
    kind: Literal["number", "word", "constant", "category"] = "number"
    categories: tuple[Label, ...] = ()
    offset: float = 0.0
    scale: float = 1.0
    fill: float = 0.0
    indicator: bool = False

    def __post_init__(self) -> None:
        _check(self.name, self.kind, ("number", "constant"), ("word", "category"), self.categories)
        check_scaling(self.name, self.offset, self.scale, self.fill)
        if not isinstance(self.indicator, bool):
            raise DataError(f"the indicator of {self.name!r} must be true or false")

    @property
    def size(self) -> int:
        """The features that it takes."""
        width = len(self.categories) if self.kind == "category" else 1
        return width + 1 if self.indicator else width

    @np.errstate(over="ignore")
    def encode(self, table: Table, out: np.ndarray) -> None:
        """Write this column's values to `out`, [rows, size] of zeros, leaving the indicator."""
        if self.kind == "category":
            found, unseen = _label_indices(table, self.name, self.categories)
            if unseen:
                warnings.warn(f"{unseen}; read as none of these", DataWarning, stacklevel=2)
            out[found >= 0, found[found >= 0]] = 1
        elif self.kind != "constant":
            numbers = _numbers(table, self.name, self.categories)
            out[:, 0] = (np.nan_to_num(numbers, nan=self.fill) - self.offset) / self.scale

    def decode(self, features: np.ndarray) -> np.ndarray:
        """[rows] from [rows, size]. A value that was missing comes back filled in."""
        if self.kind == "category":
            best = features[:, : len(self.categories)].argmax(axis=1)
            return _label_array(self.categories)[best]
        if self.kind == "constant":
            return np.full(len(features), self.offset)
        return _unscale(features, self, self.categories)


@dataclass(frozen=True)
class Target:
    """A target, which takes `size` neighbouring outputs.

    class: one-hot over `classes`.
    number: (value - offset) / scale. If it has `words`, the value is the index into them, and an
        output is decoded to the nearest word.
    """

    name: str
    kind: Literal["class", "number"] = "number"
    classes: tuple[Label, ...] = ()
    offset: float = 0.0
    scale: float = 1.0
    words: tuple[Label, ...] = ()

    def __post_init__(self) -> None:
        _check(self.name, self.kind, ("number",), ("class",), self.classes)
        _check_labels(self.name, self.words)
        check_scaling(self.name, self.offset, self.scale)

    @property
    def size(self) -> int:
        """The outputs that it takes."""
        return len(self.classes) if self.kind == "class" else 1

    def encode(self, table: Table, out: np.ndarray) -> None:
        """Write this target to `out`, [rows, size] of zeros, with NaN where it is missing."""
        if self.kind == "class":
            found = _known_label_indices(table, self.name, self.classes)
            out[np.arange(len(table)), found] = 1
            out[found < 0] = np.nan
        else:
            out[:, 0] = (_numbers(table, self.name, self.words) - self.offset) / self.scale

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """[rows] from [rows, size]."""
        if self.kind == "class":
            return _label_array(self.classes)[outputs.argmax(axis=1)]
        return _unscale(outputs, self, self.words)


def check_scaling(name: str, offset: float, scale: float, fill: float = 0.0) -> None:
    """Refuse a scaling that cannot be applied and undone."""
    if not (math.isfinite(offset) and math.isfinite(fill) and math.isfinite(scale) and scale):
        raise DataError(f"{name!r} needs a finite offset and fill, and a finite scale other than 0")


def _check(
    name: str, kind: str, plain: tuple[str, ...], listed: tuple[str, ...], labels: tuple[Label, ...]
) -> None:
    if not isinstance(name, str):
        raise DataError(f"a column's name must be text, not {name!r}")
    if kind not in plain + listed:
        raise DataError(f"{name!r} has the kind {kind!r}; choose from {', '.join(plain + listed)}")
    if bool(labels) != (kind in listed):
        raise DataError(f"{name!r} is a {kind} and so takes {'no' if labels else 'some'} labels")
    _check_labels(name, labels)


def _check_labels(name: str, labels: tuple[Label, ...]) -> None:
    if not all(isinstance(label, Label) for label in labels) or len(set(labels)) < len(labels):
        raise DataError(f"the labels of {name!r} must be distinct words or numbers")


def fit_columns(table: Table, categorical: Collection[str]) -> tuple[Column, ...]:
    """A coding for every column of `table`."""
    table.refuse_infinity()
    columns = []
    for name, (mean, spread, gaps) in zip(table.names, _moments(table.values), strict=True):
        labels = table.labels(name)[0] if name in table.words or name in categorical else []
        kinds.refuse_too_many(
            name, len(labels), f"group them, or leave it out with {setting('ignore')}"
        )
        if labels:
            columns.append(Column(name, "category", sort_labels(labels), indicator=gaps))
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
        raise DataError(
            f"the target, {column_title(name)}, is empty; choose another with {setting('target')}"
        )
    task, reason = kinds.guess_task(dataset, name)
    if task == "regress":
        numbers = table.numbers(name, f"correct it, or give {setting('task', 'classify')}")
        mean, spread, _ = next(_moments(numbers[:, None]))
        return Target(name, "number", offset=mean, scale=spread or 1.0), reason
    labels = table.labels(name)[0]
    kinds.refuse_too_many(
        name, len(labels), f"give {setting('task', 'regress')}, or another {setting('target')}"
    )
    if len(labels) < 2:
        raise DataError(
            f"the target, {column_title(name)}, has only one class, {labels[0]!r}; "
            f"add rows of another, or choose another {setting('target')}"
        )
    return Target(name, "class", sort_labels(labels)), reason


def _moments(values: np.ndarray) -> Iterator[tuple[float, float, bool]]:
    """Each column's mean, standard deviation (0 if constant), and whether it has some gaps."""
    step = max(1, _BLOCK_VALUES // len(values))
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
        mean = np.where(varies, middle + half * np.nanmean(unit, axis=1), middle)
        spread = np.where(varies, half * np.nanstd(unit, axis=1), 0.0)
        gaps = np.logical_and(missing.any(axis=1), ~empty)
        yield from zip(mean.tolist(), spread.tolist(), gaps.tolist(), strict=True)


def encode_columns(table: Table, columns: Sequence[Column]) -> np.ndarray:
    """[rows, features], float32, from a table that has just these columns, in order."""
    table.refuse_infinity()
    starts = np.cumsum([0, *(column.size for column in columns)])
    x = _zeros(len(table), int(starts[-1]))
    plain = [c.kind == "number" and c.name not in table.words for c in columns]
    _encode_plain(table, columns, np.flatnonzero(plain), starts, x)
    for column, start, is_plain in zip(columns, starts, plain, strict=False):
        if not is_plain:
            column.encode(table, x[:, start : start + column.size])
        if column.indicator:
            x[:, start + column.size - 1] = np.isnan(table.column(column.name))
    if (overflow := np.isinf(x)).any():
        row, feature = divmod(int(overflow.argmax()), x.shape[1])
        name = columns[np.searchsorted(starts, feature, side="right") - 1].name
        raise DataError(f"{table.where(row, name)}: far beyond the training data; check its units")
    return x


@np.errstate(over="ignore")
def _encode_plain(
    table: Table, columns: Sequence[Column], which: np.ndarray, starts: np.ndarray, x: np.ndarray
) -> None:
    """Scale the columns of plain numbers together, which is much faster than one by one."""
    if not len(which):
        return
    offset, scale, fill = np.array(
        [(columns[i].offset, columns[i].scale, columns[i].fill) for i in which], np.float64
    ).T
    source, place = _slice_if_dense(which), _slice_if_dense(starts[which])
    step = max(1, _BLOCK_VALUES // len(which))
    for start in range(0, len(table), step):
        block = table.values[start : start + step, source].astype(np.float64)
        np.copyto(block, fill, where=np.isnan(block))
        x[start : start + step, place] = (block - offset) / scale


def _slice_if_dense(index: np.ndarray) -> np.ndarray | slice:
    return slice(index[0], index[-1] + 1) if index[-1] - index[0] + 1 == len(index) else index


def encode_targets(table: Table, targets: Sequence[Target]) -> np.ndarray:
    """[rows, outputs], float32, NaN where a target is missing."""
    table.refuse_infinity()
    y = _zeros(len(table), sum(target.size for target in targets))
    for target, out in zip(targets, _blocks(y, targets), strict=True):
        target.encode(table, out)
    return y


def _zeros(rows: int, width: int) -> np.ndarray:
    if rows * width > MAX_ENCODED_VALUES:
        raise DataError(
            f"{rows:,} rows of {width:,} encoded values pass the limit of {MAX_ENCODED_VALUES:,}; "
            f"use fewer rows, or {setting('ignore')} the columns with many categories"
        )
    return np.zeros((rows, width), np.float32)


def _numbers(table: Table, name: str, words: tuple) -> np.ndarray:
    if not words:
        return table.numbers(name)
    found = _known_label_indices(table, name, words)
    return np.where(found < 0, np.nan, found)


def _label_indices(
    table: Table, name: str, known: Sequence[Label]
) -> tuple[np.ndarray, str | None]:
    """Each row's index in `known` (-1 if missing or unseen), and a report of any unseen."""
    labels, codes = table.labels(name)
    found = np.array([*match_labels(labels, known), -1])[codes]
    unseen = np.flatnonzero((found < 0) & (codes >= 0))
    if not len(unseen):
        return found, None
    which = listing(repr(labels[code]) for code in np.unique(codes[unseen]))
    return found, (
        f"{table.where(int(unseen[0]), name)}: training never saw {which} "
        f"({counted(len(unseen), 'row')}), only {listing(known)}"
    )


def _known_label_indices(table: Table, name: str, known: Sequence[Label]) -> np.ndarray:
    """As `_label_indices`, but an unseen label is refused."""
    found, unseen = _label_indices(table, name, known)
    if unseen:
        raise DataError(f"{unseen}; correct it, or train with such rows")
    return found


def decode_columns(array: np.ndarray, columns: Sequence[Column | Target]) -> np.ndarray:
    """[rows, columns] in the user's labels and units, from a net's inputs or outputs."""
    blocks = _blocks(array, columns)
    decoded = [column.decode(block) for column, block in zip(columns, blocks, strict=True)]
    if len({values.dtype.kind for values in decoded}) > 1:
        decoded = [values.astype(object) for values in decoded]
    return np.stack(decoded, axis=1)


def _blocks(array: np.ndarray, parts: Sequence[Column | Target]) -> list[np.ndarray]:
    """A view of `array` for each column, [rows, its size]."""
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
