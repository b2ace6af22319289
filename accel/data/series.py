"""A table read as a series: numeric columns in row order, with or without dates."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from accel.data.dataset import IGNORED, Dataset
from accel.data.dates import Spacing, as_text, find_spacing, holds_dates, parse_dates
from accel.data.options import DEFAULTS, ReadOptions, resolve
from accel.data.preprocessing import column_types, kinds, new_data
from accel.data.preprocessing.codec import Codec
from accel.data.sources import read_file
from accel.data.table import Table, column_title
from accel.data.values import counted, to_number
from accel.errors import DataError, setting
from accel.files import PathLike


@dataclass(frozen=True, eq=False)
class Series:
    """Evenly spaced rows with no value missing.

    targets: the columns to predict, as indices into `names`. They are inputs too.
    dates: [time], datetime64, or None.
    layout, left_out, notes: as in `Dataset`.
    """

    table: Table
    targets: tuple[int, ...]
    dates: np.ndarray | None = None
    spacing: Spacing | None = None
    layout: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def values(self) -> np.ndarray:
        """[time, columns], float64."""
        return self.table.values

    @property
    def names(self) -> tuple[str, ...]:
        """The columns of `values`."""
        return self.table.names

    def future(self, steps: int) -> list[str]:
        """The next dates in ISO 8601, or else the next row numbers, counted from 1."""
        if self.dates is None or self.spacing is None:
            return [str(len(self) + step) for step in range(1, steps + 1)]
        return as_text(self.spacing.following(self.dates, steps), self.dates)

    def require_window(self, window: int, after: int = 1) -> None:
        """Refuse a series without `window` rows and `after` more."""
        if len(self) < window + after:
            end = "" if self.table.lines is None else f" at line {self.table.lines[-1]}"
            raise DataError(
                f"{self.table.origin} ends{end} after {counted(len(self), 'row')}, and a window of "
                f"{window} needs {window + after}; give more rows, "
                f"or train with a smaller {setting('window')}"
            )

    def dataset(self) -> Dataset:
        """A row for each time, unshifted: what `Codec.fit` and `Codec.encode` take."""
        return Dataset(
            self.table,
            self.table.select([self.names[index] for index in self.targets]),
            notes=self.notes,
            layout=self.layout,
            left_out=self.left_out,
            task="regress",
            task_reason="it is a series",
            is_series=True,
        )


def read_series(
    source: PathLike, options: ReadOptions = DEFAULTS, codec: Codec | None = None
) -> Series:
    """With a codec, the columns and targets are those that it was fitted on."""
    rule = partial(new_data.header_rule, codec) if codec else None
    found = read_file(os.fspath(source), options, rule=rule)
    if isinstance(found, Dataset):
        raise DataError(f"{source} is not a table; a series is a table with a row for each time")
    table, notes = found
    if codec:
        table = codec.name_columns(table, with_targets=True)
    ignored = resolve(options.ignore, table.names, "ignore")
    if codec:
        ignored += [name for name, reason in codec.left_out.items() if reason == IGNORED]
    left_out = dict.fromkeys(ignored, IGNORED)
    targets = list(codec.target_names) if codec else resolve(options.target, table.names, "target")
    kept = [*targets, *(codec.input_names if codec else ())]
    dated = [n for n in table.names if n not in ignored + kept and holds_dates(table, n)]
    dated.sort(key=lambda name: name not in table.words)
    left_out |= dict.fromkeys(dated, "dates")
    if not codec:
        others = [name for name in table.names if name not in left_out]
        table = column_types.settle_measures(table, others, notes)
        left_out |= _not_measured(table, [name for name in others if name not in kept])
    names = codec.input_names if codec else tuple(n for n in table.names if n not in left_out)
    if not names or set(targets) - set(names):
        raise DataError(
            f"{table.origin} has no column of numbers to predict; check {setting('ignore')}"
        )
    dates, spacing = _timeline(table, dated[0], options) if dated else (None, None)
    indices = tuple(names.index(name) for name in targets or names[-1:])
    return Series(
        _measurements(table, names), indices, dates, spacing, table.names, left_out, notes
    )


def _not_measured(table: Table, names: list[str]) -> dict[str, str]:
    reasons = {}
    for name in names:
        if np.isnan(table.column(name)).all():
            reasons[name] = "empty"
        elif name in table.words:
            if any(to_number(str(label)) is None for label in table.words[name]):
                reasons[name] = "not numbers"
        elif why := kinds.identifier_numbers(table, name, alone=len(table.names) == 1):
            reasons[name] = why
    return reasons


def _measurements(table: Table, names: tuple[str, ...]) -> Table:
    picked = table.select(names)
    values = np.column_stack([picked.numbers(name, "correct it") for name in names])
    numbers = Table(values, names, table.named, origin=table.origin, lines=table.lines)
    numbers.refuse_infinity()
    remedy = "a series cannot skip a value, so fill it in"
    if (missing := np.isnan(values)).any():
        row, column = divmod(int(missing.argmax()), len(names))
        raise DataError(f"{table.where(row, names[column])}: the value is missing; {remedy}")
    # With one column, an empty line is a missing value.
    if len(table.names) == 1 and table.lines is not None and (np.diff(table.lines) > 1).any():
        line = table.lines[(np.diff(table.lines) > 1).argmax()] + 1
        raise DataError(f"{table.origin}, line {line} is empty; {remedy} or remove the line")
    return numbers


def _timeline(table: Table, name: str, options: ReadOptions) -> tuple[np.ndarray, Spacing | None]:
    """Across a change of the clocks, days are regular on the clock and hours in UTC."""
    readings = parse_dates(table, name, options.day_first)
    if len(table) < 2:
        return readings[0], None
    for dates in readings:
        if (np.diff(dates) > np.timedelta64(0)).all():
            spacing, row = find_spacing(dates)
            if row is None:
                return dates, spacing
    raise _irregular(table, name, readings[-1])


def _irregular(table: Table, name: str, dates: np.ndarray) -> DataError:
    if (backwards := np.diff(dates) <= np.timedelta64(0)).any():
        row = int(backwards.argmax()) + 1
        fault, remedy = "is out of order after", "sort the rows, oldest first"
        if dates[row] == dates[row - 1]:
            fault, remedy = "repeats the date before it,", "keep one row for each date"
    else:
        row = find_spacing(dates)[1] or 1
        fault, remedy = "leaves a gap or an uneven step after", "add the missing rows"
    before, date = as_text(dates[row - 1 : row + 1], dates)
    return DataError(
        f"{table.where(row, name)}: {date} {fault} {before};\n"
        f"{remedy}, or name {column_title(name)} in {setting('ignore')} "
        "to take the rows as they come"
    )
