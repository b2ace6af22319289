"""Forecasters: a table read as a series, through a window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from accel.backends.memory import ceil_div
from accel.data import Codec, Dataset, Series, read_series
from accel.data.options import resolve
from accel.errors import AccelError, DataError, setting
from accel.families.described import net_from_file
from accel.families.family import Family
from accel.families.problem import Problem, Sources, report_reading
from accel.families.recurrent import CELLS, recurrent_recipe, stack
from accel.families.series import windows
from accel.families.series.model import SeriesModel, scaled_values
from accel.families.series.trends import autoregression, has_trend
from accel.files import is_path
from accel.graph.net import Net
from accel.graph.serialisation import read_toml
from accel.layers import Dense, Layer
from accel.ops.functions import Activation
from accel.training.recipe import DEFAULT_BATCH, Recipe
from accel.validation import check_float, check_int, check_sizes

DEFAULT_SHARE = 0.15
MIN_TO_HOLD_OUT = 20
WANTED_STEPS = 600


def _stretch(series: Series, start: int, stop: int) -> Series:
    dates = None if series.dates is None else series.dates[start:stop]
    return replace(series, table=series.table.take(np.arange(start, stop)), dates=dates)


def _series(source: Any, sources: Sources, codec: Codec | None = None) -> Series:
    if is_path(source):
        return read_series(source, sources.options, codec)
    if isinstance(source, Series):
        return source
    if isinstance(source, tuple):
        raise DataError("a series is its own target; give its rows alone")
    rows = source if hasattr(source, "columns") else np.reshape(source, (len(source), -1))
    table = Dataset.from_arrays(rows).inputs
    if table.words or not np.isfinite(table.values).all():
        raise DataError("a series in memory must be all finite numbers, oldest first")
    targets = resolve(sources.options.target, table.names, "target") or table.names[-1:]
    return Series(table, tuple(table.names.index(name) for name in targets))


def remembering(model: SeriesModel, problem: Problem) -> SeriesModel:
    """Note the windows that the model trains and validates on, for `evaluate` to score apart."""
    model.marks += windows.marks(scaled_values(model.codec, problem.train), model.window)
    if problem.validation is not None:
        held_out = scaled_values(model.codec, problem.validation)
        model.validation_marks += windows.marks(held_out, model.window)
    return model


@dataclass(frozen=True)
class Forecaster(Family):
    """`design` is a recurrent cell, "mlp" or a TOML file. The latest rows are for validation."""

    design: str
    window: int
    hidden: Sequence[int] | None = None
    activation: Activation | None = None

    def __post_init__(self) -> None:
        check_int("the window", self.window)
        if self.activation and self.design != "mlp":
            raise AccelError(
                f"{setting('activation')} does not apply to {setting('model', self.design)}"
            )
        if self.hidden is not None and self.design not in (*CELLS, "mlp"):
            raise AccelError(f"{setting('hidden')} does not apply to a net from a file")

    def default_members(self, problem: Problem) -> int:
        return 8

    def load(self, sources: Sources, seed: int) -> Problem:
        if sources.class_weight or sources.options.weight or sources.options.task == "classify":
            raise AccelError("a series is all numbers, and takes no row or class weights")
        series = _series(sources.train, sources, sources.codec)
        series.require_window(self.window)
        usable, share = len(series) - self.window, sources.share
        if sources.validation is None and usable * DEFAULT_SHARE >= MIN_TO_HOLD_OUT:
            share = DEFAULT_SHARE
        held = round(check_float(setting("validation"), share or 0, 0, 1) * len(series))
        if share and not 0 < held < usable:
            raise DataError(f"cannot hold out {share:g} of {len(series)} rows with this window")
        past = _stretch(series, 0, len(series) - held)
        codec = sources.codec or Codec.fit(past.dataset(), sources.options)
        report_reading(codec, series.notes)
        validation = _stretch(series, len(past) - self.window, len(series)) if held else None
        if sources.validation is not None and sources.share is None:
            validation = _series(sources.validation, sources, codec)
        test = None if sources.test is None else _series(sources.test, sources, codec)
        for other in filter(None, (validation, test)):
            other.require_window(self.window)
        return Problem(codec, past, validation, test)

    def recipe(self, problem: Problem, recipe: Recipe) -> Recipe:
        steps = ceil_div(len(problem.train) - self.window, recipe.batch or DEFAULT_BATCH)
        epochs = max(5, ceil_div(WANTED_STEPS, steps))
        return recurrent_recipe(recipe.with_defaults(epochs=epochs, weight_decay=1e-3))

    def _net(self, columns: int) -> Net:
        if self.design in CELLS:
            hidden = [16] if self.hidden is None else self.hidden
            return Net(columns, [*stack(self.design, hidden), Dense(columns)], sequence=True)
        if self.design == "mlp":
            widths = check_sizes([32] if self.hidden is None else self.hidden)
            layers: list[Layer] = [Dense(size, self.activation or "tanh") for size in widths]
            return Net(self.window * columns, [*layers, Dense(columns)])
        described = read_toml(self.design)
        steps = 1 if described.get("sequence") is True else self.window
        return net_from_file(self.design, described, (steps * columns,))

    def build(self, problem: Problem, **model: Any) -> SeriesModel:
        values = scaled_values(problem.codec, problem.train)
        changes = np.sqrt(np.mean(np.diff(values.astype(np.float64), axis=0) ** 2, axis=0))
        built = SeriesModel(
            self._net(values.shape[1]),
            "mse",
            window=self.window,
            shown=problem.train.targets,
            changes=np.where(changes > 0, changes, 1).tolist(),
            codec=problem.codec,
            **model,
        )
        if has_trend(values):
            rows = built.rows(problem.train)
            assert rows.y is not None
            built.trend = autoregression(windows.windows(values[:-1], self.window), rows.y)
            # The nets start by adding nothing, so that they need not unlearn a slope of their own.
            if (last := f"{built.net.output}.weights") in built.net.slots:
                built.set_parameter(last, 0)
        return remembering(built, problem)
