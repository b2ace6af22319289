"""A table divided by the values of a column, with each group split and coded as if alone."""

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from accel.data import Codec, Column, Dataset, Rows, Splitter, Target, class_weights
from accel.data.options import DataWarning, as_columns, refuse_given, resolve
from accel.data.preprocessing.columns import expecting_outliers, fit_columns
from accel.data.preprocessing.extremes import extreme_rows
from accel.data.preprocessing.labels import label_indices
from accel.data.preprocessing.roles import decide_types
from accel.data.preprocessing.targets import fit_target, with_far_targets
from accel.data.splits import check_share
from accel.data.table import Table
from accel.data.values import Label, counted, listing, sort_labels
from accel.errors import DataError, setting
from accel.families.problem import (
    Problem,
    Sources,
    read_dataset,
    report_reading,
    weighed,
    with_groups,
)
from accel.progress import tracked

MAX_WARNINGS = 5
FEW_ROWS = 10
CHOOSES_NET = "it chooses the net"
"""Why a group's own codec leaves the column out."""

_log = logging.getLogger("accel")


@contextmanager
def few_warnings(groups: int) -> Iterator[None]:
    """Around work on so many groups, each of which may warn: pass on the first, and a count."""
    if groups <= MAX_WARNINGS:
        yield
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        yield
    for one in caught[:MAX_WARNINGS]:
        warnings.warn(one.message, stacklevel=3)
    if more := len(caught[MAX_WARNINGS:]):
        warnings.warn(f"and {counted(more, 'more such warning')}", DataWarning, stacklevel=3)


def row_groups(table: Table, column: str, labels: Sequence[Label]) -> np.ndarray:
    """[rows]: each one's place among `labels`. An unseen or a missing value is refused."""
    found, unseen = label_indices(table, column, labels)
    if unseen:
        raise DataError(f"{unseen}; each value has its own net, so train with such rows")
    if (missing := found < 0).any():
        raise DataError(
            f"{table.where(int(missing.argmax()), column)}: the value is missing "
            f"({counted(int(missing.sum()), 'row')}), and it chooses the net; fill it in"
        )
    return found


def without_column(codec: Codec, column: str) -> Codec:
    own = tuple(one for one in codec.columns if one.name != column)
    return replace(codec, columns=own, left_out={**codec.left_out, column: CHOOSES_NET})


def numbered(rows: Dataset) -> Dataset:
    """With its rows' numbers stored. Without them, each group's `take` would number them all."""
    return rows.take(slice(None))


def rows_by_group(places: np.ndarray) -> dict[int, np.ndarray]:
    """The rows of each group that has any, in their order."""
    order = np.argsort(places, kind="stable")
    present, starts = np.unique(places[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=False))


@dataclass(frozen=True)
class Group:
    """One group's coded rows.

    place: among the groups. index, validation_index: where the rows lie in the whole table's.
    """

    place: int
    problem: Problem
    rows: Rows
    index: np.ndarray
    validation: Rows | None = None
    validation_index: np.ndarray | None = None


@dataclass(frozen=True)
class Division:
    """whole: all the rows, with a codec that has every class, and the `column` as an input.

    Its validation rows are its training rows, if each group holds out some of those.
    sample: a few rows without the column, for a net that has the outputs of all the groups.
    refused: why some of the `labels` have no group.
    """

    column: str
    labels: tuple[Label, ...]
    whole: Problem
    sample: Problem
    groups: list[Group]
    refused: dict[int, str]


def _own_target(rows: Dataset, shared: Target) -> Target:
    """A target that never varies in a group is predicted as it is."""
    assert rows.targets is not None
    try:
        target = fit_target(rows, shared.name)[0]
        if target.classes or target.span[0] < target.span[1]:
            return target
        values = np.array(target.span[:1])
    except DataError:
        values = rows.targets.column(shared.name)
        if len(values := np.unique(values[~np.isnan(values)])) != 1:
            raise
    if shared.classes:
        return replace(shared, classes=tuple(rows.targets.labels(shared.name)[0]))
    value = float(values[0])
    return replace(shared, offset=value, low=value, high=value or math.ulp(0), span=(value, value))


def _own_codec(shared: Codec, rows: Dataset) -> Codec:
    """`Codec.fit`, for rows whose columns have the roles and types that they have in `shared`."""
    table = rows.inputs
    if not shared.targets:
        return replace(shared, columns=fit_columns(table, table.declared, "reconstruct"))
    targets = tuple(_own_target(rows, target) for target in shared.targets)
    columns = fit_columns(table, table.declared, "predict", extreme_rows(rows))
    return replace(shared, columns=columns, targets=targets)


def _with_known_classes(codec: Codec, rows: Dataset) -> Dataset:
    """Without the rows of classes that the group lacks, from which no epoch can be chosen."""
    for target in (target for target in codec.targets if target.classes):
        assert rows.targets is not None
        table = codec.typed_targets(codec.target_table(rows.targets))
        rows = rows.take(np.flatnonzero(label_indices(table, target.name, target.classes)[0] >= 0))
    return rows


