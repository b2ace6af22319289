"""Blocks of text fields into one array: plain numbers as numbers, and all else as labels.

pyarrow does the parsing. The first block is the sample that says which columns are plain. A column
that turns out otherwise in a later block is read again, as text.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, TypeVar

import numpy as np

from accel.data.arrays import EXACT_INTEGERS
from accel.data.values import MISSING
from accel.errors import DataError

MAX_FIELDS = 1 << 30
MAX_CODES = 100
"""Fractions with no more different values than this may be codes, such as 1.1 and 1.10."""

MISSING_SPELLINGS = sorted({f(m) for m in MISSING for f in (str, str.upper)} | {"NaN"})
_SAMPLE_ROWS = 4096
_MAX_THREADS = 8


@dataclass(frozen=True)
class Columns:
    """Some rows, as a pyarrow array for each column. They take up `span` lines of the file.

    lines: [rows], each one's line, counted from 0 at the first of those.
    """

    arrays: Sequence[Any]
    lines: np.ndarray
    span: int


Block = Callable[[Sequence[int]], Columns]
"""Parses some rows. The arrays hold strings, but those at the places given may be float64."""

Blocks = Callable[[], Iterator[Block]]
"""Goes through the rows from their start."""

T = TypeVar("T")


class _Mode(Enum):
    WHOLE = auto()  # integers, each written in the one usual way
    FRACTION = auto()  # numbers of many different values
    TEXT = auto()


@dataclass
class Fields:
    """values: [rows, columns]. For a column in `words`, they index its labels."""

    values: np.ndarray
    lines: np.ndarray
    words: dict[int, tuple[str, ...]]
    integers: list[int]


def _text_bytes(texts: Any) -> tuple[np.ndarray, np.ndarray]:
    """A pyarrow array of strings as its offsets [count + 1] and its bytes."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return starts, np.frombuffer(data or b"", np.uint8)


def _to_numpy(numbers: Any, dtype: type) -> np.ndarray:
    """With NaN for nulls. pyarrow's own conversion would import pandas too."""
    if not len(numbers):
        return np.empty(0, dtype)
    valid, data = numbers.buffers()
    taken = slice(numbers.offset, numbers.offset + len(numbers))
    values: np.ndarray = np.frombuffer(data, dtype, taken.stop)[taken]
    if not numbers.null_count:
        return values
    return np.where(
        np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[taken], values, np.nan
    )


def strings(texts: Sequence[str]) -> Any:
    """A pyarrow array. `pyarrow.array` would import pandas, which takes longer than most files."""
    import pyarrow as pa

    joined, offsets = "".join(texts), np.zeros(len(texts) + 1, np.int32)
    sizes = map(len, texts if joined.isascii() else map(str.encode, texts))
    np.cumsum(np.fromiter(sizes, np.int32, len(texts)), out=offsets[1:])
    return pa.StringArray.from_buffers(
        len(texts), pa.py_buffer(offsets), pa.py_buffer(joined.encode())
    )


def _is_float(column: Any) -> bool:
    return bool(column.type.num_buffers == 2)  # strings also have offsets


def is_filled(column: Any) -> np.ndarray:
    """[rows]: which fields of a block's column hold something."""
    if _is_float(column):
        return ~np.isnan(_to_numpy(column, np.float64))
    return np.diff(_text_bytes(column)[0]) > 0


def _is_irregular(texts: Any, whole: bool) -> bool:
    """Whether some text may be a code: it starts as 007 or, if `whole`, as +7 or 0x7."""
    offsets, data = _text_bytes(texts)
    starts = offsets[:-1][np.diff(offsets) > 1]
    first = data[starts]
    second = data[starts[first == ord("0")] + 1]
    if whole:
        return len(second) > 0 or bool((first == ord("+")).any())
    return bool(((second >= ord("0")) & (second <= ord("9"))).any())


def _cast(texts: Any, whole: bool) -> np.ndarray | None:
    import pyarrow as pa

    try:
        numbers = texts.cast(pa.int64() if whole else pa.float64())
    except pa.ArrowInvalid:
        return None
    values = _to_numpy(numbers, np.int64 if whole else np.float64)
    is_long = max(-np.fmin.reduce(values), np.fmax.reduce(values)) >= EXACT_INTEGERS
    return None if is_long or _is_irregular(texts, whole) else values


def _tidied(texts: Any, decimal: str) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = pc.ascii_trim_whitespace(texts)
    if decimal == ",":  # a point is then no decimal mark, and must not pass for one
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "!"), ",", ".")
    missing = pc.is_in(texts, strings(MISSING_SPELLINGS))
    return pc.if_else(missing, pa.nulls(1, pa.string())[0], texts)


