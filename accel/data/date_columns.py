"""One date for each row of a series, from a column of dates or from several columns of parts."""

import calendar
import re
from collections.abc import Collection, Sequence

import numpy as np

from accel.data.dates import holds_dates, look_like_durations, parse_dates, parse_durations
from accel.data.table import Table
from accel.data.values import canonical
from accel.errors import DataError

_CALENDAR_PARTS = {"month": ("month", "mon", "mo"), "quarter": ("quarter", "qtr"), "day": ("day",)}
_CLOCK_PARTS = {"hour": 3600, "hr": 3600, "minute": 60}
_MONTHS = {name.lower(): number for number, name in enumerate(calendar.month_abbr) if name}


def _is_year(table: Table, name: str) -> bool:
    return canonical(name) in ("year", "yr") and name not in table.words


def _is_time_of_day(table: Table, name: str) -> bool:
    if name in table.words:
        is_named = re.search("time|hour|clock|zeit|heure|hora", canonical(name))
        return bool(is_named) and look_like_durations(table.words[name])
    is_duration = name in table.quantities and table.quantities[name].kind == "duration"
    if is_duration or canonical(name) not in _CLOCK_PARTS:
        return is_duration and canonical(name) == "time"
    values, most = table.column(name), 24 if _CLOCK_PARTS[canonical(name)] == 3600 else 59
    return bool(np.isin(values, range(most + 1)).all())


def find_date_columns(table: Table, names: Sequence[str], known: Collection[str] = ()) -> list[str]:
    """Those of `names` that tell a row's time. The first holds dates, or else years.

    A column such as `hr` or `time` may be a measurement, so it is a part of the date only if the
    dates repeat without it, or if it is `known` to be one.
    """
    dated = [name for name in names if holds_dates(table, name)]
    dated.sort(key=lambda name: (_is_year(table, name), name not in table.words))
    if not dated:
        return []
    parts = [name for name in names if name not in dated and _is_time_of_day(table, name)]
    if _is_year(table, dated[0]):
        spellings = {one for several in _CALENDAR_PARTS.values() for one in several}
        parts += [name for name in names if canonical(name) in spellings and name not in dated]
    repeats = len(np.unique(table.column(dated[0]))) < 0.75 * len(table)
    return dated + [name for name in parts if name in known or (repeats and not known)]


def _whole_numbers(table: Table, name: str) -> np.ndarray:
    """A part of a date, such as 3, Mar or Q3."""
    labels, codes = table.labels(name)
    texts = [canonical(str(label)).removesuffix(".0").removeprefix("q") for label in labels]
    numbers = [int(text) if text.isdecimal() else _MONTHS.get(text[:3], np.nan) for text in texts]
    return np.append(numbers, np.nan)[codes]


def _from_parts(table: Table, names: Sequence[str]) -> np.ndarray:
    import pandas as pd

    parts = {"year": table.column(names[0])}
    for part, spellings in _CALENDAR_PARTS.items():
        for name in (name for name in names if canonical(name) in spellings):
            parts[part] = _whole_numbers(table, name)
    first_month = 3 * parts.pop("quarter", 1) - 2
    frame = pd.DataFrame({"month": first_month, "day": 1} | parts)
    return pd.to_datetime(frame, errors="coerce").to_numpy("datetime64[us]")


def _in_one_century(dates: np.ndarray) -> np.ndarray:
    """Two-digit years: the series starts after the longest run of unused years, and in the past."""
    import pandas as pd

    index = pd.DatetimeIndex(dates)
    years = np.unique(index.year % 100)
    first = years[np.diff(years, prepend=years[-1] - 100).argmax()]
    offsets = (index.year.to_numpy() - first) % 100
    start = 2000 + first
    while start + offsets.max() > pd.Timestamp.now().year + 10:
        start -= 100
    shifts, moved = start + offsets - index.year.to_numpy(), dates.copy()
    for shift in np.unique(shifts):
        moved[shifts == shift] = index[shifts == shift] + pd.DateOffset(years=int(shift))
    return moved


def read_dates(table: Table, names: Sequence[str], day_first: bool | None) -> list[np.ndarray]:
    """[rows], datetime64: as the clock showed them, then in UTC if they carry a zone."""
    if _is_year(table, names[0]) and len(names) > 1:
        readings = [_from_parts(table, names)]
    else:
        readings = parse_dates(table, names[0], day_first)
    if names[0] in table.words and not re.search(r"\d{4}", str(table.labels(names[0])[0][0])):
        readings = [_in_one_century(dates) for dates in readings]
    if (readings[0] == readings[0].astype("datetime64[D]")).all():
        for name in (name for name in names[1:] if _is_time_of_day(table, name)):
            if name in table.words:
                seconds = parse_durations(table, name)
            else:
                unit = 1 if name in table.quantities else _CLOCK_PARTS[canonical(name)]
                seconds = table.numbers(name) * unit
            readings = [dates + (1e6 * seconds).astype("timedelta64[us]") for dates in readings]
    if (unread := np.isnat(readings[0])).any():
        where = table.where(int(unread.argmax()), names[0])
        raise DataError(f"{where}: {', '.join(names)} do not make a date; correct them")
    return readings
