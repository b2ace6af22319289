"""Text, Excel and Parquet files as tables, before any column has a role."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress, islice
from typing import Any

import numpy as np

from accel.data import dialect
from accel.data.arrays import columns_table, frame_table
from accel.data.cells import counted, fold, listing, to_number
from accel.data.dialect import Row
from accel.data.options import ReadOptions
from accel.data.streams import open_bytes, suffix
from accel.data.table import Table, header_names, numbered
from accel.errors import DataError, require

HEAD_ROWS = 200
MAX_CELLS = 1 << 30
EXCEL, PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")
_CHUNK_CELLS = 1 << 18
_TOTALS = ("total", "totals", "grand total", "sum")

# Says from a file's first row and decimal mark whether that is a header; None if it cannot tell.
HeaderRule = Callable[[list[str], str], bool | None]
Grid = tuple[Table, list[str]]  # With the reader's notes.


def read_text(
    lines: Iterator[str], name: str, options: ReadOptions, rule: HeaderRule | None
) -> Grid:
    """A table from lines of separated or aligned text."""
    head = list(islice(lines, HEAD_ROWS))
    if any("\0" in line for line in head[:2]):
        raise DataError(f"{name} is not a text table; save it as CSV in UTF-8, or give --encoding")
    separator = options.delimiter
    if head and (stated := re.fullmatch(r'"?sep=([^"\n])"?\s*', head[0])):
        separator, head[0] = separator or stated[1], "\n"
    separator = separator or dialect.guess_separator(head, name)
    rows = dialect.split_lines(chain(head, lines), separator, name)
    return _from_rows(rows, name, separator, options, rule)


def read_binary(source: str, options: ReadOptions, rule: HeaderRule | None) -> Grid:
    """A table from an Excel or Parquet file."""
    import pandas as pd

    excel = suffix(source) in EXCEL
    require("openpyxl" if excel else "pyarrow", "tables", f"reading {source}")
    with open_bytes(source) as stream:
        data = io.BytesIO(stream.read())
    try:
        if excel:
            found = pd.read_excel(data, None, header=None, dtype=object, na_filter=False)
        else:
            found = pd.read_parquet(data)
    except Exception as error:  # Each engine has many error types of its own for a damaged file.
        raise DataError(f"cannot read {source} ({error}); save it again, or as CSV") from error
    if excel:
        sheet = _choose_sheet(found, source, options.sheet)
        cells = found[sheet].itertuples(index=False)
        rows = ((line, [_excel_text(c) for c in row]) for line, row in enumerate(cells, 1))
        table, notes = _from_rows(rows, source, ",", options, rule)
        return table, [f"read the sheet {sheet!r}", *notes] if len(found) > 1 else notes
    if found.empty:
        raise DataError(f"{source} has no rows of data; give a file with some")
    table = frame_table(found.reset_index() if any(found.index.names) else found)
    return replace(table, origin=source), []


def _excel_text(cell: object) -> str:
    # pandas gives NaN only for an error cell, such as #DIV/0!, which is not a missing value.
    return "#ERROR" if cell != cell else str(cell)


def _choose_sheet(sheets: dict[str, Any], source: str, wanted: str | None) -> str:
    if wanted is None:
        tables = [name for name, frame in sheets.items() if min(frame.shape) > 1]
        tables = tables or [name for name, frame in sheets.items() if frame.size] or list(sheets)
        if len(tables) == 1:
            return tables[0]
        raise DataError(f"{source} has the sheets {listing(tables)}; choose one with --sheet")
    for number, name in enumerate(sheets, 1):
        if fold(name) == fold(wanted) or (wanted == str(number) and wanted not in sheets):
            return name
    raise DataError(f"{source} has no sheet {wanted!r}; give --sheet one of {listing(sheets)}")


def _from_rows(
    rows: Iterable[Row], name: str, separator: str, options: ReadOptions, rule: HeaderRule | None
) -> Grid:
    notes: list[str] = []
    rows = _filled(rows, notes)
    head = list(islice(rows, HEAD_ROWS))
    if not head:
        raise DataError(f"{name} is empty; give a file with rows of data")
    decimal = options.decimal or dialect.guess_decimal(head, separator, name)
    if skipped := dialect.title_rows(head, decimal):
        notes.append(f"skipped {counted(skipped, 'line')} above the table: {head[0][1][0][:40]!r}")
        head = head[skipped:]
    first = head[0][1]
    named = _has_header(head, decimal, name, options, rule)
    if named and len(head) == 1:
        raise DataError(f"{name} has a header and no rows; give --no-header if that line is data")
    columns, lines = _read_columns(chain(head[named:], rows), len(first), decimal, name)
    names = header_names(first, name) if named else numbered(len(first))
    table = replace(columns_table(columns, names), named=named, origin=name, lines=lines)
    _refuse_total_row(table)
    return _tidy(table, first if named else None), notes


def _has_header(
    head: Sequence[Row], decimal: str, name: str, options: ReadOptions, rule: HeaderRule | None
) -> bool:
    if options.header is not None:
        return options.header
    if rule and (known := rule(head[0][1], decimal)) is not None:
        return known
    mentioned = (*options.target, *options.ignore, *options.categorical, options.weight or "")
    return dialect.has_header(head, decimal, {fold(str(one)) for one in mentioned}, name)


def _filled(rows: Iterable[Row], notes: list[str]) -> Iterator[Row]:
    """The rows that hold something. Empty ones between them are counted in `notes`."""
    inside, pending = 0, None
    for row in rows:
        if "".join(row[1]).strip():
            inside, pending = inside + (pending or 0), 0
            yield row
        elif pending is not None:
            pending += 1
    if inside:
        notes.append(f"skipped {counted(inside, 'empty row')}")


def _read_columns(
    rows: Iterator[Row], width: int, decimal: str, name: str
) -> tuple[list[np.ndarray], np.ndarray]:
    """Columns and line numbers. Text becomes numbers a chunk at a time, which bounds memory."""
    parts: list[list[np.ndarray]] = [[] for _ in range(width)]
    lines = []
    step = max(64, _CHUNK_CELLS // width)
    while chunk := list(islice(rows, step)):
        lines.append(np.array([line for line, _ in chunk]))
        if len(lines) * step * width > MAX_CELLS:
            raise DataError(f"{name} passes the limit of {MAX_CELLS:,} cells; use fewer rows")
        cells = [row[1] if len(row[1]) == width else _trim(row, width, name) for row in chunk]
        for part, column in zip(parts, zip(*cells, strict=True), strict=True):
            part.append(_parse(column, decimal))
    return [np.concatenate(parts.pop(0)) for _ in range(width)], np.concatenate(lines)


def _trim(row: Row, width: int, name: str) -> list[str]:
    line, cells = row
    if len(cells) > width and not "".join(cells[width:]).strip():
        return cells[:width]
    raise DataError(
        f"{name}, line {line}: {counted(len(cells), 'cell')}, where the first row has {width}; "
        "correct the line, or give --separator"
    )


def _parse(cells: Sequence[str], decimal: str) -> np.ndarray:
    """float64 if every cell is a number or missing, else objects."""
    if decimal == "." and "_" not in "".join(cells):
        with suppress(ValueError):
            return np.array(cells, np.float64)
    numbers = {cell: to_number(cell, decimal) for cell in set(cells)}
    if None not in numbers.values():
        return np.array([numbers[cell] for cell in cells], np.float64)
    parsed = {cell: cell if number is None else number for cell, number in numbers.items()}
    return np.array([parsed[cell] for cell in cells], object)


def _refuse_total_row(table: Table) -> None:
    name, row = table.names[0], len(table) - 1
    if row and name in table.words and not np.isnan(code := table.column(name)[row]):
        is_total = fold(str(table.words[name][int(code)])).rstrip(":") in _TOTALS
        if is_total and (table.column(name) == code).sum() == 1:
            raise DataError(f"{table.where(row, name)}: this is a row of totals; remove it")


def _tidy(table: Table, header: list[str] | None) -> Table:
    """Marks the columns of whole numbers, and drops those that trailing separators made."""
    values = table.values
    whole = [not (column % 1 > 0).any() for column in map(np.nan_to_num, values.T)]
    table = replace(table, whole=frozenset(compress(table.names, whole)))
    width = len(table.names)
    while (
        header
        and width > 1
        and not header[width - 1].strip()
        and np.isnan(values[:, width - 1]).all()
    ):
        width -= 1
    return table.select(table.names[:width])
