"""How a text table is written: its separator, decimal mark, title and header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from accel.data.cells import MISSING, fold, to_number
from accel.errors import DataError

Row = tuple[int, list[str]]  # The line on which it starts, and its cells.

_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def split_lines(lines: Iterable[str], separator: str, name: str) -> Iterator[Row]:
    """Rows of cells. A space stands for any run of spaces and tabs."""
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            # An open quotation mark would swallow the rows after it into one cell.
            if reader.line_num > start and any(_holds_rows(cell, separator) for cell in cells):
                raise csv.Error("a quotation mark is not closed")
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{name}, line {start}: {error}; check the quotation marks") from error


def _holds_rows(cell: str, separator: str) -> bool:
    counts = [line.count(separator) for line in cell.splitlines()[1:]]
    whole_lines = counts if cell.endswith("\n") else counts[:-1]
    return bool(whole_lines) and min(whole_lines) == max(whole_lines) > 0


def guess_separator(head: Sequence[str], name: str) -> str:
    """The separator that gives most rows the same width. A comma may be a decimal mark."""
    lines = [line for line in head if line.strip() and not line.startswith("#")]
    if lines[1:] and "," not in lines[0] and _one_column_of_decimal_commas(lines[1:]):
        raise DataError(
            f"{name}: {lines[1].strip()!r} may be one number or two; "
            "give --separator ';' for one, or --separator , for two"
        )
    agreement = {}
    for separator in "\t;|, ":
        try:
            rows = [cells for _, cells in split_lines(lines, separator, name)]
        except DataError:
            continue
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        if widths and (share := widths.most_common(1)[0][1] / len(rows)) >= 0.5:
            numeric = sum(to_number(cell, mark) is not None for cell in rows[-1] for mark in ".,")
            agreement[separator] = (share, numeric) if separator in ", " else (share + 0.25, 0)
    if "," in agreement and " " in agreement and not _spaced_decimal_commas(lines[-1]):
        del agreement[" "]
    return max(agreement, key=agreement.__getitem__, default=",")


def _one_column_of_decimal_commas(lines: Sequence[str]) -> bool:
    numbers = all(re.fullmatch(r"-?\d+(,\d+)?\s*", line) for line in lines)
    return numbers and any("," in line for line in lines)


def _spaced_decimal_commas(line: str) -> bool:
    return sum(bool(re.fullmatch(r"-?\d+,\d+", cell)) for cell in line.split()) > 1


def guess_decimal(rows: Sequence[Row], separator: str, name: str) -> str:
    """The decimal mark that the cells settle. If only such as 1,234 occur, the user must say."""
    votes: Counter[str] = Counter()
    doubt = None
    for line, cells in rows:
        for cell in map(str.strip, cells):
            if _EITHER_MARK.fullmatch(cell):
                doubt = doubt or ((line, cell) if "," in cell or separator == ";" else None)
            elif "." in cell or "," in cell:
                votes.update(m for m in ".," if m in cell and to_number(cell, m) is not None)
    if doubt and not votes:
        raise DataError(
            f"{name}, line {doubt[0]}: {doubt[1]!r} may be a fraction or thousands; "
            "give --decimal . or --decimal ,"
        )
    return "," if votes[","] > votes["."] else "."


def title_rows(rows: Sequence[Row], decimal: str) -> int:
    """How many of the first rows are a title or remarks: text, and much narrower than the table."""
    filled = [[cell for cell in cells if cell.strip()] for _, cells in rows]
    width = Counter(map(len, reversed(filled))).most_common(1)[0][0]
    gaps = [i for i in range(1, min(len(rows), 12)) if rows[i][0] > rows[i - 1][0] + 1]
    for index, cells in enumerate(filled[:-1]):
        own = rows[index][1]
        set_apart = len(own) < width or any(gap > index for gap in gaps)
        narrow = len(cells) < width and (len(cells) == 1 or (len(cells) == 2 and set_apart))
        remark = own[0].startswith("#") and len(own) != len(rows[-1][1])
        text = own[0].strip() and to_number(own[0], decimal) is None
        recurs = any(later[0] == own[0] for _, later in rows[index + 1 :])
        if not (remark or (narrow and text and not recurs)):
            return index
    return len(rows) - 1


def has_header(rows: Sequence[Row], decimal: str, names: Collection[str], name: str) -> bool:
    """Whether the first row names the columns. `names` are those that the user mentioned."""
    line, first = rows[0]
    if any(fold(cell) in names and to_number(cell) is None for cell in first):
        return True
    votes = [
        _vote(cell, [cells[i] for _, cells in rows[1:] if i < len(cells)], decimal)
        for i, cell in enumerate(first)
    ]
    # pandas names unnamed columns 0, 1, 2, ...
    if first[:3] == ["0", "1", "2"] and all("." in cell for cell in rows[-1][1][:3]):
        votes[0] = "name"
    if "value" in votes and "name" not in votes:
        return False
    if "value" not in votes and ("name" in votes or "new word" in votes or len(rows) == 1):
        return True
    column = votes.index("name") if "name" in votes else 0
    raise DataError(
        f"{name}, line {line}, column {column + 1}: cannot tell whether {first[column][:40]!r} is "
        "a name or a value; correct it, or give --header or --no-header"
    )


def _vote(cell: str, below: list[str], decimal: str) -> str:
    """What a cell of the first row looks like, beside the rest of its column."""
    below = [text for text in map(fold, below) if text not in MISSING]
    if fold(cell) in MISSING:
        return ""
    if to_number(cell, decimal) is not None or fold(cell) in below:
        return "value"
    if 2 * sum(to_number(text, decimal) is not None for text in below) > len(below):
        return "name"
    return "new word" if len(set(below)) < len(below) else ""
