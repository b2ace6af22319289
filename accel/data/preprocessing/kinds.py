"""Guessing what a column is: numbers, categories or identifiers; classes or quantities."""

import re

import numpy as np

from accel.data.dataset import Dataset
from accel.data.options import Task
from accel.data.table import Table, column_title
from accel.data.values import canonical, label_number
from accel.errors import DataError, setting

MAX_CATEGORIES = 1000
MAX_GUESSED_CLASSES = 20
_MAX_MIXED_CATEGORIES = 12
_IDENTIFIER_NAME = re.compile(r"(.*[ _.-])?id|index|idx|row|row[ _]?(no|number)|no\.?|#|unnamed: 0")
_NUMBER_WITH_UNIT = re.compile(
    r"[-+(]?[$€£¥]? ?[-+]?\d[\d.,]*( ?[%$€£°]\w?| [^\W\d][^\s\d]{0,5}|[kcm]?[gml]|[-)])?"
)


def refuse_stray_words(table: Table, name: str) -> None:
    """Refuse a column that is numbers but for a slip, or numbers with units."""
    if name not in table.words or name in table.declared:
        return
    labels, codes = table.labels(name)
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    is_word = np.array([label_number(label) is None for label in labels], bool)
    if not is_word.any():
        return
    few = len(labels) <= _MAX_MIXED_CATEGORIES
    recurs = counts[is_word].max() >= max(2, 0.03 * counts.sum())
    stray = 2 * counts[is_word].sum() < counts.sum() and not (few and recurs)
    has_units = not (few and counts.min() > 1) and all(
        _NUMBER_WITH_UNIT.fullmatch(canonical(str(label))) for label in labels
    )
    if stray or has_units:
        settings = f"{setting('categorical')} or {setting('ignore')}"
        table.numbers(name, f"correct it, or name the column in {settings}")


def identifier_words(table: Table, name: str) -> str | None:
    """Why a column of words is of no use as categories, if it is not."""
    if name not in table.words:
        return None
    labels, codes = table.labels(name)
    rows = int((codes >= 0).sum())
    if (len(labels) == rows >= 5) or (len(labels) > 20 and 2 * len(labels) > rows):
        return f"identifiers, {len(labels):,} different values in {rows:,} rows"
    if len(labels) > MAX_CATEGORIES:
        return f"{len(labels):,} different values, too many for categories"
    return None


def identifier_numbers(table: Table, name: str, alone: bool) -> str | None:
    """Why a column of numbers only counts or names the rows, if it does.

    Unless its name says otherwise, a counter that is the only input, or is not the first
    column, may be the x of a curve.
    """
    if name in table.words or name not in table.integers or len(table) < 3:
        return None
    column = table.column(name)
    is_called_so = bool(_IDENTIFIER_NAME.fullmatch(canonical(name)))
    leads = name == table.names[0] and len(table) >= 10 and canonical(name) not in ("x", "t", "x1")
    if not (is_called_so or (leads and not alone)):
        return None
    distinct = np.unique(column)
    if len(distinct) == len(column) == distinct[-1] - distinct[0] + 1:
        return "a row counter"
    return "identifiers" if is_called_so and len(distinct) > 0.9 * len(column) else None


def guess_task(dataset: Dataset, name: str) -> tuple[Task, str]:
    """Whether the target `name` is classes or a quantity, and why."""
    table = dataset.targets
    assert table is not None
    if dataset.task:
        return dataset.task, dataset.task_reason
    if name in table.words or name in table.declared:
        return "classify", "its values are labels"
    column = table.column(name)
    column = column[~np.isnan(column)]
    distinct = np.unique(column)
    if (distinct != np.round(distinct)).any():
        return "regress", "it has fractions"
    max_classes = MAX_CATEGORIES if dataset.images else MAX_GUESSED_CLASSES
    if len(distinct) == 2 or 2 < len(distinct) <= min(max_classes, len(column) / 2):
        return "classify", f"it has only {len(distinct)} different whole numbers"
    return "regress", f"it has {len(distinct):,} different numbers in {len(column):,} rows"


def refuse_too_many(name: str, count: int, remedy: str) -> None:
    """One-hot coding is dense, so its width is limited."""
    if count > MAX_CATEGORIES:
        raise DataError(
            f"{column_title(name)} has {count:,} different values, and the limit is "
            f"{MAX_CATEGORIES:,}; {remedy}"
        )
