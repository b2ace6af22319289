"""Raw columns of numbers and words, and how arrays, lists and data frames become them.

The caller's data is never written to.
"""

import math
import numbers
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from accel.data.values import Label, label_number, label_text, listing, to_number
from accel.errors import DataError

CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns as they were given, before any choice of kind or scale.

    values: [rows, columns], of any numeric type, NaN where missing. Images are
        [rows, channels, height, width] and have no names.
    named: whether the names came with the data.
    words: for each column of labels, the labels that its values index.
    integers: the columns whose numbers were given as integers.
    declared: the columns known to be categories, whatever they look like.
    lines: [rows], where each row stands in the file `origin`.
    """

    values: np.ndarray
    names: tuple[str, ...] = ()
    named: bool = False
    words: Mapping[str, tuple[Label, ...]] = field(default_factory=dict)
    integers: frozenset[str] = frozenset()
    declared: frozenset[str] = frozenset()
    origin: str = ""
    lines: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def position(self) -> dict[str, int]:
        """Each column's place, by name."""
        return {name: index for index, name in enumerate(self.names)}

    def take(self, index: np.ndarray | slice) -> "Table":
        """The rows at `index`."""
        lines = None if self.lines is None else self.lines[index]
        return replace(self, values=self.values[index], lines=lines)

    def require(self, names: Sequence[str]) -> None:
        """Refuse a table that lacks one of a model's columns."""
        if absent := [repr(name) for name in names if name not in self.position]:
            raise DataError(
                f"{self.origin or 'the data'} has no column {listing(absent)}, which the model "
                f"needs; its columns are {listing(self.names)}"
            )

    def select(self, names: Sequence[str]) -> "Table":
        """The columns called `names`, in that order."""
        if tuple(names) == self.names:
            return self
        self.require(names)
        values = self.values[:, [self.position[name] for name in names]]
        words = {name: self.words[name] for name in names if name in self.words}
        return replace(self, values=values, names=tuple(names), words=words)

    def rename(self, names: Sequence[str]) -> "Table":
        """The same columns under other names."""
        new = dict(zip(self.names, names, strict=True))
        return replace(
            self,
            names=tuple(names),
            named=True,
            words={new[name]: labels for name, labels in self.words.items()},
            integers=frozenset(new[name] for name in self.integers if name in new),
            declared=frozenset(new[name] for name in self.declared if name in new),
        )

    def column(self, name: str) -> np.ndarray:
        """[rows]: a column's numbers, or its indices into `words`."""
        return self.values[:, self.position[name]]

    def where(self, row: int, name: str) -> str:
        """A value's place, for a message."""
        line = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
        return ", ".join(filter(None, [self.origin, line, column_title(name)]))

    def labels(self, name: str) -> tuple[list[Label], np.ndarray]:
        """The distinct values of a column, and each row's index into them (-1 where missing)."""
        column = self.column(name)
        present = ~np.isnan(column)
        codes = np.full(len(column), -1)
        distinct, codes[present] = np.unique(column[present], return_inverse=True)
        if name in self.words:
            return [self.words[name][int(index)] for index in distinct], codes
        if name in self.integers:
            return [int(value) for value in distinct], codes
        return distinct.tolist(), codes

    def numbers(self, name: str, remedy: str = "correct it or leave it empty") -> np.ndarray:
        """[rows], float64. A word is refused by its place."""
        if name not in self.words:
            return self.column(name).astype(np.float64)
        labels, codes = self.labels(name)
        numbers = [label_number(label) for label in labels]
        strays = [i for i, number in enumerate(numbers) if number is None or np.isinf(number)]
        if strays:
            row = int(np.isin(codes, strays).argmax())
            word = str(labels[codes[row]])[:60]
            raise DataError(f"{self.where(row, name)}: {word!r} is not a number; {remedy}")
        return np.array([*numbers, np.nan], np.float64)[codes]

    def refuse_infinity(self) -> None:
        """Raise for the first infinite value."""
        if self.values.dtype.kind == "f" and (infinite := np.isinf(self.values)).any():
            row, column = divmod(int(infinite.argmax()), self.values.shape[1])
            raise DataError(
                f"{self.where(row, self.names[column])}: infinity cannot be learnt from; "
                "correct it or leave it empty"
            )


def column_title(name: str) -> str:
    """A column's name as it reads in a message."""
    return name if name.removeprefix("column ").isdecimal() and " " in name else f"column {name!r}"


def numbered(count: int) -> tuple[str, ...]:
    """Names for columns that have none."""
    return tuple(f"column {number}" for number in range(1, count + 1))


