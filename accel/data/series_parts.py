"""One series' rows, put in order of time with a place for every step."""

from dataclasses import dataclass, field, replace
from datetime import timedelta, timezone

import numpy as np

from accel.data.table import Table
from accel.data.timeline import Spacing, as_text, find_spacing, is_clock_change
from accel.errors import DataError, setting


@dataclass(frozen=True, eq=False)
class Part:
    """One series of a table, with a row for every step.

    values: [steps, columns], float64, NaN where nothing was observed.
    rows, places: the rows of the table that belong to it, and each one's step.
    dates: [steps], datetime64. With a zone, they are in the last row's, whose offset is `zone`.
    """

    label: str
    values: np.ndarray
    rows: np.ndarray
    places: np.ndarray
    dates: np.ndarray | None = None
    spacing: Spacing | None = None
    zone: str = ""

    @classmethod
    def undated(cls, label: str, values: np.ndarray, rows: np.ndarray) -> "Part":
        """Those rows of a table's values, as they come."""
        return cls(label, values[rows].astype(np.float64), rows, np.arange(len(rows)))

    def __len__(self) -> int:
        return len(self.values)

    def between(self, start: int, stop: int) -> "Part":
        """Those steps."""
        start, stop, _ = slice(max(start, 0), max(stop, 0)).indices(len(self))
        kept, spacing = (self.places >= start) & (self.places < stop), self.spacing
        if spacing and self.dates is not None and start < stop:
            last = spacing.last if stop == len(self) else self.dates[stop - 1]
            spacing = replace(spacing, first_step=spacing.first_step + start, last=last)
        return replace(
            self,
            values=self.values[start:stop],
            rows=self.rows[kept],
            places=self.places[kept] - start,
            dates=None if self.dates is None else self.dates[start:stop],
            spacing=spacing,
        )

    def future_times(self, steps: int) -> np.ndarray:
        """The next dates, or else the next row numbers, counted from 1."""
        return self.spacing.following(steps) if self.spacing else len(self) + 1 + np.arange(steps)

    def future(self, steps: int) -> list[str]:
        """The same as text, with dates in ISO 8601."""
        times = self.future_times(steps)
        if self.dates is None or self.spacing is None:
            return [str(number) for number in times]
        return [text + self.zone for text in as_text(times, self.dates[self.places])]


@dataclass
class DateOrder:
    """Makes a table's parts by their dates, and notes what that took.

    name: the column of dates. readings: as `read_dates` gives them.
    labelled: whether a column already tells the series apart.
    """

    table: Table
    name: str
    values: np.ndarray
    readings: list[np.ndarray]
    labelled: bool
    notes: list[str] = field(default_factory=list)

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _dates(self, rows: np.ndarray) -> tuple[np.ndarray, str]:
        """Across a change of the clocks, days are regular on the clock and hours in UTC."""
        local, universal = self.readings[0][rows], self.readings[-1][rows]
        if len(self.readings) == 1 or len(np.unique(local.astype("datetime64[D]"))) == len(rows):
            return local, ""
        offset = (local - universal)[universal.argmax()]
        name = timezone(timedelta(seconds=offset / np.timedelta64(1, "s"))).tzname(None)
        return universal + offset, name.removeprefix("UTC") or "+00:00"

    def _separating_column(self) -> str | None:
        """One that, with the date, tells all the rows apart."""
        times = np.unique(self.readings[-1], return_inverse=True)[1]
        for name in sorted(self.table.names, key=lambda name: name not in self.table.words):
            labels, codes = self.table.labels(name)
            is_few = len(labels) <= 2 * np.bincount(times).max() and 2 * len(labels) < len(times)
            if is_few and len(np.unique(times * (len(labels) + 1) + codes)) == len(times):
                return name
        return None

    def _check_repeats(self, rows: np.ndarray, dates: np.ndarray) -> None:
        """For sorted rows. Copies of a row, and the hour that a clock change repeats, may stay."""
        values, repeats = self.values[rows], np.flatnonzero(dates[1:] == dates[:-1]) + 1
        if not len(repeats):
            return
        alike = np.isclose(values[repeats], values[repeats - 1], 0, 0, equal_nan=True).all(axis=1)
        if alike.all() and 2 * len(repeats) < len(rows) - 1:
            return self._note("rows that repeat the one before them are read once")
        if (
            is_clock_change(dates[repeats])
            and len(np.unique(dates.astype("M8[D]"))) < len(rows) / 4
        ):
            return self._note("the hour that a change of the clocks repeats is averaged")
        place, remedy = repeats[alike.argmin()], "keep one row for each date"
        if not self.labelled and (column := self._separating_column()):
            remedy = f"if the table holds several series, give {setting('series', column)}"
        date = as_text(dates[place : place + 1], dates)[0]
        raise DataError(
            f"{self.table.where(rows[place], self.name)}: {date} repeats an earlier date; {remedy}"
        )

    def part(self, label: str, rows: np.ndarray) -> Part:
        """The series in those rows."""
        dates, zone = self._dates(rows)
        if (dates[1:] < dates[:-1]).any():
            self._note("the rows are not oldest first, and are read in order of date")
            order = np.argsort(dates, kind="stable")
            rows, dates = rows[order], dates[order]
        self._check_repeats(rows, dates)
        distinct, firsts, which = np.unique(dates, return_index=True, return_inverse=True)
        spacing, places = None, np.zeros(1, np.int64)
        if len(distinct) > 1:
            spacing, places = find_spacing(
                distinct, lambda place: self.table.where(rows[firsts[place]], self.name)
            )
        values = np.full((places[-1] + 1, self.values.shape[1]), np.nan)
        values[places] = np.add.reduceat(self.values[rows], firsts) / np.bincount(which)[:, None]
        every_date = np.full(len(values), distinct[0])
        every_date += np.interp(
            range(len(values)), places, (distinct - distinct[0]).astype(float)
        ).astype("m8[us]")
        every_date[places] = distinct
        return Part(label, values, rows, places[which], every_date, spacing, zone)
