"""Giving a table's columns their roles: input, target, weight or left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from accel.data.dataset import IGNORED, UNUSED_TARGET, Dataset, explain_left_out, row_weights
from accel.data.options import ReadOptions, resolve
from accel.data.preprocessing import kinds
from accel.data.preprocessing.codec import Codec
from accel.data.table import Table, column_title
from accel.data.values import MISSING, canonical, listing, to_number
from accel.errors import DataError, setting


def choose_roles(table: Table, options: ReadOptions) -> tuple[list[str], list[str], dict[str, str]]:
    """The targets, the weight column if any, and the columns left out, from names alone."""
    left_out = dict.fromkeys(resolve(options.ignore, table.names, "ignore"), IGNORED)
    weights = _weight_column(options, table.names)
    left_out |= dict.fromkeys(weights, "the row weights")
    targets = resolve(options.target, table.names, "target")
    if not options.labelled:
        return [], weights, left_out | dict.fromkeys(targets, UNUSED_TARGET)
    if both := [name for name in targets if name in left_out]:
        raise DataError(
            f"{column_title(both[0])} is in both {setting('target')} and "
            f"{setting('ignore')} or {setting('weight')}; choose one"
        )
    return targets or _default_target(table, left_out), weights, left_out


def for_training(table: Table, options: ReadOptions, notes: list[str]) -> Dataset:
    """Kinds are settled here, on the whole table, so that no split of it can change them."""
    table = _without_empty_tail(table, notes)
    names = table.names
    targets, weights, left_out = choose_roles(table, options)
    declared = table.declared | set(resolve(options.categorical, names, "categorical"))
    table = replace(table, declared=declared)
    inputs = [name for name in names if name not in left_out and name not in targets]
    table = _merge_spellings(table, inputs + targets, notes)
    for name in inputs + targets:
        kinds.refuse_stray_words(table, name)
    left_out |= _useless(table, inputs)
    inputs = [name for name in inputs if name not in left_out]
    if not inputs:
        why = listing(f"{name}: {explain_left_out(reason)}" for name, reason in left_out.items())
        raise DataError(
            f"{table.origin} has no input column ({why or 'it has one column'}); check "
            f"{setting('separator')}, {setting('ignore')} and {setting('categorical')}, "
            f"or give {setting('window')} for a series"
        )
    table = replace(table, declared=declared | set(table.words))
    dataset = _assemble(table, inputs, targets, weights, notes)
    return replace(dataset, layout=names, left_out=left_out)


def for_codec(
    table: Table, codec: Codec, options: ReadOptions, need_targets: bool, notes: list[str]
) -> Dataset:
    """The columns that the model was trained on, with its targets if the table has them."""
    if codec.image_shape:
        return Dataset(table, notes=notes)
    table = codec.name_columns(_without_trailing(table, codec), with_targets=True)
    table.require(codec.input_names + (codec.target_names if need_targets else ()))
    has_targets = all(name in table.position for name in codec.target_names)
    targets = list(codec.target_names) if has_targets else []
    weights = _weight_column(options, codec.layout or table.names)
    weights = [name for name in weights if name in table.position]
    return _assemble(table, list(codec.input_names), targets, weights, notes)


def header_rule(codec: Codec, first: list[str], decimal: str) -> bool | None:
    """Whether `first` is a header, from the names and kinds that the model knows."""
    values = {canonical(str(label)) for column in codec.columns for label in column.categories}
    values |= {canonical(str(label)) for t in codec.targets for label in t.classes + t.words}
    filled = [field for field in map(canonical, first) if field not in MISSING]
    words = [field for field in filled if to_number(field, decimal) is None and field not in values]
    names = (
        {canonical(name) for name in (*codec.layout, *codec.input_names)} if codec.named else set()
    )
    if names & set(words) or (names and names >= set(filled) and len(filled) > 1):
        return True
    if len(words) < len(filled) or not filled:
        return False
    return True if any(column.kind == "number" for column in codec.columns) else None


def _without_trailing(table: Table, codec: Codec) -> Table:
    width = len(codec.layout or codec.input_names + codec.target_names)
    if not table.named and np.isnan(table.values[:, width:]).all():
        return table.select(table.names[:width])
    return table


def _assemble(
    table: Table, inputs: list[str], targets: list[str], weights: list[str], notes: list[str]
) -> Dataset:
    x, y = table.select(inputs), table.select(targets) if targets else None
    x.refuse_infinity()
    if y is not None:
        y.refuse_infinity()
    return Dataset(x, y, _weights(table, weights[0]) if weights else None, notes=notes)


def _weight_column(options: ReadOptions, names: Sequence[str]) -> list[str]:
    return [] if options.weight in (None, "") else resolve(str(options.weight), names, "weight")


def _weights(table: Table, name: str) -> np.ndarray:
    weight = table.numbers(name, "give a weight of 0 or more")
    if (wrong := ~(np.isfinite(weight) & (weight >= 0))).any():
        raise DataError(f"{table.where(int(wrong.argmax()), name)}: give a weight of 0 or more")
    return row_weights(weight, len(table))


def _without_empty_tail(table: Table, notes: list[str]) -> Table:
    """With no header, a separator at each line's end looks like one more column."""
    width = len(table.names)
    while not table.named and width > 1 and np.isnan(table.values[:, width - 1]).all():
        width -= 1
    if width < len(table.names):
        notes.append(f"skipped {listing(table.names[width:])}: empty")
    return table.select(table.names[:width])


def _default_target(table: Table, left_out: dict[str, str]) -> list[str]:
    if names := [name for name in table.names if name not in left_out]:
        return names[-1:]
    raise DataError(f"{table.origin} has no column left for the target; check {setting('ignore')}")


def _useless(table: Table, inputs: list[str]) -> dict[str, str]:
    alone = len(inputs) == 1
    reasons = {}
    for name in inputs:
        if np.isnan(table.column(name)).all():
            reasons[name] = "empty"
        elif name in table.declared:
            continue
        elif why := kinds.identifier_words(table, name) or kinds.identifier_numbers(
            table, name, alone
        ):
            reasons[name] = why
    return reasons


def _merge_spellings(table: Table, names: list[str], notes: list[str]) -> Table:
    """Labels that differ only in case, spacing or a full stop become their commonest spelling.

    In short codes, such as `a` and `A` or `Aa` and `AA`, the case may be the meaning.
    """
    for name in (n for n in names if n in table.words and n not in table.declared):
        labels, column = table.words[name], table.column(name)
        present = ~np.isnan(column)
        codes = column[present].astype(np.intp)
        groups = defaultdict(list)
        for index in np.argsort(-np.bincount(codes, minlength=len(labels)), kind="stable"):
            key = canonical(str(labels[index])).removesuffix(".")
            groups[key if len(key) > 2 or key == "no" else labels[index]].append(index)
        if merged := [group for group in groups.values() if len(group) > 1]:
            commonest = np.arange(len(labels))
            for group in merged:
                commonest[group] = group[0]
            values = table.values.copy()
            values[present, table.position[name]] = commonest[codes]
            table = replace(table, values=values)
            pairs = listing((f"{labels[g[1]]!r} as {labels[g[0]]!r}" for g in merged), 3)
            notes.append(
                f"{column_title(name)}: read {pairs}; {setting('categorical')} keeps them apart"
            )
    return table
