"""A user's data, read, divided and coded for training."""

import logging
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from accel import data
from accel.data import Codec, Dataset, ReadOptions
from accel.data.options import DEFAULTS

_log = logging.getLogger("accel")


@dataclass(frozen=True)
class Sources:
    """Where rows come from. Each is a path, a data set's name, a `Dataset`, or (x, y[, weight]).

    validation: may also be a share of the training rows; 0 for none, None for the usual.
    """

    train: Any
    validation: Any = None
    test: Any = None
    options: ReadOptions = DEFAULTS
    class_weight: str | Mapping[Any, float] | None = None

    @property
    def share(self) -> float | None:
        """The share of rows to hold out, if that is what `validation` is."""
        return float(self.validation) if isinstance(self.validation, numbers.Real) else None


@dataclass(frozen=True)
class Problem:
    """Raw rows for each purpose, and the codec that was fitted on the training rows alone."""

    codec: Codec
    train: Any
    validation: Any = None
    test: Any = None


def is_path(source: Any) -> bool:
    """Whether `source` is something to read."""
    return isinstance(source, str | os.PathLike)


def _in_memory(source: Any) -> Dataset:
    if isinstance(source, Dataset):
        return source
    return (
        Dataset.from_arrays(*source) if isinstance(source, tuple) else Dataset.from_arrays(source)
    )


def report_reading(codec: Codec, notes: list[str]) -> None:
    """Log how the data was understood."""
    for line in (*notes, *codec.describe()):
        _log.info("%s", line)


def load_problem(sources: Sources, seed: int) -> Problem:
    """Read everything now, so that a bad test file is refused before any training."""
    options = sources.options
    whole = (
        data.read(sources.train, options) if is_path(sources.train) else _in_memory(sources.train)
    )
    train, validation = data.split(whole, sources.share, seed) if sources.share else (whole, None)
    codec = Codec.fit(train, options)
    report_reading(codec, whole.notes)

    def other(source: Any) -> Dataset:
        read = (
            data.read_for(codec, [source], options, options.labelled) if is_path(source) else source
        )
        codec.encode(dataset := _in_memory(read))
        return dataset

    if sources.validation is not None and sources.share is None:
        validation = other(sources.validation)
    test = whole.test if sources.test is None else sources.test
    return Problem(codec, train, validation, None if test is None else other(test))
