"""Single values: which are missing, which are numbers, and when two labels are the same."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

Label = bool | int | float | str

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '\u2019]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '\u2019]\d{3})+(,\d*)?"),
}


def canonical(text: str) -> str:
    """`text` without the differences of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def to_number(text: str, decimal: str = ".") -> float | None:
    """The number that `text` spells, NaN for a mark of a missing value, None for a word."""
    text = canonical(text).replace("\u2212", "-")
    if text in MISSING:
        return math.nan
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^-\d{decimal}]", "", text)
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None


def label_number(label: Label) -> float | None:
    """A label's value as a number, if it has one."""
    return to_number(label) if isinstance(label, str) else float(label)


def label_text(label: Label) -> str:
    """A label as text, whole numbers without a point."""
    is_integer = isinstance(label, float) and label.is_integer() and abs(label) < 1e16
    return str(int(label)) if is_integer else str(label)


def label_key(label: Label) -> str:
    """A key under which `2`, `2.0` and `"2"` meet, as do `Yes` and `yes`."""
    number = None if isinstance(label, bool) else label_number(label)
    if number is None or math.isnan(number):
        return canonical(str(label)).removesuffix(".")
    return label_text(number)


def match_labels(labels: Iterable[Label], known: Sequence[Label]) -> list[int]:
    """Each label's index in `known`, or -1. Another spelling counts if it fits only one."""
    exact = {label: index for index, label in enumerate(known)}
    alike = defaultdict(list)
    for index, label in enumerate(known):
        alike[label_key(label)].append(index)
    near = {key: indices[0] for key, indices in alike.items() if len(indices) == 1}
    return [exact[one] if one in exact else near.get(label_key(one), -1) for one in labels]


def sort_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Sorted, numbers before words."""
    return tuple(sorted(labels, key=lambda label: (isinstance(label, str), label)))


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item)[:40] for item in items]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(count: int, noun: str) -> str:
    """`1 row`, `2 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