class _Coder:
    """Splits and codes one group at a time."""

    def __init__(self, whole: Problem, column: str, share: float, seed: int) -> None:
        self._whole, self._share, self._seed = whole, share, seed
        self.codec = without_column(whole.codec, column)
        inputs = whole.train.inputs.select(self.codec.input_names)
        self.rows = numbered(replace(whole.train, inputs=inputs, test=None))
        self._validation = None if whole.validation is None else numbered(whole.validation)

    def _coded(self, codec: Codec, rows: Dataset) -> Rows:
        weights = self._whole.class_weight
        if isinstance(weights, dict):
            known = {str(label) for target in codec.targets for label in target.classes}
            weights = {k: v for k, v in weights.items() if str(k) in known} or None
        return class_weights(codec.encode(rows), codec, weights)

    def group(self, place: int, index: np.ndarray, held_index: np.ndarray | None) -> Group:
        rows, held_out = with_far_targets(self.rows.take(index)), None
        if rows.weight is not None and not rows.weight.any():
            raise DataError("its rows have no weight")
        if self._share:
            with suppress(DataError):  # a group that can spare no row trains on all
                kept, held = Splitter.of(rows).hold_out(self._share, self._seed)
                rows, held_out = rows.take(kept), rows.take(held)
                index, held_index = index[kept], index[held]
        elif self._validation is not None and held_index is not None:
            held_out = self._validation.take(held_index)
        codec = _own_codec(self.codec, weighed(rows))
        problem = Problem(codec, rows, class_weight=self._whole.class_weight)
        group = Group(place, problem, self._coded(codec, rows), index, None, held_index)
        if held_out is None or not len(held_out := _with_known_classes(codec, held_out)):
            return group
        if held_out.weight is not None and not held_out.weight.any():
            return group
        validation = self._coded(codec, held_out)
        if validation.y is not None and np.isnan(validation.y[validation.score_weight > 0]).all():
            return group  # every epoch would score the same, and the first would be kept
        return replace(group, validation=validation)


def _read(sources: Sources, per: Any) -> tuple[Problem, str]:
    """The whole table, whose rows decide the columns' types and the targets' tasks."""
    options = sources.options
    refuse_given(options, "is for forecasters", "series")
    if not isinstance(per, str | int):
        raise DataError(f"{setting('per')} names one column; put the labels in the table")
    options = replace(options, per=per, categorical=(*as_columns(options.categorical), per))
    rows = decide_types(read_dataset(sources.train, options, None, training=True), options)
    if rows.images:
        raise DataError(f"{setting('per')} names a column of a table, and this data has none")
    (column,) = resolve(per, rows.layout or rows.inputs.names, "per")
    if column not in rows.inputs.position or column in rows.left_out:
        raise DataError(f"{setting('per', column)} is a target or is left out; choose another")
    rows = with_groups(rows, options, None)
    if rows.groups and rows.groups.name == column:
        raise DataError(
            f"{setting('group', column)} keeps each net's rows on one side of a split; leave it out"
        )
    codec = Codec.fit(rows, options)
    if len(codec.columns) == 1:
        raise DataError(f"there is no input beside {setting('per', column)}; add one")
    router = Column(column, "category", sort_labels(rows.inputs.labels(column)[0]))
    if len(router.categories) == len(rows) > FEW_ROWS:
        raise DataError(
            f"{setting('per', column)} differs in every row, so each net would have one row; "
            "choose the column that names the groups"
        )
    columns = tuple(router if one.name == column else one for one in codec.columns)
    plain = [t if t.classes else fit_target(rows, t.name, plain=True)[0] for t in codec.targets]
    codec = replace(codec, columns=columns, targets=tuple(plain))
    others = sources.validation if sources.share is None else None, sources.test
    validation, test = (
        None if one is None else read_dataset(one, options, codec, training=False) for one in others
    )
    return Problem(codec, rows, validation, test or rows.test, sources.class_weight), column


def divide(sources: Sources, per: Any, seed: int) -> Division:
    """Read everything now, so that a bad test file is refused before any training."""
    if share := sources.share or sources.patience_share:
        check_share(share)
    whole, column = _read(sources, per)
    codec = whole.codec
    labels = codec.columns[codec.input_names.index(column)].categories

    def by_group(rows: Dataset | None) -> dict[int, np.ndarray]:
        if rows is None:
            return {}
        return rows_by_group(row_groups(codec.input_table(rows), column, labels))

    training, held_out, _ = map(by_group, (whole.train, whole.validation, whole.test))
    coder, groups, refused = _Coder(whole, column, share, seed), [], {}
    if isinstance(whole.class_weight, dict):  # a label that no group has is a mistake
        with expecting_outliers():
            class_weights(coder.codec.encode(coder.rows), codec, whole.class_weight)
    sizes = [len(index) for index in training.values()]
    note = f"a net for each {column}: {counted(len(sizes), 'group')}"
    notes = [*whole.train.notes, f"{note} of {min(sizes):,} to {max(sizes):,} rows"]
    report_reading(coder.codec, notes)
    if small := sum(size < FEW_ROWS for size in sizes):
        _log.warning(
            "%s of %s have fewer than %d rows, so their nets and scores mean little",
            f"{small:,}",
            counted(len(sizes), "group"),
            FEW_ROWS,
        )
    with few_warnings(len(labels)):
        for place, index in tracked(training.items(), "coding"):
            try:
                groups.append(coder.group(place, index, held_out.get(place)))
            except DataError as error:
                refused[place] = str(error)
    validates = share or whole.validation is not None
    if validates and (few := [repr(labels[g.place]) for g in groups if g.validation is None]):
        _log.warning("these groups have no validation rows, and train to the end: %s", listing(few))
    whole = replace(whole, validation=whole.train) if share else whole
    sample = Problem(coder.codec, coder.rows.take(slice(None, None, 1 + len(coder.rows) // 200)))
    return Division(column, labels, whole, sample, groups, refused)
