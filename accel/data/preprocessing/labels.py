"""What input columns and targets share: their checks, and labels to indices and back."""

import math
from collections.abc import Sequence

import numpy as np

from accel.data.table import Table
from accel.data.values import Label, counted, listing, match_labels
from accel.errors import DataError, setting

MAX_ENCODED_VALUES = 1 << 32


def check_numbers(name: str, scale: float, *others: float) -> None:
    """Refuse a scaling that cannot be applied and undone."""
    if not (scale and all(map(math.isfinite, (scale, *others)))):
        raise DataError(f"{name!r} needs a finite offset and fill, and a finite scale other than 0")


def check_labels(
    name: str, kind: str, plain: tuple[str, ...], listed: tuple[str, ...], labels: tuple[Label, ...]
) -> None:
    """Kinds that are `listed` have labels, and `plain` ones have none."""
    if not isinstance(name, str):
        raise DataError(f"a column's name must be text, not {name!r}")
    if kind not in plain + listed:
        raise DataError(f"{name!r} has the kind {kind!r}; choose from {', '.join(plain + listed)}")
    if bool(labels) != (kind in listed):
        raise DataError(f"{name!r} is a {kind} and so takes {'no' if labels else 'some'} labels")
    if not all(isinstance(label, Label) for label in labels) or len(set(labels)) < len(labels):
        raise DataError(f"the labels of {name!r} must be distinct words or numbers")


def zeros(rows: int, width: int) -> np.ndarray:
    """Room for coded rows."""
    if rows * width > MAX_ENCODED_VALUES:
        raise DataError(
            f"{rows:,} rows of {width:,} encoded values pass the limit of {MAX_ENCODED_VALUES:,}; "
            f"use fewer rows, or {setting('ignore')} the columns with many categories"
        )
    return np.zeros((rows, width), np.float32)


def label_indices(table: Table, name: str, known: Sequence[Label]) -> tuple[np.ndarray, str | None]:
    """Each row's index in `known` (-1 if missing or unseen), and a report of any unseen."""
    labels, codes = table.labels(name)
    found = np.array([*match_labels(labels, known), -1])[codes]
    unseen = np.flatnonzero((found < 0) & (codes >= 0))
    if not len(unseen):
        return found, None
    which = listing(repr(labels[code]) for code in np.unique(codes[unseen]))
    return found, (
        f"{table.where(int(unseen[0]), name)}: training never saw {which} "
        f"({counted(len(unseen), 'row')}), only {listing(known)}"
    )


def known_label_indices(table: Table, name: str, known: Sequence[Label]) -> np.ndarray:
    """As `label_indices`, but an unseen label is refused."""
    found, unseen = label_indices(table, name, known)
    if unseen:
        raise DataError(f"{unseen}; correct it, or train with such rows")
    return found


def word_numbers(table: Table, name: str, words: Sequence[Label]) -> np.ndarray:
    """[rows], float64: the column's numbers or, with `words`, its indices into them."""
    if not words:
        return table.numbers(name)
    found = known_label_indices(table, name, words)
    return np.where(found < 0, np.nan, found)


def nearest_word(numbers: np.ndarray, words: tuple[Label, ...]) -> np.ndarray:
    """The inverse of `word_numbers`."""
    if not words:
        return numbers
    nearest = np.clip(np.floor(np.nan_to_num(numbers) + 0.5), 0, len(words) - 1)
    return label_array(words)[nearest.astype(np.intp)]


def label_array(labels: tuple[Label, ...]) -> np.ndarray:
    """Labels as an array in which each keeps its type."""
    return np.array(labels, dtype=object if len(set(map(type, labels))) > 1 else None)
