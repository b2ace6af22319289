"""Excel workbooks. A sheet's rows are read like those of a text table."""

import io
from typing import Any

from accel.data.options import ReadOptions
from accel.data.readers.streams import open_bytes
from accel.data.readers.text import HeaderRule, read_rows
from accel.data.table import Table
from accel.data.values import canonical, listing
from accel.errors import DataError, require, setting

ENDINGS = (".xlsx", ".xlsm")


def read_excel(
    source: str, options: ReadOptions, rule: HeaderRule | None
) -> tuple[Table, list[str]]:
    """The table in one sheet, with notes on what was skipped."""
    import pandas as pd

    require("openpyxl", "tables", f"reading {source}")
    with open_bytes(source) as stream:
        data = io.BytesIO(stream.read())
    try:
        sheets = pd.read_excel(data, None, header=None, dtype=object, na_filter=False)
    except Exception as error:  # openpyxl has many error types for a damaged file.
        raise DataError(f"cannot read {source} ({error}); save it again, or as CSV") from error
    sheet = _choose_sheet(sheets, source, options.sheet)
    rows = ([_as_text(value) for value in row] for row in sheets[sheet].itertuples(index=False))
    table, notes = read_rows(list(enumerate(rows, 1)), source, options, rule)
    if len(sheets) > 1:
        notes.insert(0, f"read the sheet {sheet!r}")
    return table, notes


def _as_text(value: object) -> str:
    # pandas gives NaN only for an error such as #DIV/0!, which is not a missing value.
    return "#ERROR" if value != value else str(value)


def _choose_sheet(sheets: dict[str, Any], source: str, wanted: str | None) -> str:
    if wanted is None:
        tables = [name for name, frame in sheets.items() if min(frame.shape) > 1]
        tables = tables or [name for name, frame in sheets.items() if frame.size] or list(sheets)
        if len(tables) == 1:
            return tables[0]
        raise DataError(
            f"{source} has the sheets {listing(tables)}; choose one with {setting('sheet')}"
        )
    for number, name in enumerate(sheets, 1):
        if canonical(name) == canonical(wanted) or (wanted == str(number) and wanted not in sheets):
            return name
    raise DataError(
        f"{source} has no sheet {wanted!r}; give {setting('sheet')} one of {listing(sheets)}"
    )
