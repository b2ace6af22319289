"""A user's data, read, divided and coded for training."""

import logging
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from accel import data
from accel.data import Codec, Dataset, ReadOptions, Rows
from accel.data.arrays import is_frame
from accel.data.dataset import row_weights
from accel.data.options import DEFAULTS, resolve
from accel.data.preprocessing.roles import settle
from accel.data.preprocessing.targets import without_far_targets
from accel.errors import DataError, setting
from accel.files import is_path
from accel.models.model import Model
from accel.training.checkpoints import cannot_resume

TABLE_OPTIONS = frozenset(field.name for field in fields(ReadOptions)) - {
    "labelled",
    "weight",
    "id",
}
"""The fields of `ReadOptions` that may be given as plain keywords."""

ClassWeight = str | Mapping[Any, float] | None

_log = logging.getLogger("accel")


@dataclass(frozen=True)
class Sources:
    """Where rows come from: a path, a data set's name, a frame, a `Dataset` or (x, y[, weight]).

    validation: may also be a share of the training rows; 0 for none, None for the default.
    codec: the coding of a model that goes on training. Its inputs stay as they are coded.
    resumed: the checkpoint's model, if `codec` is its own, so that the targets must stay too.
    patience_share: the share to hold out for early stopping, unless the model holds out its own.
    quiet: do not report how the data was understood.
    """

    train: Any
    validation: Any = None
    test: Any = None
    options: ReadOptions = DEFAULTS
    class_weight: ClassWeight = None
    codec: Codec | None = None
    resumed: Model | None = None
    patience_share: float = 0.0
    quiet: bool = False

    @property
    def share(self) -> float | None:
        """The share of rows to hold out, if that is what `validation` is."""
        return float(self.validation) if isinstance(self.validation, numbers.Real) else None


def training_source(
    x: Any, y: Any, weight: Any, reading: ReadOptions, options: Mapping[str, Any]
) -> tuple[Any, ReadOptions]:
    """`Sources.train` and `Sources.options`, from the arguments of `fit` or `search_table`."""
    table_options = {k: v for k, v in options.items() if k in TABLE_OPTIONS and v is not None}
    if isinstance(weight, str | int):
        table_options["weight"], weight = weight, None
    reading = replace(reading, **table_options)
    if y is not None and (is_path(x) or isinstance(y, str)):
        raise DataError(f"y holds the targets of arrays; name a column with {setting('target')}")
    if y is not None and (reading.target or reading.weight is not None):
        raise DataError(
            f"{setting('target')} and {setting('weight')} name columns of a table that holds its "
            "targets; leave y out, or give arrays"
        )
    return x if y is None and weight is None else (x, y, weight), reading


@dataclass(frozen=True)
class Problem:
    """Raw rows for each purpose, and the codec that was fitted on the training rows alone."""

    codec: Codec
    train: Any
    validation: Any = None
    test: Any = None
    class_weight: ClassWeight = None

    def coded_inputs(self) -> np.ndarray:
        """The training inputs as the net's numbers."""
        return self.codec.encode_inputs(self.train)

    def coded_rows(self, model: Model, sparse: bool = False) -> tuple[Rows, Rows | None]:
        """The training and validation rows as the model's numbers, with their class weights."""

        def coded(raw: Any) -> Rows:
            rows = self.codec.encode(raw, sparse=True) if sparse else model.rows(raw)
            return data.class_weights(rows, self.codec, self.class_weight)

        return coded(self.train), None if self.validation is None else coded(self.validation)


def resuming(sources: Sources, checkpoint: Model, path: object) -> Sources:
    """A resumed run keeps its preprocessing, whatever the defaults have become."""
    codec, options = checkpoint.codec, sources.options
    if codec is None:
        return sources
    layout = codec.layout or codec.input_names + codec.target_names
    numbers = {column.name for column in codec.columns if column.quantity}
    if codec.columns and (
        set(resolve(options.ignore, layout, "ignore")) & set(codec.input_names)
        or set(resolve(options.categorical, layout, "categorical")) & numbers
        or (
            options.labelled
            and options.target
            and tuple(resolve(options.target, layout, "target")) != codec.target_names
        )
    ):
        raise cannot_resume(str(path), "the columns have other roles")
    kinds = {"classify" if target.classes else "regress" for target in codec.targets}
    if options.task and kinds - {options.task}:
        raise cannot_resume(str(path), f"its {setting('task')} was another")
    return replace(sources, codec=codec, resumed=checkpoint)


def report_reading(codec: Codec, notes: Sequence[str]) -> None:
    """Log how the data was understood."""
    for line in (*notes, *codec.describe()):
        _log.info("%s", line)


def _dataset(source: Any, options: ReadOptions, codec: Codec | None, training: bool) -> Dataset:
    if isinstance(source, Dataset):
        return source
    x, y, weight = (*source, None, None)[:3] if isinstance(source, tuple) else (source, None, None)
    if y is not None or not (is_path(x) or is_frame(x)):
        return Dataset.from_arrays(x, y, weight)
    if codec is None:
        dataset = data.read(x, options)
    elif training:
        dataset = data.read_more(codec, x, options)
    else:
        dataset = data.read_for(codec, [x], options, options.labelled)
    return dataset if weight is None else replace(dataset, weight=row_weights(weight, len(dataset)))


def load_problem(sources: Sources, seed: int, holds_out: Callable[[Dataset], bool]) -> Problem:
    """Read everything now, so that a bad test file is refused before any training."""
    options, earlier = sources.options, sources.codec
    whole = _dataset(sources.train, options, earlier, training=True)
    if earlier is None:
        whole = without_far_targets(settle(whole, options))
    elif not sources.resumed or earlier.is_robust:
        whole = without_far_targets(earlier.with_tasks(whole, options))
    else:
        whole = earlier.with_tasks(whole, options)
    share = sources.share or (0 if holds_out(whole) else sources.patience_share)
    train, validation = data.split(whole, share, seed) if share else (whole, None)
    if earlier is None:
        codec = Codec.fit(train, options)
    else:
        codec = earlier if sources.resumed else earlier.for_targets(train, options)
    if not sources.quiet:
        report_reading(codec, whole.notes)

    def checked(source: Any) -> Dataset:
        dataset = _dataset(source, options, codec, training=False)
        codec.encode(dataset)
        return dataset

    if sources.validation is not None and sources.share is None:
        validation = checked(sources.validation)
    test = whole.test if sources.test is None else sources.test
    test = None if test is None else checked(test)
    return Problem(codec, train, validation, test, sources.class_weight)
