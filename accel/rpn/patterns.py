"""The lines that `rpn` reads, and the coding of their columns."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from accel.data import Codec, Column, Rows, Target
from accel.data.values import listing
from accel.errors import DataError

MAX_LINE_CHARACTERS = 1 << 24
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")

Range = tuple[float, float]


def lines_of(
    read_line: Callable[[int], str], split: Callable[[str], list[str]]
) -> Iterator[tuple[int, list[str]]]:
    """The number and the values of each line that has any, as soon as it arrives."""
    number = 0
    try:
        while line := read_line(MAX_LINE_CHARACTERS):
            number += 1
            if len(line) == MAX_LINE_CHARACTERS:
                raise DataError(f"line {number} is over {MAX_LINE_CHARACTERS:,} characters long")
            if values := split(line):
                yield number, values
    except UnicodeError:
        raise DataError(f"the input after line {number} is not UTF-8 text") from None


def need(number: int, values: Sequence[str], inputs: int, targets: int = 0) -> None:
    """Refuse a line that is too short."""
    if len(values) < inputs + targets:
        wanted = f"{inputs + targets}: {inputs} for inputs, then {targets} for targets"
        raise DataError(
            f"line {number} has {len(values)} value(s); expected {wanted if targets else inputs}"
        )


def _number(text: str, line: int, column: int) -> float:
    if not _NUMBER.fullmatch(text) or not abs(value := float(text)) < 1e300:
        raise DataError(
            f"line {line}, column {column}: expected a usable number, not {text[:40]!r}"
        )
    return value


def _read_column(
    texts: Sequence[str], lines: Sequence[int], column: int
) -> tuple[np.ndarray, tuple[str, ...]]:
    """A column's values and, if any is a word, its words in order of first appearance."""
    if all(map(_NUMBER.fullmatch, texts)):
        return np.array([_number(*pair, column) for pair in zip(texts, lines, strict=True)]), ()
    codes = {word: code for code, word in enumerate(dict.fromkeys(texts))}
    return np.array([codes[text] for text in texts], float), tuple(codes)


def _scaling(values: np.ndarray, to: Range) -> tuple[float, float]:
    """The (offset, scale) that lays values over a range. A constant goes to its middle."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return low - (to[0] + to[1]) / 2, 1.0
    scale = (high - low) / (to[1] - to[0])
    return low - to[0] * scale, scale


def _input(name: str, values: np.ndarray, words: tuple[str, ...], to: Range) -> Column:
    offset, scale = (0.0, 1.0) if to[0] == to[1] else _scaling(values, to)
    if not words and to[0] != to[1] and values.min() == values.max():
        return Column(name, "constant", offset=float(values[0]))
    return Column(name, "word" if words else "number", words, offset, scale)


def _target(name: str, values: np.ndarray, words: tuple[str, ...], function: str) -> Target:
    to = (0.0, 1.0) if function in ("sigmoid", "softmax") else (-1.0, 1.0)
    offset, scale = _scaling(values, to)
    if function == "softmax" and values.min() == values.max():
        # A class that every pattern has is coded as 1, and one that none has as 0.
        offset = 0.0 if values[0] == 1 else float(values[0])
    return Target(name, offset=offset, scale=scale, words=words)


def _scaled(column: Column | Target, value: np.ndarray | float) -> np.ndarray | float:
    return value * 0 if column.kind == "constant" else (value - column.offset) / column.scale


def read_patterns(
    lines: Iterable[tuple[int, list[str]]], inputs: int, outputs: int, to: Range, function: str
) -> tuple[Codec, Rows, int | None]:
    """The coding, the coded patterns, and the first line that has values to spare.

    Inputs are scaled `to` a range, and targets to the range of the output `function`.
    """
    numbers, patterns, long_line = [], [], None
    for number, values in lines:
        need(number, values, inputs, outputs)
        long_line = long_line or (number if len(values) > inputs + outputs else None)
        numbers.append(number)
        patterns.append(values[: inputs + outputs])
    if not patterns:
        raise DataError("the input is empty; give a pattern on each line of standard input")
    read = [
        _read_column(texts, numbers, n) for n, texts in enumerate(zip(*patterns, strict=True), 1)
    ]
    columns = tuple(_input(str(n + 1), *read[n], to) for n in range(inputs))
    targets = tuple(_target(str(n + 1), *read[n], function) for n in range(inputs, len(read)))
    codings: list[Column | Target] = [*columns, *targets]
    scaled = np.column_stack(
        [_scaled(c, values) for c, (values, _) in zip(codings, read, strict=True)]
    )
    if not (usable := np.abs(scaled) < 1e38).all():
        row, column = np.argwhere(~usable)[0]
        raise DataError(f"line {numbers[row]}, column {column + 1} is too large; scale it with -n")
    coded = scaled.astype(np.float32)
    return Codec(columns, targets), Rows(coded[:, :inputs], coded[:, inputs:]), long_line


def coded_inputs(codec: Codec, line: int, values: Sequence[str]) -> list[float]:
    """A line's leading values as a trained net takes them."""
    need(line, values, len(codec.columns))
    coded = []
    for place, (column, text) in enumerate(zip(codec.columns, values, strict=False), 1):
        if column.kind == "word" and text not in column.categories:
            known = listing(column.categories)
            raise DataError(
                f"line {line}, column {place}: unknown word {text[:40]!r}; known: {known}"
            )
        value = (
            column.categories.index(text) if column.kind == "word" else _number(text, line, place)
        )
        coded.append(float(_scaled(column, value)))
        if not abs(coded[-1]) < 1e38:
            raise DataError(f"line {line}, column {place}: {text[:40]} is too large for this net")
    return coded


def answer(target: Target, output: float, rounding: bool) -> str:
    """One output in its target's own units or words."""
    value = output * target.scale + target.offset
    if not math.isfinite(value):
        return "nan"
    if target.words:
        code = min(max(round(value), 0), len(target.words) - 1)
        return str(code if rounding else target.words[code])
    return str(round(value)) if rounding else f"{value:.6g}"
