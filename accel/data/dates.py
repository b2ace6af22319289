"""A series' dates: parsing them, and finding the regular step between them."""

import re
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from accel.data.table import Table
from accel.data.values import canonical, label_text
from accel.errors import DataError, setting

_DAY = np.timedelta64(1, "D")
_NAMES = ("date", "year", "yr", "time", "timestamp", "datetime", "month", "day", "period")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}\b")
_DATE = re.compile(
    r"\d{4}[./-]\d{1,2}\b|\d{1,2}[./-](\d{1,2}[./-]\d\d|\d{4})|\d{4}[ -]?[qw]\d|q\d[ -]\d{4}"
    r"|\d{8}t\d|(?=.*\d\d).*(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
)
_QUARTER = re.compile(r"(\d{4})[ -]?Q([1-4])|Q([1-4])[ -](\d{4})", re.IGNORECASE)
_ZONE = re.compile(r"(?<=:\d\d)(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$")
# The range of the numbers, and how they spell a date.
_NUMERIC_FORMS: tuple[tuple[float, float, dict[str, str]], ...] = (
    (1000, 2999, {"format": "%Y"}),
    (20_000, 80_000, {"unit": "D", "origin": "1899-12-30"}),
    (100_001, 299_912, {"format": "%Y%m"}),
    (10_000_101, 29_991_231, {"format": "%Y%m%d"}),
    (1e8, 1e10, {"unit": "s"}),
    (1e11, 1e13, {"unit": "ms"}),
)


def holds_dates(table: Table, name: str) -> bool:
    """Whether a column is mostly dates in text, or numbers that its name calls dates."""
    if name not in table.words:
        return canonical(name) in _NAMES and _numeric_form(table, name) is not None
    sample = [canonical(str(label)) for label in table.words[name][:20]]
    return 2 * sum(bool(_DATE.match(text)) for text in sample) > len(sample)


def parse_dates(table: Table, name: str, day_first: bool | None) -> list[np.ndarray]:
    """[rows], datetime64: as the clock showed them, then in UTC if they carry a zone."""
    import pandas as pd

    labels, codes = table.labels(name)
    if (codes < 0).any():
        raise DataError(f"{table.where(int(codes.argmin()), name)}: the date is missing; add it")
    texts = [label_text(labels[code]) for code in codes]
    if name in table.words:
        day_first = _settle_order(table, name, texts, day_first)
        local = [_ZONE.sub(r"\1", text) for text in texts]
        readings = [_from_text(local, day_first)]
        if local != texts:
            readings.append(_from_text(texts, day_first))
    else:
        form = _numeric_form(table, name) or {}
        values = texts if "format" in form else table.column(name)
        readings = [pd.to_datetime(values, errors="coerce", **form).round("ms")]
    if (bad := readings[0].isna()).any():
        row = int(bad.argmax())
        raise DataError(
            f"{table.where(row, name)}: {texts[row][:40]!r} is not a date; write it as 2024-01-31"
        )
    return [reading.to_numpy("datetime64[us]") for reading in readings]


def _numeric_form(table: Table, name: str) -> dict[str, str] | None:
    column = table.column(name)
    column = column[~np.isnan(column)]
    for low, high, form in _NUMERIC_FORMS:
        fits = len(column) and low <= column.min() and column.max() <= high
        if fits and (name in table.integers or "unit" in form):
            return form
    return None


def _settle_order(table: Table, name: str, texts: list[str], day_first: bool | None) -> bool:
    """Whether the day comes first. A parser would swap the two in a row that does not fit."""
    rows = [(row, m) for row, text in enumerate(texts) if (m := _DAY_AND_MONTH.match(text))]
    if not rows:
        return False
    if day_first is None:
        day_first = next((int(m[1]) > 12 for _, m in rows if max(int(m[1]), int(m[2])) > 12), None)
    for row, match in rows:
        if day_first is None and int(match[1]) != int(match[2]):
            raise DataError(
                f"{table.where(row, name)}: {texts[row]!r} may have the day or the month first; "
                f"give {setting('day_first', True)} or {setting('day_first', False)}"
            )
        if int(match[2 if day_first else 1]) > 12:
            raise DataError(
                f"{table.where(row, name)}: {texts[row]!r} is not a date with the "
                f"{'day' if day_first else 'month'} first; write all the dates one way"
            )
    return bool(day_first)