def header_names(header: Sequence[object], origin: str) -> tuple[str, ...]:
    """Names from a header, which must differ to be matched later."""
    blanks = numbered(len(header))
    names = tuple(str(value).strip() or blank for value, blank in zip(header, blanks, strict=True))
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(
                f"{origin or 'the data'} has {count} columns named {name!r}; give each its own name"
            )
    return names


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
    if is_frame(x):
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
    if is_frame(y):
        return frame_table(y, verbatim=range(len(y.columns)))
    is_series = hasattr(y, "isna")
    array = _series_array(y) if is_series else as_array(y)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise DataError(f"y has the shape {array.shape}; give [rows] or [rows, targets]")
    array = array[:, None] if array.ndim == 1 else array
    names = tuple(f"y{n + 1}" for n in range(array.shape[1])) if array.shape[1] > 1 else ("y",)
    if array.dtype.kind in "iuf":
        return Table(array, names, integers=frozenset(() if array.dtype.kind == "f" else names))
    return columns_table(list(array.T), names, verbatim=range(len(names)))


def as_images(array: np.ndarray) -> np.ndarray:
    """A view as [rows, channels, height, width], from that, channels last, or no channels."""
    if array.dtype == object or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise DataError("some pixels are not finite numbers; correct or remove those images")
    if array.ndim == 3:
        return array[:, None]
    channels_last = array.shape[3] in CHANNEL_COUNTS and array.shape[1] not in CHANNEL_COUNTS
    return array.transpose(0, 3, 1, 2) if channels_last else array


def is_frame(data: object) -> bool:
    """Whether this is a data frame, without importing pandas to ask."""
    return hasattr(data, "columns")


def frame_table(frame: Any, verbatim: Collection[int] = ()) -> Table:
    """A data frame, as in `columns_table`. Column labels that are all numbers are not names."""
    named = any(isinstance(name, str) for name in frame.columns)
    names = header_names(list(frame.columns), "") if named else numbered(len(frame.columns))
    series = [frame[name] for name in frame.columns]
    declared = [n for n, s in zip(names, series, strict=True) if str(s.dtype) == "category"]
    table = columns_table([_series_array(one) for one in series], names, verbatim)
    return replace(table, named=named, declared=frozenset(declared))


def _series_array(series: Any) -> np.ndarray:
    array = as_array(series)
    if array.dtype == object and hasattr(series, "isna"):
        return np.where(np.asarray(series.isna()), np.array(None), array)
    return array


def columns_table(
    columns: Sequence[np.ndarray], names: Sequence[str], verbatim: Collection[int] = ()
) -> Table:
    """Columns of any type.

    Text that spells a number or a gap is read as one, except in the columns at `verbatim`.
    """
    values = np.empty((len(columns[0]) if columns else 0, len(columns)), order="F")
    words: dict[str, tuple[Label, ...]] = {}
    integer_columns = set()
    for index, (name, column) in enumerate(zip(names, columns, strict=True)):
        if column.dtype.kind in "iuf":
            values[:, index], labels, is_integer = column, None, column.dtype.kind != "f"
        else:
            values[:, index], labels, is_integer = _parse_column(column, index not in verbatim)
        if labels is not None:
            words[name] = labels
        elif is_integer:
            integer_columns.add(name)
    return Table(values, tuple(names), words=words, integers=frozenset(integer_columns))


def _parse_column(
    column: np.ndarray, parse: bool
) -> tuple[np.ndarray, tuple[Label, ...] | None, bool]:
    """A column's numbers or label indices, its labels if any, and whether it held integers."""
    seen: dict[object, int] = {}
    try:
        codes = np.array([seen.setdefault(value, len(seen)) for value in column.tolist()], np.intp)
    except TypeError as error:
        raise DataError(f"a value must be a string or a number ({error})") from error
    labels = [_label(value, parse) for value in seen]
    types = {type(label) for label in labels if label is not None}
    if types <= {int, float}:
        return np.array(labels, np.float64)[codes], None, types == {int}
    if parse and str in types:
        labels = [None if label is None else label_text(label) for label in labels]
    distinct = {label: None for label in labels if label is not None}
    place: dict[Label | None, int] = {label: index for index, label in enumerate(distinct)}
    return np.array([place.get(one) for one in labels], np.float64)[codes], tuple(distinct), False


def _label(value: object, parse: bool) -> Label | None:
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return None if math.isnan(value) else float(value)
    if not parse:
        return str(value)
    number = to_number(str(value))
    return str(value).strip() if number is None else _label(number, parse)
