"""Text tables such as CSV, whose separator, decimal mark, title and header are worked out."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress, islice

import numpy as np

from accel.data.options import ReadOptions, as_columns
from accel.data.table import Table, columns_table, header_names, numbered
from accel.data.values import MISSING, canonical, counted, to_number
from accel.errors import DataError, setting

HEAD_ROWS = 200
MAX_FIELDS = 1 << 30
_CHUNK_FIELDS = 1 << 18
_TOTALS = ("total", "totals", "grand total", "sum")
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

Row = tuple[int, list[str]]
"""The line on which a row starts, and its fields."""

HeaderRule = Callable[[list[str], str], bool | None]
"""From a first row and the decimal mark, whether that row is a header; None if it cannot tell."""


def read_text(
    lines: Iterator[str], name: str, options: ReadOptions, rule: HeaderRule | None
) -> tuple[Table, list[str]]:
    """A table from lines of separated or aligned text, with notes on what was skipped."""
    head = list(islice(lines, HEAD_ROWS))
    if any("\0" in line for line in head[:2]):
        raise DataError(
            f"{name} is not a text table; save it as CSV in UTF-8, or give {setting('encoding')}"
        )
    separator = options.delimiter
    if head and (stated := re.fullmatch(r'"?sep=([^"\n])"?\s*', head[0])):
        separator, head[0] = separator or stated[1], "\n"
    separator = separator or _guess_separator(head, name)
    rows = _split_lines(chain(head, lines), separator, name)
    return read_rows(rows, name, separator, options, rule)


def read_rows(
    rows: Iterable[Row], name: str, separator: str, options: ReadOptions, rule: HeaderRule | None
) -> tuple[Table, list[str]]:
    """A table from rows of text fields, with notes on what was skipped."""
    notes: list[str] = []
    rows = _filled(rows, notes)
    head = list(islice(rows, HEAD_ROWS))
    if not head:
        raise DataError(f"{name} is empty; give a file with rows of data")
    decimal = options.decimal or _guess_decimal(head, separator, name)
    if skipped := _title_rows(head, decimal):
        notes.append(f"skipped {counted(skipped, 'line')} above the table: {head[0][1][0][:40]!r}")
        head = head[skipped:]
    first = head[0][1]
    named = _has_header(head, decimal, name, options, rule)
    if named and len(head) == 1:
        raise DataError(
            f"{name} has a header and no rows; give {setting('header', False)} if that line is data"
        )
    columns, lines = _read_columns(
        chain(head[1:] if named else head, rows), len(first), decimal, name
    )
    names = header_names(first, name) if named else numbered(len(first))
    table = replace(columns_table(columns, names), named=named, origin=name, lines=lines)
    _refuse_total_row(table)
    return _tidy(table, first if named else None), notes


def _split_lines(lines: Iterable[str], separator: str, name: str) -> Iterator[Row]:
    """Rows of fields. A space stands for any run of spaces and tabs."""
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for fields in reader:
            # An open quotation mark would swallow the rows after it into one field.
            if reader.line_num > start and any(_holds_rows(field, separator) for field in fields):
                raise csv.Error("a quotation mark is not closed")
            yield start, fields
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{name}, line {start}: {error}; check the quotation marks") from error


def _holds_rows(field: str, separator: str) -> bool:
    counts = [line.count(separator) for line in field.splitlines()[1:]]
    whole_lines = counts if field.endswith("\n") else counts[:-1]
    return bool(whole_lines) and min(whole_lines) == max(whole_lines) > 0


def _guess_separator(head: Sequence[str], name: str) -> str:
    """The separator that gives most rows the same width. A comma may be a decimal mark."""
    lines = [line for line in head if line.strip() and not line.startswith("#")]
    if lines[1:] and "," not in lines[0] and _one_column_of_decimal_commas(lines[1:]):
        raise DataError(
            f"{name}: {lines[1].strip()!r} may be one number or two; "
            f"give {setting('separator', ';')} for one, or {setting('separator', ',')} for two"
        )
    agreement = {}
    for separator in "\t;|, ":
        try:
            rows = [fields for _, fields in _split_lines(lines, separator, name)]
        except DataError:
            continue
        widths = Counter(len(fields) for fields in rows if len(fields) > 1)
        if widths and (share := widths.most_common(1)[0][1] / len(rows)) >= 0.5:
            numeric = sum(to_number(field, mark) is not None for field in rows[-1] for mark in ".,")
            agreement[separator] = (share, numeric) if separator in ", " else (share + 0.25, 0)
    if "," in agreement and " " in agreement and not _spaced_decimal_commas(lines[-1]):
        del agreement[" "]
    return max(agreement, key=agreement.__getitem__, default=",")


def _one_column_of_decimal_commas(lines: Sequence[str]) -> bool:
    numbers = all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in lines)
    return numbers and any("," in line for line in lines)


def _spaced_decimal_commas(line: str) -> bool:
    return sum(bool(re.fullmatch(r"-?\d+,\d+", field)) for field in line.split()) > 1


def _guess_decimal(rows: Sequence[Row], separator: str, name: str) -> str:
    """The decimal mark that the fields settle. If only such as 1,234 occur, the user must say."""
    votes: Counter[str] = Counter()
    doubt = None
    for line, fields in rows:
        for field in map(str.strip, fields):
            if _EITHER_MARK.fullmatch(field):
                doubt = doubt or ((line, field) if "," in field or separator == ";" else None)
            elif "." in field or "," in field:
                votes.update(m for m in ".," if m in field and to_number(field, m) is not None)
    if doubt and not votes:
        raise DataError(
            f"{name}, line {doubt[0]}: {doubt[1]!r} may be a fraction or thousands; "
            f"give {setting('decimal', '.')} or {setting('decimal', ',')}"
        )
    return "," if votes[","] > votes["."] else "."


def _title_rows(rows: Sequence[Row], decimal: str) -> int:
    """How many of the first rows are a title or remarks: text, and much narrower than the table."""
    filled = [[field for field in fields if field.strip()] for _, fields in rows]
    width = Counter(map(len, reversed(filled))).most_common(1)[0][0]
    gaps = [i for i in range(1, min(len(rows), 12)) if rows[i][0] > rows[i - 1][0] + 1]
    for index, fields in enumerate(filled[:-1]):
        row = rows[index][1]
        set_apart = len(row) < width or any(gap > index for gap in gaps)
        narrow = len(fields) < width and (len(fields) == 1 or (len(fields) == 2 and set_apart))
        remark = row[0].startswith("#") and len(row) != len(rows[-1][1])
        text = row[0].strip() and to_number(row[0], decimal) is None
        recurs = any(later[0] == row[0] for _, later in rows[index + 1 :])
        if not (remark or (narrow and text and not recurs)):
            return index
    return len(rows) - 1


def _has_header(
    head: Sequence[Row], decimal: str, name: str, options: ReadOptions, rule: HeaderRule | None
) -> bool:
    if options.header is not None:
        return options.header
    if rule and (known := rule(head[0][1], decimal)) is not None:
        return known
    settings = (options.target, options.ignore, options.categorical, options.weight)
    mentioned = {canonical(str(one)) for columns in settings for one in as_columns(columns)}
    return _guess_header(head, decimal, mentioned, name)


def _guess_header(rows: Sequence[Row], decimal: str, names: Collection[str], name: str) -> bool:
    """Whether the first row names the columns. `names` are those that the user mentioned."""
    line, first = rows[0]
    if any(canonical(field) in names and to_number(field) is None for field in first):
        return True
    votes = [
        _vote(field, [fields[i] for _, fields in rows[1:] if i < len(fields)], decimal)
        for i, field in enumerate(first)
    ]
    # pandas names unnamed columns 0, 1, 2, ...
    if first[:3] == ["0", "1", "2"] and all("." in field for field in rows[-1][1][:3]):
        votes[0] = "name"
    if "value" in votes and "name" not in votes:
        return False
    if "value" not in votes and ("name" in votes or "new word" in votes or len(rows) == 1):
        return True
    column = votes.index("name") if "name" in votes else 0
    raise DataError(
        f"{name}, line {line}, column {column + 1}: cannot tell whether {first[column][:40]!r} is "
        "a name or a value; correct it, "
        f"or give {setting('header', True)} or {setting('header', False)}"
    )


def _vote(field: str, below: list[str], decimal: str) -> str:
    """What a field of the first row looks like, beside the rest of its column."""
    below = [text for text in map(canonical, below) if text not in MISSING]
    if canonical(field) in MISSING:
        return ""
    if to_number(field, decimal) is not None or canonical(field) in below:
        return "value"
    if 2 * sum(to_number(text, decimal) is not None for text in below) > len(below):
        return "name"
    return "new word" if len(set(below)) < len(below) else ""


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
    step = max(64, _CHUNK_FIELDS // width)
    while chunk := list(islice(rows, step)):
        lines.append(np.array([line for line, _ in chunk]))
        if len(lines) * step * width > MAX_FIELDS:
            raise DataError(f"{name} passes the limit of {MAX_FIELDS:,} fields; use fewer rows")
        fields = [row[1] if len(row[1]) == width else _trim(row, width, name) for row in chunk]
        for part, column in zip(parts, zip(*fields, strict=True), strict=True):
            part.append(_parse(column, decimal))
    return [np.concatenate(parts.pop(0)) for _ in range(width)], np.concatenate(lines)


def _trim(row: Row, width: int, name: str) -> list[str]:
    line, fields = row
    if len(fields) > width and not "".join(fields[width:]).strip():
        return fields[:width]
    raise DataError(
        f"{name}, line {line}: {counted(len(fields), 'field')}, where the first row has {width}; "
        f"correct the line, or give {setting('separator')}"
    )


def _parse(fields: Sequence[str], decimal: str) -> np.ndarray:
    """float64 if every field is a number or missing, else objects."""
    if decimal == "." and "_" not in "".join(fields):
        with suppress(ValueError):
            return np.array(fields, np.float64)
    numbers = {field: to_number(field, decimal) for field in set(fields)}
    if None not in numbers.values():
        return np.array([numbers[field] for field in fields], np.float64)
    parsed = {field: field if number is None else number for field, number in numbers.items()}
    return np.array([parsed[field] for field in fields], object)


def _refuse_total_row(table: Table) -> None:
    name, row = table.names[0], len(table) - 1
    if row and name in table.words and not np.isnan(code := table.column(name)[row]):
        is_total = canonical(str(table.words[name][int(code)])).rstrip(":") in _TOTALS
        if is_total and (table.column(name) == code).sum() == 1:
            raise DataError(f"{table.where(row, name)}: this is a row of totals; remove it")


def _tidy(table: Table, header: list[str] | None) -> Table:
    """Marks the columns of whole numbers, and drops those that trailing separators made."""
    values = table.values
    is_integer = [not (column % 1 > 0).any() for column in map(np.nan_to_num, values.T)]
    table = replace(table, integers=frozenset(compress(table.names, is_integer)))
    width = len(table.names)
    while (
        header
        and width > 1
        and not header[width - 1].strip()
        and np.isnan(values[:, width - 1]).all()
    ):
        width -= 1
    return table.select(table.names[:width])
