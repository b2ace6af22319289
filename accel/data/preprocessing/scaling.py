"""Statistics of a column of numbers that one wild value, or a long tail, cannot spoil."""

import math
from dataclasses import dataclass

import numpy as np

MIN_ROWS = 20
"""In fewer, any gap may be chance."""
CERTAIN_GAP = 30
"""A value this many times the width of the others away from them is far out in any distribution."""
INPUT_GAP, TARGET_GAP = 3, 5
"""The same, where the others have no long tail."""
MIN_SMOOTH_VALUES = 20


def moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation of sorted values. The deviation is 0 if they are constant."""
    low, high = float(values[0]), float(values[-1])
    middle, half = low / 2 + high / 2, high / 2 - low / 2
    if half <= 2 * np.finfo(np.float64).eps * abs(middle):
        return middle, 0.0
    unit = (values - middle) / half  # within -1 to 1, squares neither overflow nor vanish
    mean = float(np.add.reduce(unit) / len(unit))  # np.std takes thrice as long on a few rows
    deviation = math.sqrt(np.add.reduce(np.square(unit - mean)) / len(unit))
    return middle + half * mean, half * deviation


def sorted_values(column: np.ndarray) -> np.ndarray:
    """Those that are not missing, in float64."""
    values = column.astype(np.float64)
    values.sort()
    return values[: values.searchsorted(np.nan)]


def _quantiles(values: np.ndarray, *shares: float) -> list[float]:
    return [float(values[round(share * (len(values) - 1))]) for share in shares]


def _distinct(values: np.ndarray) -> int:
    return 1 + int(np.count_nonzero(values[1:] != values[:-1]))


def _skewness(values: np.ndarray) -> float:
    mean, deviation = moments(values)
    standard = (values - mean) / (deviation or math.inf)
    return float(np.add.reduce(standard * standard * standard)) / len(values)  # a power is slow


def has_long_tail(values: np.ndarray) -> bool:
    """Whether sorted values are as skewed or as heavy-tailed as a log-normal of sigma 1."""
    if len(values) < MIN_ROWS:
        return False
    low, first, middle, third, high = _quantiles(values, 0.01, 0.25, 0.5, 0.75, 0.99)
    shorter, longer = sorted([middle - low, high - middle])
    is_long = longer > 8 * shorter or high - low > 10 * (third - first)
    return is_long and _distinct(values) >= MIN_SMOOTH_VALUES


def are_codes(values: np.ndarray) -> np.ndarray:
    """Which far values are all nines, as -999 and 999999 are, and so stand for "unknown"."""
    return np.isin(np.round(np.abs(values)), 10.0 ** np.arange(1, 16) - 1)


def _is_compact(values: np.ndarray, gap: float) -> bool:
    """Whether the whole top quarter of sorted values is narrower than a gap would have to be."""
    first, third = values.item(len(values) // 4), values.item(3 * len(values) // 4)
    return bool((values.item(-1) - third) / gap <= 2 * (third - first))


def _top_outliers(values: np.ndarray, gap: float, most: int, is_target: bool) -> int:
    """How many of the sorted values lie above the first wide gap."""
    first, third = len(values) // 4, 3 * len(values) // 4
    upper = values[third:]
    widths = upper[:-1] - values[first] + (values[third] - values[first])
    for place in np.flatnonzero((np.diff(upper) / gap > widths) & (widths > 0)) + third + 1:
        far = values[place:]
        # A code for "unknown" may be common. In a target, only such as -999 are surely that.
        is_code = far[0] == far[-1] and (not is_target or are_codes(far[0]))
        if (len(far) <= most or is_code) and _distinct(far) < _distinct(values[:place]):
            return len(far)
    return 0


def without_outliers(values: np.ndarray, is_target: bool = False) -> np.ndarray:
    """Sorted values, less those that a wide gap sets apart from the rest."""
    if len(values) < MIN_ROWS:
        return values
    least_gap = TARGET_GAP if is_target else INPUT_GAP
    if _is_compact(values, least_gap) and _is_compact(-values[::-1], least_gap):
        return values
    most = max(1, min(len(values) // 100, 10) if is_target else len(values) // 20)
    for gap in (CERTAIN_GAP, least_gap):
        above = _top_outliers(values, gap, most, is_target)
        below = _top_outliers(-values[::-1], gap, most, is_target)
        values = values[below : len(values) - above]
        if has_long_tail(values):
            break
    return values


@dataclass(frozen=True)
class Logarithm:
    """asinh((value - pivot) / knee), which is linear within `knee` of `pivot` and then like ln."""

    pivot: float
    knee: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Logarithm":
        """One that spreads sorted, long-tailed values evenly."""
        low, middle, high = _quantiles(values, 0, 0.5, 1)
        if min(middle - low, high - middle) > (high - low) / 20:  # a tail on each side
            pivot, share = middle, 0.5
        else:
            pivot, share = (low if middle - low < high - middle else high), 0.05
        distances = np.sort(np.abs(values - pivot))
        return cls(pivot, _quantiles(distances[distances > 0], share)[0])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.arcsinh((values - self.pivot) / self.knee)


def suits_logarithm(values: np.ndarray) -> bool:
    """Whether a sorted target is positive, spans decades, and is far more even in its logarithm.

    A few values far above the rest count as that: on a linear scale they would drown the others.
    """
    if len(values) < MIN_ROWS or values[0] <= 0:
        return False
    if values[-1] > 10 * without_outliers(values)[-1]:
        return True
    low, high = _quantiles(values, 0.01, 0.99)
    skew = _skewness(values)
    return high >= 30 * low and skew > 1.2 and abs(_skewness(np.log(values))) < min(1, skew / 2)


def piles_up_at_zero(values: np.ndarray) -> bool:
    """Whether a sorted target is like a count or an amount, which cannot be negative."""
    return (
        len(values) >= MIN_ROWS and 0 <= values[0] < moments(values)[1] and _skewness(values) > 0.5
    )
