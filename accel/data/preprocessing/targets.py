"""How one target is fitted, encoded and decoded. Arithmetic is in float64."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from accel.data.dataset import Dataset
from accel.data.options import DataWarning
from accel.data.preprocessing import extremes, kinds, scaling
from accel.data.preprocessing.labels import (
    check_labels,
    check_numbers,
    known_label_indices,
    label_array,
    label_indices,
    nearest_word,
    word_numbers,
    zeros,
)
from accel.data.rows import Truth
from accel.data.table import Quantity, Table, column_title
from accel.data.values import Label, sort_labels, to_number
from accel.errors import DataError, setting

MEAN_POWERS = sorted(np.linspace(0.9, 1.1, 101), key=lambda power: abs(power - 1))
"""On the rows that a net trained on, a larger power would mostly magnify the noise it learnt."""


@dataclass(frozen=True)
class Target:
    """A target, which takes `size` neighbouring outputs.

    class: one-hot over `classes`.
    number: (value - offset) / scale or, with `log`, (ln value - offset) / scale. Predictions are
        kept from `low` to `high`, where those are given. If it has `words`, the value is the index
        into them, and an output is decoded to the nearest word.
    unit: what may be written beside the number; "duration" if it is one, in seconds.
    mean_factor, mean_power: a net that learns logarithms gives geometric means. The arithmetic
        mean is mean_factor * exp(offset + mean_power * scale * output).
    span: the least and the greatest number that it was fitted on.
    """

    name: str
    kind: Literal["class", "number"] = "number"
    classes: tuple[Label, ...] = ()
    offset: float = 0.0
    scale: float = 1.0
    words: tuple[Label, ...] = ()
    log: bool = False
    low: float | None = None
    high: float | None = None
    unit: str = ""
    mean_factor: float = field(default=1.0, metadata={"since_format": 3})
    mean_power: float = field(default=1.0, metadata={"since_format": 3})
    span: tuple[float, ...] = field(default=(), metadata={"since_format": 3})

    def __post_init__(self) -> None:
        check_labels(self.name, self.kind, ("number",), ("class",), self.classes)
        check_labels(self.name, "word", (), ("word",), self.words or ("",))
        check_numbers(self.name, self.scale, self.offset, self.low or 0, self.high or 0)
        check_numbers(self.name, max(self.mean_factor, 0), self.mean_power, *self.span)

    @property
    def size(self) -> int:
        """The outputs that it takes."""
        return len(self.classes) if self.kind == "class" else 1

    @property
    def quantity(self) -> Quantity:
        return Quantity("duration") if self.unit == "duration" else Quantity(unit=self.unit)

    def encode(self, table: Table, out: np.ndarray) -> None:
        """Write this target to `out`, [rows, size] of zeros, with NaN where it is missing."""
        if self.kind == "class":
            self._encode_classes(table, out)
            return
        numbers = word_numbers(table, self.name, self.words)
        if self.log:  # new rows may hold a zero; scores take it from `Rows.truth`
            numbers = np.log(np.maximum(numbers, self.low or math.ulp(0)))
        out[:, 0] = (numbers - self.offset) / self.scale

    def _encode_classes(self, table: Table, out: np.ndarray) -> None:
        """A number that training never saw, such as a rare grade, has no output and is wrong."""
        are_numbers = all(to_number(str(label)) is not None for label in self.classes)
        if are_numbers and len(self.classes) > 2:
            found, unseen = label_indices(table, self.name, self.classes)
            if unseen and not (found >= 0).any():
                raise DataError(f"{unseen}; correct it, or train with such rows")
            if unseen:
                warnings.warn(f"{unseen}; scored as wrong", DataWarning, stacklevel=2)
        else:
            found = known_label_indices(table, self.name, self.classes)
        out[np.flatnonzero(found >= 0), found[found >= 0]] = 1
        out[np.isnan(table.column(self.name))] = np.nan

    def row_classes(self, y: np.ndarray, start: int) -> np.ndarray:
        """[rows]: each one's class, from coded targets [rows, targets] with its own at `start`."""
        return y[:, start : start + self.size].argmax(axis=1)

    def in_units(self, coded: np.ndarray) -> np.ndarray:
        """Numbers from their coded form."""
        numbers = coded.astype(np.float64) * self.scale + self.offset
        return np.exp(np.minimum(numbers, 700)) if self.log else numbers

    def limited(self, coded: np.ndarray) -> np.ndarray:
        """`in_units`, within the limits of a prediction. This is for the ends of an interval."""
        low, high = -math.inf if self.low is None else self.low, self.high or math.inf
        return np.clip(self.in_units(coded), low, high)

    def predicted(self, outputs: np.ndarray) -> np.ndarray:
        """The expected numbers, from a net's outputs."""
        shift = math.log(self.mean_factor) / self.scale
        return self.limited(outputs.astype(np.float64) * self.mean_power + shift)

    def with_means(self, outputs: np.ndarray, true: np.ndarray, weight: np.ndarray) -> "Target":
        """A target of logarithms whose predictions for these rows, [rows] each, add up to `true`.

        The factor is a smearing estimate (Duan, 1983). Noise may grow or fall with the level, so
        the power is that for which true / predicted is also 1 on average.
        """
        logs = np.log(self.limited(outputs)) - self.offset
        true = true * weight / math.exp(self.offset)

        def factors(power: float) -> tuple[float, float]:
            """Those that would match the total, and the mean ratio."""
            means = np.exp(power * logs)
            return true.sum() / (weight @ means), (true / means).sum() / weight.sum()

        with np.errstate(all="ignore"):
            gaps = [abs(np.log(np.divide(*factors(power)))) for power in MEAN_POWERS]
            power = float(MEAN_POWERS[np.argmin(np.nan_to_num(gaps, nan=np.inf).round(4))])
            factor = float(factors(power)[0])
        return replace(self, mean_factor=factor, mean_power=power) if 0 < factor < np.inf else self

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """[rows] from [rows, size]."""
        if self.kind == "class":
            return label_array(self.classes)[outputs.argmax(axis=1)]
        return nearest_word(self.predicted(outputs[:, 0]), self.words)