def _from_text(texts: list[str], day_first: bool) -> Any:
    import pandas as pd

    texts = [_first_day(text) for text in texts]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for form in ("ISO8601", "%b-%y", "%b %y", "%G-W%V-%u", None, "mixed"):
            dates = pd.to_datetime(
                texts, format=form, dayfirst=day_first, utc=True, errors="coerce"
            )
            if not dates.isna().any():
                break
    return dates.tz_localize(None)


def _first_day(text: str) -> str:
    """A quarter or an ISO week as the day that starts it; any other text as it is."""
    if quarter := _QUARTER.fullmatch(text):
        year, number = quarter[1] or quarter[4], int(quarter[2] or quarter[3])
        return f"{year}-{3 * number - 2:02}-01"
    return f"{text}-1" if re.fullmatch(r"\d{4}-W\d\d", text) else text


@dataclass(frozen=True)
class Spacing:
    """`step` units from each date to the next."""

    unit: Literal["microseconds", "business days", "months"]
    step: int

    def following(self, dates: np.ndarray, count: int) -> np.ndarray:
        """The `count` dates after the last of `dates`."""
        ahead = self.step * np.arange(1, count + 1)
        if self.unit == "microseconds":
            return dates[-1] + ahead.astype("timedelta64[us]")
        day = dates[-1].astype("datetime64[D]")
        clock = dates[-1] - day
        if self.unit == "business days":
            return np.busday_offset(day, ahead) + clock
        months = day.astype("datetime64[M]") + ahead
        wanted = months.astype("datetime64[D]") + _days_into_month(dates).max()
        ends = (months + 1).astype("datetime64[D]") - _DAY
        at_end = (_days_into_month(dates + _DAY) == 0).all()
        return (ends if at_end else np.minimum(wanted, ends)) + clock


def find_spacing(dates: np.ndarray) -> tuple[Spacing, int | None]:
    """The commonest step of two or more rising dates, and the first row that breaks it."""
    days = dates.astype("datetime64[D]")
    into_month = _days_into_month(dates)
    months = dates.astype("datetime64[M]").astype(np.int64)
    fixed = _commonest("microseconds", dates.astype(np.int64))
    # Days that differ a little are the first or last business day, or the month's end.
    same_day = np.ptp(into_month) == 0 or into_month.max() < 4 or into_month.min() > 24
    if same_day and (np.diff(months) > 0).all():
        return _commonest("months", months)
    if fixed[1] is not None and np.is_busday(days).all() and (np.diff(days) >= _DAY).all():
        business = _commonest("business days", np.busday_count(days[0], days))
        return business if business[0].step == 1 else fixed
    return fixed


def _days_into_month(dates: np.ndarray) -> np.ndarray:
    return (dates.astype("datetime64[D]") - dates.astype("datetime64[M]")).astype(np.int64)


def _commonest(
    unit: Literal["microseconds", "business days", "months"], ticks: np.ndarray
) -> tuple[Spacing, int | None]:
    steps = np.diff(ticks)
    distinct, counts = np.unique(steps, return_counts=True)
    step = int(distinct[counts.argmax()])
    return Spacing(unit, step), int((steps != step).argmax()) + 1 if len(distinct) > 1 else None


def as_text(dates: np.ndarray, like: np.ndarray) -> list[str]:
    """ISO 8601, as short as holds every one of `dates` and `like`."""
    both = np.concatenate([dates, like])
    units = ("Y", "M", "D", "m", "s", "ms", "us")
    unit = next(u for u in units if (both.astype(f"datetime64[{u}]") == both).all())
    return [str(date).replace("T", " ") for date in dates.astype(f"datetime64[{unit}]")]