def _parsed(
    columns: Sequence[Any], places: Sequence[int], whole: bool, decimal: str
) -> Iterator[tuple[Sequence[int], np.ndarray]]:
    """Runs of the `places` that hold plain numbers, with their values [run, rows].

    They are parsed all at once, and halving finds the few odd columns among many.
    """
    import pyarrow as pa

    if not places:
        return
    texts = pa.concat_arrays([columns[place] for place in places])
    values = _cast(texts, whole) if whole or decimal == "." else None
    if values is None:
        values = _cast(_tidied(texts, decimal), whole)
    if values is not None:
        yield places, values.reshape(len(places), -1)
    elif len(places) > 1:
        yield from _parsed(columns, places[: len(places) // 2], whole, decimal)
        yield from _parsed(columns, places[len(places) // 2 :], whole, decimal)


def _sample_modes(columns: Sequence[Any], decimal: str) -> list[_Mode]:
    sample, modes = [column[:_SAMPLE_ROWS] for column in columns], [_Mode.TEXT] * len(columns)
    # A cast is slow for each value that fails, so a few rows first rule out the columns of words.
    firsts = _parsed([column[:8] for column in columns], range(len(columns)), False, decimal)
    numbers, wholes = [place for places, _ in firsts for place in places], []
    for places, values in _parsed(sample, numbers, False, decimal):
        distinct = 1 + (np.diff(np.sort(values, axis=1), axis=1) > 0).sum(axis=1)
        is_whole = ~(values % 1 > 0).any(axis=1)
        for place in np.array(places)[(distinct > min(MAX_CODES, values.shape[1] / 4)) & ~is_whole]:
            modes[place] = _Mode.FRACTION
        wholes += np.array(places)[is_whole].tolist()
    for places, _ in _parsed(sample, wholes, True, decimal):
        for place in places:
            modes[place] = _Mode.WHOLE
    return modes


def _in_parallel(work: Callable[[Block], T], blocks: Iterator[Block]) -> Iterator[T]:
    """In order, with only a few blocks in memory. pyarrow works without Python's lock."""
    import pyarrow as pa

    threads, pending = min(pa.cpu_count(), _MAX_THREADS), deque[Future[T]]()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append(pool.submit(work, block))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _label_codes(coded: Any, seen: dict[str, int]) -> np.ndarray:
    """[rows]: indices among the labels `seen`, which grow, for a dictionary array. Empty is NaN."""
    labels = [label.strip() for label in coded.dictionary.to_pylist()]
    places = [seen.setdefault(label, len(seen)) if label else np.nan for label in labels]
    return np.array(places, np.float64)[_to_numpy(coded.indices, np.int32)]


def read_labels(blocks: Blocks, places: Collection[int]) -> dict[int, tuple[np.ndarray, tuple]]:
    """Those columns again, as written: each one's indices [rows], and its labels."""

    def work(block: Block) -> dict[int, Any]:
        columns = block(()).arrays
        return {place: columns[place].dictionary_encode() for place in places}

    seen: dict[int, dict[str, int]] = {place: {} for place in places}
    parts: dict[int, list[np.ndarray]] = {place: [] for place in places}
    for coded in _in_parallel(work, blocks()):
        for place in places:
            parts[place].append(_label_codes(coded[place], seen[place]))
    return {place: (np.concatenate(parts[place]), tuple(seen[place])) for place in places}


@dataclass
class _ParsedBlock:
    """values: [rows, columns], of which those in `labels` and in `failed` are not filled."""

    values: np.ndarray
    lines: np.ndarray
    span: int
    labels: dict[int, Any]
    failed: set[int]


def _parse_block(block: Block, places: dict[_Mode, list[int]], decimal: str) -> _ParsedBlock:
    parsed = block(places[_Mode.FRACTION])
    columns, lines = parsed.arrays, parsed.lines
    values = np.empty((len(columns), len(lines)))
    failed = {*places[_Mode.WHOLE], *places[_Mode.FRACTION]} if len(lines) else set()
    for place in places[_Mode.FRACTION]:
        if place in failed and _is_float(columns[place]):
            values[place] = _to_numpy(columns[place], np.float64)
            failed.remove(place)
    for mode in (_Mode.WHOLE, _Mode.FRACTION):
        pending = [place for place in places[mode] if place in failed]
        for run, numbers in _parsed(columns, pending, mode is _Mode.WHOLE, decimal):
            values[list(run)] = numbers
            failed.difference_update(run)
    labels = {place: columns[place].dictionary_encode() for place in places[_Mode.TEXT]}
    return _ParsedBlock(values.T, lines, parsed.span, labels, failed)


def read_fields(blocks: Blocks, decimal: str, name: str, first_line: int, expected: int) -> Fields:
    """All the rows. Room is made for the `expected` number, and costs nothing until it is used."""
    modes = _sample_modes(next(blocks())(()).arrays, decimal)
    places = {mode: [n for n, m in enumerate(modes) if m is mode] for mode in _Mode}
    seen: dict[int, dict[str, int]] = {place: {} for place in places[_Mode.TEXT]}
    values = np.empty((min(expected, MAX_FIELDS // len(modes)), len(modes)))
    lines, rows, again = [], 0, set[int]()
    for parsed in _in_parallel(partial(_parse_block, places=places, decimal=decimal), blocks()):
        end = rows + len(parsed.lines)
        if end * len(modes) > MAX_FIELDS:
            raise DataError(f"{name} passes the limit of {MAX_FIELDS:,} fields; use fewer rows")
        if end > len(values):
            values.resize((end + end // 4, len(modes)), refcheck=False)
        for place, coded in parsed.labels.items():
            parsed.values[:, place] = _label_codes(coded, seen[place])
        values[rows:end] = parsed.values
        lines.append(first_line + parsed.lines)
        rows, first_line, again = end, first_line + parsed.span, again | parsed.failed
    values = values[:rows]
    words = {place: tuple(labels) for place, labels in seen.items()}
    for place, (codes, labels) in (read_labels(blocks, again) if again else {}).items():
        values[:, place], words[place] = codes, labels
    integers = [place for place in places[_Mode.WHOLE] if place not in again]
    return Fields(values, np.concatenate(lines), words, integers)
