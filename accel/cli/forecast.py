"""`accel forecast`."""

import argparse
from typing import Any

from accel.cli import options
from accel.cli.console import write_columns
from accel.errors import AccelError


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
    level = "how often the band holds the true value; default 0.95"
    parser.add_argument("--interval", type=float, default=0.95, metavar="SHARE", help=level)
    parser.add_argument("--plot", metavar="FILE", help="draw the forecast and its band")
    parser.add_argument("--out", metavar="FILE", help="in place of standard output")


def run(arguments: argparse.Namespace) -> None:
    from dataclasses import replace

    import numpy as np

    from accel.families.series.model import SeriesModel
    from accel.plots.series import plot_forecasts

    model, series = options.model_and_data(arguments)
    if not isinstance(model, SeriesModel):
        raise AccelError(f"{arguments.model} is not a model of a series; train one with --window N")
    steps, parts = arguments.steps, series.parts
    forecasts = [
        model.forecast_interval(replace(series, parts=(part,)), steps, arguments.interval)
        for part in parts
    ]
    columns: list[tuple[str, Any]] = [
        (title.format(name), column)
        for title, values in zip(("{}", "low({})", "high({})"), np.hstack(forecasts), strict=True)
        for name, column in zip(model.names, values.T, strict=True)
    ]
    times = [time for part in parts for time in part.future(steps)]
    columns.append(("date" if parts[0].spacing else "row", times))
    if model.label_column:
        columns.append((model.label_column, [part.label for part in parts for _ in range(steps)]))
    write_columns(columns, arguments.out)
    if arguments.plot:
        plot_forecasts(arguments.plot, model, parts, forecasts, arguments.interval)
