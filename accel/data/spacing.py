"""The regular step between a series' dates: a fixed time, business days or calendar months."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

_DAY = np.timedelta64(1, "D")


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
