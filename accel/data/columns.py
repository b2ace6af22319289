"""How one input or one target becomes numbers. All arithmetic is in float64."""

import math
from dataclasses import dataclass
from typing import Literal

from accel.data.cells import Label
from accel.errors import DataError


@dataclass(frozen=True)
class Column:
    """An input, which takes `size` neighbouring features.

    number: (value - offset) / scale, with `fill` in place of a missing value.
    word: the same, the value being the index into `categories`. Other words are refused.
    constant: 0, whatever the value. `offset` is the value seen in training.
    category: one-hot over `categories`; all zero when missing or unseen.
    With `indicator`, one more feature follows: 1 where the value is missing, else 0.
    """

    name: str
    kind: Literal["number", "word", "constant", "category"] = "number"
    categories: tuple[Label, ...] = ()
    offset: float = 0.0
    scale: float = 1.0
    fill: float = 0.0
    indicator: bool = False

    def __post_init__(self) -> None:
        _check(self.name, self.kind, ("number", "constant"), ("word", "category"), self.categories)
        check_scaling(self.name, self.offset, self.scale, self.fill)
        if not isinstance(self.indicator, bool):
            raise DataError(f"the indicator of {self.name!r} must be true or false")

    @property
    def size(self) -> int:
        """The features that it takes."""
        return (len(self.categories) if self.kind == "category" else 1) + self.indicator


@dataclass(frozen=True)
class Target:
    """A target, which takes `size` neighbouring outputs.

    class: one-hot over `classes`.
    number: (value - offset) / scale. If it has `words`, the value is the index into them, and an
        output is decoded to the nearest word.
    """

    name: str
    kind: Literal["class", "number"] = "number"
    classes: tuple[Label, ...] = ()
    offset: float = 0.0
    scale: float = 1.0
    words: tuple[Label, ...] = ()

    def __post_init__(self) -> None:
        _check(self.name, self.kind, ("number",), ("class",), self.classes)
        _check_labels(self.name, self.words)
        check_scaling(self.name, self.offset, self.scale)

    @property
    def size(self) -> int:
        """The outputs that it takes."""
        return len(self.classes) if self.kind == "class" else 1


def check_scaling(name: str, offset: float, scale: float, fill: float = 0.0) -> None:
    """Refuse a scaling that cannot be applied and undone."""
    if not (math.isfinite(offset) and math.isfinite(fill) and math.isfinite(scale) and scale):
        raise DataError(f"{name!r} needs a finite offset and fill, and a finite scale other than 0")


def _check(
    name: str, kind: str, plain: tuple[str, ...], listed: tuple[str, ...], labels: tuple[Label, ...]
) -> None:
    if not isinstance(name, str):
        raise DataError(f"a column's name must be text, not {name!r}")
    if kind not in plain + listed:
        raise DataError(f"{name!r} has the kind {kind!r}; choose from {', '.join(plain + listed)}")
    if bool(labels) != (kind in listed):
        raise DataError(f"{name!r} is a {kind} and so takes {'no' if labels else 'some'} labels")
    _check_labels(name, labels)


def _check_labels(name: str, labels: tuple[Label, ...]) -> None:
    if not all(isinstance(label, Label) for label in labels) or len(set(labels)) < len(labels):
        raise DataError(f"the labels of {name!r} must be distinct words or numbers")
