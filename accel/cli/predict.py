"""`accel predict`."""

import argparse

from accel.cli import options
from accel.cli.console import write_columns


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
    parser.add_argument("--spread", action="store_true", help="add how far the nets disagree")
    parser.add_argument("--out", metavar="FILE", help="in place of standard output")


def run(arguments: argparse.Namespace) -> None:
    model, data = options.model_and_data(arguments)
    columns = model.table(data, arguments.proba, arguments.spread)
    if files := getattr(data, "files", None):
        columns.append(("file", [str(path) for path in files]))
    write_columns(columns, arguments.out)
