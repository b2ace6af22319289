"""Text tables such as CSV, whose separator, decimal mark, title and header are worked out."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np

from accel.data.options import ReadOptions, as_columns
from accel.data.readers.fields import (
    MISSING_SPELLINGS,
    Block,
    Blocks,
    Columns,
    is_filled,
    read_fields,
    read_labels,
    strings,
)
from accel.data.readers.images import is_image_name
from accel.data.readers.streams import TextSource
from accel.data.table import Change, Table, header_names, numbered
from accel.data.values import (
    MISSING,
    canonical,
    counted,
    is_currency,
    split_unit,
    to_number,
    to_quantity,
)
from accel.errors import DataError, setting

HEAD_ROWS = 200
_HEAD_CHARACTERS = 1 << 18
_HEAD_COLUMNS = 32
"""The guesses look at no more than this, which keeps a very wide file quick."""
_BLOCK_BYTES = 1 << 21
_BLOCK_FIELDS = 1 << 18
_MAX_ARROW_COLUMNS = 1000
"""pyarrow's reader sets up each column anew for each block, which a wider file cannot repay."""
_TOTALS = ("total", "totals", "grand total", "sum")
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_ISO_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d|\d\d?:\d\d")

Row = tuple[int, list[str]]
"""The line on which a row starts, and its fields."""

HeaderRule = Callable[[list[str], str], bool | None]
"""From a first row and the decimal mark, whether that row is a header; None if it cannot tell."""


class _Irregular(Exception):
    """pyarrow's reader cannot take this file. The csv module then reads it, or names the fault."""


@dataclass(frozen=True)
class _Layout:
    """What the first rows show. The data starts at `first_line`."""

    header: list[str] | None
    width: int
    first_line: int
    decimal: str
    notes: list[str]


def head_lines(source: TextSource) -> list[str]:
    """The first lines: HEAD_ROWS of them, or fewer if they are very long."""
    head, size = [], 0
    with source.text() as stream:
        for line in islice(stream, HEAD_ROWS):
            head.append(line)
            if (size := size + len(line)) > _HEAD_CHARACTERS and len(head) >= 8:
                break
    return head


def read_text(
    source: TextSource, head: list[str], options: ReadOptions, rule: HeaderRule | None
) -> tuple[Table, list[str]]:
    """A table from separated or aligned text, with notes on what was skipped."""
    name, separator = source.title, options.delimiter
    if any("\0" in line for line in head[:2]):
        raise DataError(
            f"{name} is not a text table; save it as CSV in UTF-8, or give {setting('encoding')}"
        )
    stated = head and re.fullmatch(r'"?sep=([^"\n])"?\s*', head[0])
    separator = separator or (stated[1] if stated else _guess_separator(head, name))

    def rows() -> Iterator[Row]:
        with source.text() as stream:
            yield from islice(_split_lines(stream, separator, name), bool(stated), None)

    layout = _layout(rows, len(head), name, separator, options, rule)
    expected = 2 * source.size * len(head) // sum(map(len, head))
    is_spaced = separator == " " or any(f'{separator} "' in line for line in head)
    if separator.isascii() and not is_spaced and layout.width <= _MAX_ARROW_COLUMNS:
        with suppress(_Irregular):
            return _table(lambda: _arrow_blocks(source, separator, layout), layout, name, expected)
    return _table(lambda: _row_blocks(rows(), layout, name), layout, name, expected)


def read_rows(
    rows: Sequence[Row], name: str, options: ReadOptions, rule: HeaderRule | None
) -> tuple[Table, list[str]]:
    """A table from rows of text fields, as a spreadsheet has them."""
    layout = _layout(lambda: iter(rows), HEAD_ROWS, name, ",", options, rule)
    return _table(lambda: _row_blocks(rows, layout, name), layout, name, len(rows))


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if "".join(row[1]).strip())


