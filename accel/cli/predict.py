"""`accel predict`."""

import argparse

from accel.cli import options
from accel.cli.console import write_columns
from accel.errors import AccelError


def add_to(commands: options.Commands) -> None:
    parser = options.add_command(
        commands,
        "predict",
        "write a prediction for each row, as CSV",
        run,
        "MODEL DATA",
        "model.safetensors new.csv --proba --out predictions.csv",
        "digits.safetensors photo.jpg",
    )
    options.add_model_and_data(parser)
    parser.add_argument("--proba", action="store_true", help="add each class's probability")
    parser.add_argument(
        "--interval",
        type=float,
        metavar="SHARE",
        help="add the ends that hold the true number so often, as 0.9",
    )
    parser.add_argument(
        "--spread",
        action="store_true",
        help="add how far the nets disagree; this is not an error bar",
    )
    parser.add_argument("--id", metavar="COLUMN", help="copy this column to the output")
    parser.add_argument("--out", metavar="FILE", help="in place of standard output")


def run(arguments: argparse.Namespace) -> None:
    model, data = options.model_and_data(arguments)
    columns = model.table(data, arguments.proba, arguments.spread, arguments.interval)
    if arguments.id is not None:
        if not getattr(data, "ids", None):
            raise AccelError("--id copies a column of a table, and this data has none")
        columns.append(data.ids)
    if files := getattr(data, "files", None):
        columns.append(("file", [str(path) for path in files]))
    write_columns(columns, arguments.out)
