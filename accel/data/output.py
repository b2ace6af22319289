"""Results as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(stream: TextIO, header: Sequence[object], columns: Sequence[Iterable[Any]]) -> None:
    """Write a header and `columns`, each [rows]. Numbers keep every digit that their type holds."""
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_field, header))
    writer.writerows(zip(*(map(_field, column) for column in columns), strict=True))


def _field(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None or value != value else str(value)
    is_signs = not value.strip("+-/=@ ")  # such as the labels + and -, which make no formula
    runs = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    # The csv module quotes a carriage return only if its line terminator has one.
    text = value.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if runs and not is_signs and not _NUMBER.fullmatch(value) else text
