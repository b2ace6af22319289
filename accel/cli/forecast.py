"""`accel forecast`."""

import argparse
from typing import Any

from accel.cli import options
from accel.cli.console import write_columns
from accel.errors import AccelError

BAND_DEVIATIONS = 2


def add_to(commands: options.Commands) -> None:
    parser = options.add_command(
        commands,
        "forecast",
        "continue a series, as CSV",
        run,
        "MODEL DATA --steps N",
        "model.safetensors sales.csv --steps 12 --plot forecast.png",
    )
    options.add_model_and_data(parser, "a table of the series so far")
    parser.add_argument("--steps", type=int, required=True, metavar="N", help="the rows to add")
    parser.add_argument("--plot", metavar="FILE", help="draw the forecast and its band")
    parser.add_argument("--out", metavar="FILE", help="in place of standard output")


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from accel.families.series.model import SeriesModel
    from accel.plots.series import plot_series

    model, series = options.model_and_data(arguments)
    if not isinstance(model, SeriesModel):
        raise AccelError(f"{arguments.model} is not a model of a series; train one with --window N")
    paths, times = model.forecast(series, arguments.steps), series.future(arguments.steps)
    mean, reach = paths.mean(axis=0), BAND_DEVIATIONS * paths.std(axis=0)
    band = (mean - reach, mean + reach) if model.members > 1 else None
    columns: list[tuple[str, Any]] = list(zip(model.names, mean.T, strict=True))
    for edge, values in zip(("low", "high"), band or (), strict=False):
        columns += zip([f"{edge}({name})" for name in model.names], values.T, strict=True)
    write_columns([*columns, ("row" if series.dates is None else "date", times)], arguments.out)
    if arguments.plot:
        past = np.arange(1, len(series) + 1) if series.dates is None else series.dates
        recent = slice(-max(5 * arguments.steps, 3 * model.window), None)
        known = past[recent], series.values[recent, model.shown]
        plot_series(arguments.plot, model.names, known, (np.array(times, past.dtype), mean), band)
