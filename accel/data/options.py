"""What a user may say about how data is to be read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from accel.data.values import canonical, listing
from accel.errors import DataError, setting

Task = Literal["classify", "regress"]


class DataWarning(UserWarning):
    """Data that was accepted, but is unlike what the model was trained on."""


@dataclass(frozen=True)
class ReadOptions:
    """Columns are given by name or by number, from 1. None leaves a choice to the reader.

    `labelled` is False for models that need no target; `target` then names columns to leave out.
    """

    target: tuple[str | int, ...] = ()
    ignore: tuple[str | int, ...] = ()
    categorical: tuple[str | int, ...] = ()
    task: Task | None = None
    weight: str | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    labelled: bool = True

    def __post_init__(self) -> None:
        if self.task not in (None, "classify", "regress"):
            raise DataError(
                f"unknown {setting('task')} {self.task!r}; choose from classify, regress"
            )
        if self.decimal not in (None, ".", ","):
            raise DataError(f"{setting('decimal')} is '.' or ',', not {self.decimal!r}")
        if self.delimiter and (len(self.delimiter) > 1 or self.delimiter in '"\r\n'):
            raise DataError(
                f"{setting('separator')} is one character, tab or space, not {self.separator!r}"
            )

    @property
    def delimiter(self) -> str | None:
        """The separator as a character."""
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator)


DEFAULTS = ReadOptions()


def resolve(wanted: Iterable[str | int], names: Sequence[str], option: str) -> list[str]:
    """The names of the columns that the setting called `option` asks for."""
    return list(dict.fromkeys(_resolve(str(one), names, option) for one in wanted))


def _resolve(wanted: str, names: Sequence[str], option: str) -> str:
    if wanted in names:
        return wanted
    alike = [name for name in names if canonical(name) == canonical(wanted)]
    if len(alike) == 1:
        return alike[0]
    if wanted.strip().isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise DataError(
        f"{setting(option)}: there is no column {wanted!r}; "
        f"give a number from 1 to {len(names)} or one of {listing(names)}"
    )