def learnt_numbers(dataset: Dataset, name: str) -> np.ndarray:
    """A target's numbers, sorted, less those that are missing or far."""
    assert dataset.targets is not None
    numbers = dataset.targets.numbers(name, f"correct it, or give {setting('task', 'classify')}")
    return scaling.sorted_values(extremes.learnt(dataset, name, numbers))


def _number_target(dataset: Dataset, name: str, plain: bool) -> Target:
    assert dataset.targets is not None
    values = learnt_numbers(dataset, name)
    mean, deviation = scaling.moments(values)
    if not plain and len(dataset) > 1 and not deviation:
        raise DataError(
            f"the target, {column_title(name)}, is {values[0]:g} in every row, so there is "
            f"nothing to learn; choose another with {setting('target')}"
        )
    quantity = dataset.targets.quantities.get(name, Quantity())
    unit = "duration" if quantity.kind == "duration" else quantity.unit
    least, most = float(values[0]), float(values[-1])
    target = partial(Target, name, unit=unit, span=(least, most))
    if not plain and scaling.suits_logarithm(values):
        # An exponential runs away quickly, so predictions stay within a decade of what was seen.
        target = partial(target, log=True, low=least / 10, high=most * 10)
        mean, deviation = scaling.moments(np.log(values))
    elif not plain and scaling.piles_up_at_zero(values):
        target = partial(target, low=0.0)
    return target(offset=mean, scale=deviation or 1.0)


def fit_target(dataset: Dataset, name: str, plain: bool = False) -> tuple[Target, str]:
    """A coding for one target, and the reason for its kind. A `plain` one is only standardised."""
    table = dataset.targets
    assert table is not None
    if np.isnan(table.column(name)).all():
        raise DataError(
            f"the target, {column_title(name)}, is empty; choose another with {setting('target')}"
        )
    task, reason = kinds.guess_task(dataset, name)
    if task == "regress":
        return _number_target(dataset, name, plain), reason
    labels, codes = table.labels(name)
    remedy = f"give {setting('task', 'regress')}, or another {setting('target')}"
    if len(labels) > kinds.MAX_CATEGORIES:
        raise DataError(
            f"{column_title(name)} has {len(labels):,} different values, and the limit is "
            f"{kinds.MAX_CATEGORIES:,}; {remedy}"
        )
    if len(labels) == (codes >= 0).sum() > 20 and table.origin and not dataset.task:
        raise DataError(f"the target, {column_title(name)}, differs in every row; {remedy}")
    if len(labels) < 2:
        raise DataError(
            f"the target, {column_title(name)}, has only one class, {labels[0]!r}; "
            f"add rows of another, or choose another {setting('target')}"
        )
    return Target(name, "class", sort_labels(labels)), reason


def with_far_targets(dataset: Dataset, resumed: Sequence[Target] = ()) -> Dataset:
    """Training rows with their far targets marked. A `resumed` run keeps the rule that it had."""
    is_format_2 = any(target.kind == "number" and not target.span for target in resumed)
    return extremes.mark_far_targets(dataset, learns_explained=not is_format_2)


def encode_targets(table: Table, targets: Sequence[Target]) -> np.ndarray:
    """[rows, outputs], float32, NaN where a target is missing."""
    table.refuse_infinity()
    y, start = zeros(len(table), sum(target.size for target in targets)), 0
    for target in targets:
        target.encode(table, y[:, start : start + target.size])
        start += target.size
    return y


def coded_targets(
    dataset: Dataset, table: Table, targets: Sequence[Target]
) -> tuple[np.ndarray, Truth]:
    """`Rows.y` and `Rows.truth`. `table` is the dataset's targets, in their names and types."""
    y = encode_targets(table, targets)
    if all(target.classes for target in targets):
        return y, Truth(None, dataset.weight)
    assert dataset.targets is not None
    own_names = dict(zip(table.names, dataset.targets.names, strict=True))  # if matched by place
    numbers, start = np.full(y.shape, np.nan), 0
    for target in targets:
        if target.kind == "number":
            numbers[:, start] = word_numbers(table, target.name, target.words)
            learnt = extremes.learnt(dataset, own_names[target.name], numbers[:, start])
            y[np.isnan(learnt), start] = np.nan
        start += target.size
    return y, Truth(numbers, dataset.weight)