def _layout(
    rows: Callable[[], Iterator[Row]],
    count: int,
    name: str,
    separator: str,
    options: ReadOptions,
    rule: HeaderRule | None,
) -> _Layout:
    whole, notes = list(islice(_filled(rows()), count)), []
    if not whole:
        raise DataError(f"{name} is empty; give a file with rows of data")
    head = [(line, fields[:_HEAD_COLUMNS]) for line, fields in whole]
    decimal = options.decimal or _guess_decimal(head, separator, name)
    if skipped := _title_rows(head, decimal):
        notes.append(f"skipped {counted(skipped, 'line')} above the table: {head[0][1][0][:40]!r}")
    first = whole[skipped][1]
    named = _has_header(first, head[skipped:], decimal, name, options, rule)
    if named and len(head) == skipped + 1:
        raise DataError(
            f"{name} has a header and no rows; give {setting('header', False)} if that line is data"
        )
    return _Layout(first if named else None, len(first), head[skipped + named][0], decimal, notes)


def _parse_lines(
    data: bytes, separator: str, layout: _Layout, encoding: str, floats: Sequence[int]
) -> Columns:
    """A `Block`, from whole lines that each hold one row."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    names = [str(place) for place in range(layout.width)]
    types = dict.fromkeys(names, pa.string()) | {names[place]: pa.float64() for place in floats}
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names, encoding=encoding
            ),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=types, null_values=MISSING_SPELLINGS, decimal_point=layout.decimal
            ),
        )
    except (pa.ArrowInvalid, UnicodeError) as error:
        if floats:
            return _parse_lines(data, separator, layout, encoding, ())
        raise _Irregular from error
    if b'"' in data and len(table) != data.count(b"\n") + (not data.endswith(b"\n")):
        raise _Irregular  # a quoted field holds a line break
    (batch,) = table.combine_chunks().to_batches()
    columns, filled = batch.columns, np.zeros(len(batch), bool)
    for column in columns:
        filled |= is_filled(column)
        if filled.all():
            return Columns(columns, np.arange(len(batch)), len(batch))
    if floats:  # a float that is missing may have been NA, and then its row is not empty
        return _parse_lines(data, separator, layout, encoding, ())
    return Columns(batch.filter(filled).columns, np.flatnonzero(filled), len(batch))


def _arrow_blocks(source: TextSource, separator: str, layout: _Layout) -> Iterator[Block]:
    """The quick way, for a file with one row on each line."""
    encoding = source.encoding.lower().removesuffix("-sig")
    with source.binary() as stream:
        skipped = b"".join(islice(stream, layout.first_line - 1))
        if "\n".encode(encoding) != b"\n" or skipped.count(b"\r") > skipped.count(b"\r\n"):
            raise _Irregular
        while data := stream.read(_BLOCK_BYTES) + stream.readline():
            yield partial(_parse_lines, data, separator, layout, encoding)


def _row_blocks(rows: Iterable[Row], layout: _Layout, name: str) -> Iterator[Block]:
    width, line = layout.width, layout.first_line
    data = (row for row in _filled(rows) if row[0] >= layout.first_line)
    while chunk := list(islice(data, max(8, _BLOCK_FIELDS // width))):
        fields = [row[1] if len(row[1]) == width else _trim(row, width, name) for row in chunk]
        flat, count = strings(list(chain.from_iterable(zip(*fields, strict=True)))), len(chunk)
        lines = np.array([number for number, _ in chunk]) - line
        arrays = [flat.slice(place * count, count) for place in range(width)]
        yield partial(_already_parsed, Columns(arrays, lines, int(lines[-1]) + 1))
        line = chunk[-1][0] + 1


def _already_parsed(columns: Columns, floats: Sequence[int]) -> Columns:
    return columns


def _table(blocks: Blocks, layout: _Layout, name: str, expected: int) -> tuple[Table, list[str]]:
    def reread(places: Sequence[int]) -> list[Change]:
        return [Change(*column) for column in read_labels(blocks, places).values()]

    fields, header = (
        read_fields(blocks, layout.decimal, name, layout.first_line, expected),
        layout.header,
    )
    names = header_names(header, name) if header else numbered(layout.width)
    table = Table(
        fields.values,
        names,
        header is not None,
        {names[place]: labels for place, labels in fields.words.items()},
        frozenset(names[place] for place in fields.integers),
        origin=name,
        lines=fields.lines,
        decimal=layout.decimal,
        reread=reread,
    )
    _refuse_total_row(table)
    notes = list(layout.notes)
    is_one_a_line = not any("\n" in x for labels in fields.words.values() for x in labels[:1000])
    if is_one_a_line and (empty := int(fields.lines[-1] - fields.lines[0]) + 1 - len(table)):
        notes.append(f"skipped {counted(empty, 'empty row')}")
    return _without_trailing(table, header), notes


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
    """The decimal mark that the fields show. If only such as 1,234 occur, the user must say."""
    votes: Counter[str] = Counter()
    doubt = None
    for line, fields in rows:
        for field in fields:
            if "." not in field and "," not in field:
                continue
            field, unit = split_unit(field) or (field.strip(), "")
            if _EITHER_MARK.fullmatch(field) and is_currency(unit) and "," in field:
                continue  # money is not written with three decimals
            if _EITHER_MARK.fullmatch(field):
                doubt = doubt or ((line, field) if "," in field or separator == ";" else None)
            else:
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
    first: list[str],
    head: Sequence[Row],
    decimal: str,
    name: str,
    options: ReadOptions,
    rule: HeaderRule | None,
) -> bool:
    if options.header is not None:
        return options.header
    if rule and (known := rule(first, decimal)) is not None:
        return known
    settings = (options.target, options.ignore, options.categorical, options.weight)
    mentioned = {canonical(str(one)) for columns in settings for one in as_columns(columns)}
    if any(canonical(field) in mentioned and to_number(field) is None for field in first):
        return True
    return _guess_header(head, decimal, name)


def _guess_header(rows: Sequence[Row], decimal: str, name: str) -> bool:
    """Whether the first row names the columns."""
    line, first = rows[0]
    votes = [
        _vote(field, [fields[i] for _, fields in rows[1:] if i < len(fields)], decimal)
        for i, field in enumerate(first)
    ]
    # pandas names unnamed columns 0, 1, 2, ...
    if first[:3] == ["0", "1", "2"] and all("." in field for field in rows[-1][1][:3]):
        votes[0] = "name"
    # A column may be named after one of its labels, as `dead` with "dead" and "alive".
    if votes.count("name") <= votes.count("label"):
        votes = ["value" if vote == "label" else vote for vote in votes]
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
    if to_number(field, decimal) is not None:
        return "value"
    if canonical(field) in below:
        return "label"
    if 2 * sum(map(is_image_name, below)) > len(below):
        return "value" if is_image_name(field.strip()) else "name"
    if 2 * sum(_is_measurement(text, decimal) for text in below) > len(below):
        # A name may look like a quantity, as `3d` does, but not above plain numbers.
        has_plain = any(to_number(text, decimal) is not None for text in below)
        return "value" if _is_measurement(field, decimal) and not has_plain else "name"
    return "new word" if len(set(below)) < len(below) else ""


def _is_measurement(text: str, decimal: str) -> bool:
    return to_quantity(text, decimal) is not None or bool(_ISO_DATE.match(text))


def _trim(row: Row, width: int, name: str) -> list[str]:
    line, fields = row
    if len(fields) > width and not "".join(fields[width:]).strip():
        return fields[:width]
    raise DataError(
        f"{name}, line {line}: {counted(len(fields), 'field')}, where the first row has {width}; "
        f"correct the line, or give {setting('separator')}"
    )


def _refuse_total_row(table: Table) -> None:
    name, row = table.names[0], len(table) - 1
    if row and name in table.words and not np.isnan(code := table.column(name)[row]):
        is_total = canonical(str(table.words[name][int(code)])).rstrip(":") in _TOTALS
        if is_total and (table.column(name) == code).sum() == 1:
            raise DataError(f"{table.where(row, name)}: this is a row of totals; remove it")


def _without_trailing(table: Table, header: list[str] | None) -> Table:
    """Drops the columns that separators at the ends of the lines made."""
    values = table.values
    width = len(table.names)
    while (
        header
        and width > 1
        and not header[width - 1].strip()
        and np.isnan(values[:, width - 1]).all()
    ):
        width -= 1
    return table.select(table.names[:width])
