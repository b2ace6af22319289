"""Single values: which are missing, which are numbers, and when two labels are the same."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

Label = bool | int | float | str

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null"})
TRUTHS = dict.fromkeys(("true", "yes", "t", "y", "on", "1"), True)
TRUTHS |= dict.fromkeys(("false", "no", "f", "n", "off", "0"), False)

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}((,\d\d)*,\d{3}|([, '\u2019]\d{3})+)(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '\u2019]\d{3})+(,\d*)?"),
}
_CURRENCY = (
    r"[a-z]{0,3}[$¢£¤¥₠-₿฿]|(?:usd|eur|gbp|jpy|chf|cad|aud|nzd|cny|inr|brl|sek|nok|dkk|pln|zar) "
    r"|rs\.? ?|kr\.? |rp ?|%"
)
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>{_CURRENCY})? ?(?P<number>[-+]?[\d.,]*\d(?:[ '\u2019.,]\d+)*)"
    r" ?(?P<after>(?:[^\d\s.,:+\-()#/][^\d\s()]{0,11}[23]?|sq\.? ?(?:ft|m))?)"
)
_CODE = re.compile(r"\d+\.\d*[1-9]\d*|\d+[eE]\d+")
"""Texts such as 1.10 and 4E1, which as labels are not the same as 1.1 and 40."""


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


def split_unit(text: str) -> tuple[str, str] | None:
    """The number's text and the unit of such as `-$5.50`, `($5)`, `3.4%` or `12 kg`."""
    text = canonical(text).replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1].strip()}"
    match = _WITH_UNIT.fullmatch(text)
    if match is None:
        return None
    unit = f"{match['before'] or ''} {match['after']}".strip()
    return match["sign"] + match["number"], re.sub(r"(?<=[a-z]{3})s$", "", unit)  # "2 years"


def is_currency(unit: str) -> bool:
    return unit != "%" and bool(
        re.fullmatch(_CURRENCY, unit) or re.fullmatch(_CURRENCY, f"{unit} ")
    )


def to_quantity(label: Label, decimal: str = ".") -> tuple[float, str] | None:
    """A label's number and its unit, which may be empty. None for a word."""
    if not isinstance(label, str):
        return float(label), ""
    if (number := to_number(label, decimal)) is not None:
        return number, ""
    if (parts := split_unit(label)) and (number := to_number(parts[0], decimal)) is not None:
        return number, parts[1]
    return None


def is_missing(label: Label) -> bool:
    """Whether a label is one of the usual marks of a missing value."""
    return isinstance(label, str) and len(label) < 8 and canonical(label) in MISSING


def truth(label: Label) -> bool | None:
    """What a label such as `Yes`, `FALSE` or 1 says, if it is one of those."""
    return TRUTHS.get(_label_key(label))


def is_boolean(labels: Iterable[Label]) -> bool:
    """Whether some of these say yes, and all the others say no."""
    return {truth(label) for label in labels} == {True, False}


def label_text(label: Label) -> str:
    """A label as text, whole numbers without a point."""
    is_integer = isinstance(label, float) and label.is_integer() and abs(label) < 1e16
    return str(int(label)) if is_integer else str(label)


def _label_key(label: Label) -> str:
    """A key under which `2`, `2.0` and `"02"` meet, as do `Yes` and `yes`."""
    if not isinstance(label, str):
        return canonical(label_text(label))
    if label.isascii() and label.isdecimal():
        return label.lstrip("0") or "0"
    number = to_number(label)
    if number is None or math.isnan(number):
        return canonical(label).removesuffix(".")
    return label_text(number)


def match_labels(labels: Iterable[Label], known: Sequence[Label]) -> list[int]:
    """Each label's index in `known`, or -1. Another spelling counts if it fits only one."""
    exact = {label: index for index, label in enumerate(known)}
    alike = defaultdict(list)
    for index, label in enumerate(known):
        alike[_label_key(label)].append(index)
    near = {key: indices[0] for key, indices in alike.items() if len(indices) == 1}
    if len(known) == 2 and is_boolean(known):
        places = {truth(label): index for index, label in enumerate(known)}
        near |= {word: places[meaning] for word, meaning in TRUTHS.items()}
    are_codes = all(isinstance(label, str) and to_number(label) is not None for label in known)

    def place(label: Label) -> int:
        if label in exact:
            return exact[label]
        if are_codes and isinstance(label, str) and _CODE.fullmatch(label):
            return -1
        return near.get(_label_key(label), -1)

    return [place(label) for label in labels]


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
