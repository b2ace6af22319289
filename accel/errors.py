"""The errors that a user can cause. The commands print them without a traceback."""

import importlib
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


class AccelError(ValueError):
    """A mistake in what was asked. The message names the cause and the remedy."""


class DataError(AccelError):
    """Data that cannot be read, is ambiguous, or does not fit the model."""


class BackendError(AccelError):
    """A device that is missing, broken or too small."""


class DivergedError(AccelError):
    """Training reached a loss or a weight that is not finite."""


def unknown(what: str, name: object, choices: Iterable[str]) -> AccelError:
    """The error for a name that is not among `choices`."""
    return AccelError(f"unknown {what} {name!r}; choose from {', '.join(choices)}")


def choose(what: str, name: object, table: Mapping[str, T]) -> T:
    """`table[name]`, or an error that lists the valid names."""
    if not isinstance(name, str) or name not in table:
        raise unknown(what, name, table)
    return table[name]


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or say which extra of ours brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise AccelError(
            f"{purpose} needs {module.partition('.')[0]}; install accel with the extra [{extra}]"
        ) from error
