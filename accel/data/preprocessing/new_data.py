"""Finding a trained model's columns in a new table."""

from dataclasses import replace

import numpy as np

from accel.data.dataset import Dataset
from accel.data.options import ReadOptions, resolve
from accel.data.preprocessing.codec import Codec
from accel.data.preprocessing.roles import read_weights, weight_column
from accel.data.table import Table
from accel.data.values import MISSING, canonical, to_quantity, truth


def for_codec(
    table: Table, codec: Codec, options: ReadOptions, need_targets: bool, notes: list[str]
) -> Dataset:
    """The columns that the model was trained on, with its targets if the table has them."""
    if codec.image_shape:
        return Dataset(table, notes=notes)
    table = codec.name_columns(_without_trailing(table, codec), with_targets=True)
    ids = ids_of(table, options)
    table.require(codec.input_names + (codec.target_names if need_targets else ()))
    has_targets = codec.targets and all(name in table.position for name in codec.target_names)
    labelled = [c.name for c in codec.columns if c.categories]
    labelled += [t.name for t in codec.targets if has_targets and (t.classes or t.words)]
    table = replace(table.as_written(labelled), reread=None, day_first=options.day_first)
    weights = weight_column(options, codec.layout or table.names)
    weight = read_weights(table, weights[0]) if weights and weights[0] in table.position else None
    x = codec.typed_inputs(table.select(codec.input_names))
    y = table.select(codec.target_names) if has_targets else None
    if y is not None and need_targets:
        y = codec.typed_targets(y)
    for part in filter(None, (x, y)):
        part.refuse_infinity()
    return Dataset(x, y, weight, notes=notes, ids=ids)


def ids_of(table: Table, options: ReadOptions) -> tuple[str, np.ndarray] | None:
    """The name and the text of the column that `options.id` asks for."""
    if options.id is None:
        return None
    (name,) = resolve(options.id, table.names, "id")
    labels, codes = table.as_written([name]).labels(name)
    return name, np.array([*labels, None], object)[codes]


def header_rule(codec: Codec, first: list[str], decimal: str) -> bool | None:
    """Whether `first` is a header, from the names and kinds that the model knows."""
    values = {canonical(str(label)) for column in codec.columns for label in column.categories}
    values |= {canonical(str(label)) for t in codec.targets for label in t.classes + t.words}
    filled = [field for field in map(canonical, first) if field not in MISSING]
    words = [
        f
        for f in filled
        if f not in values and to_quantity(f, decimal) is None and not f[0].isdecimal()
    ]
    names = {canonical(name) for name in (*codec.layout, *codec.input_names) if codec.named}
    if names & set(words) or (names and names >= set(filled) and len(filled) > 1):
        return True
    if len(words) < len(filled) or not filled or all(truth(word) is not None for word in words):
        return False
    return True if any(column.quantity for column in codec.columns) else None


def _without_trailing(table: Table, codec: Codec) -> Table:
    width = len(codec.layout or codec.input_names + codec.target_names)
    if not table.named and np.isnan(table.values[:, width:]).all():
        return table.select(table.names[:width])
    return table
