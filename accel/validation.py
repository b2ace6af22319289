"""Checks of the numbers that users give as settings."""

import math
import numbers
from collections.abc import Iterable

from accel.errors import AccelError


def check_int(name: str, value: object, least: int = 1) -> int:
    """A setting that must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise AccelError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_float(name: str, value: object, least: float, below: float = math.inf) -> float:
    """A setting that must be a number from `least` up to, and not including, `below`."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not least <= float(value) < below:  # type: ignore[arg-type]
        limit = f"from {least:g} to below {below:g}" if below < math.inf else f"from {least:g} up"
        raise AccelError(f"{name} must be a number {limit}, not {value!r}")
    return float(value)  # type: ignore[arg-type]


def check_sizes(hidden: int | Iterable[int], name: str = "a hidden size") -> tuple[int, ...]:
    """The sizes of hidden layers. One number is one layer."""
    return tuple(check_int(name, n) for n in (hidden if isinstance(hidden, Iterable) else [hidden]))
