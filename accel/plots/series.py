"""A series, and a model's predictions of it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from accel.data import Series
from accel.data.series_parts import Part
from accel.families.series.model import SeriesModel
from accel.files import PathLike
from accel.plots.canvas import figure

MAX_PANELS = 6


def _times(part: Part) -> np.ndarray:
    return part.dates if part.spacing and part.dates is not None else 1 + np.arange(len(part))


@contextmanager
def _panels(
    path: PathLike, title: str, model: SeriesModel, parts: Sequence[Part], recent: slice
) -> Iterator[list[tuple[Any, int, int]]]:
    """Each with its data drawn, beside the places of its series and of its shown column."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    pairs = [(p, c) for p in range(len(parts)) for c in range(len(model.shown))][:MAX_PANELS]
    with figure(path, 9, 1 + 2.6 * len(pairs)) as drawn:
        drawn.suptitle(title)
        panels = drawn.subplots(len(pairs), squeeze=False)[:, 0]
        for axes, (place, column) in zip(panels, pairs, strict=True):
            part, name = parts[place], model.names[column]
            axes.plot(
                _times(part)[recent], part.values[recent, model.shown[column]], lw=1, label="data"
            )
            axes.set(
                xlabel="date" if part.spacing else "row", ylabel=f"{part.label} {name}".strip()[:40]
            )
            if part.spacing:
                axes.xaxis.set_major_locator(locator := AutoDateLocator())
                axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        yield [(axes, *pair) for axes, pair in zip(panels, pairs, strict=True)]
        panels[0].legend(loc="upper left", bbox_to_anchor=(1, 1))


def plot_predictions(path: PathLike, model: SeriesModel, series: Series) -> None:
    """Each row beside its prediction from the rows before it."""
    predicted = model.predict(series).reshape(len(series), -1)
    with _panels(path, "predictions one step ahead", model, series.parts, slice(None)) as panels:
        for axes, place, column in panels:
            part = series.parts[place]
            axes.plot(_times(part)[part.places], predicted[part.rows, column], lw=1, label="model")


def plot_forecasts(
    path: PathLike,
    model: SeriesModel,
    parts: Sequence[Part],
    forecasts: Sequence[np.ndarray],
    level: float,
) -> None:
    """The recent past, and what `forecast_interval` gave for each series."""
    steps = forecasts[0].shape[1]
    recent = slice(-max(4 * steps, 2 * model.window), None)
    with _panels(path, f"a forecast of {steps:,} steps", model, parts, recent) as panels:
        for axes, place, column in panels:
            times, (middle, low, high) = (
                parts[place].future_times(steps),
                forecasts[place][..., column],
            )
            axes.plot(times, middle, color="C1", marker="." if steps < 30 else "", label="forecast")
            axes.fill_between(
                times, low, high, color="C1", alpha=0.25, label=f"{100 * level:g}% interval"
            )
