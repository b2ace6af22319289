"""`accel train`."""

import argparse
from typing import Any

from accel.cli import family_options, options
from accel.cli.console import (
    INTERRUPTED,
    print_json,
    print_table,
    progress_bar,
    say,
    score_text,
    write_columns,
)

MODELS = "mlp, perceptron, lenet, cnn, rbf, autoencoder, belief, lstm, gru, cwrnn or a TOML file"
ACTIVATIONS = (
    "relu, leaky_relu, softplus, tanh, scaled_tanh, softsign, sigmoid, bipolar_sigmoid, linear"
)
RPROP_OPTIONS = ("grow", "shrink", "least_step", "most_step")


def batch(text: str) -> int:
    """A number of rows, or `all`."""
    if text != "all" and int(text) < 1:
        raise ValueError(text)
    return 0 if text == "all" else int(text)


def add_rprop(parser: argparse.ArgumentParser) -> None:
    """Rprop's factors and limits."""
    add = parser.add_argument_group("Rprop").add_argument
    add("--grow", type=float, metavar="X", help="a step's factor while the sign holds; 1.2")
    add("--shrink", type=float, metavar="X", help="and when it flips; 0.5")
    add("--least-step", type=float, metavar="X", help="default 1e-6")
    add("--most-step", type=float, metavar="X", help="default 50")


def _add_design(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument_group("the model").add_argument
    add("--model", help=MODELS)
    add("--members", type=int, metavar="N", help="train N nets at once, and average them")
    add("--keep", type=int, metavar="K", help="with validation rows, the best K of them; default 1")
    add("--replay", type=int, metavar="N", help="train member number N alone")
    return [
        add("--preset", metavar="NAME", help="nunn: the classic sigmoid net and its recipe"),
        add("--hidden", type=options.sizes, metavar="N,N", help="the sizes of the hidden layers"),
        add("--activation", metavar="NAME", help=ACTIVATIONS),
        add("--output", metavar="NAME", help="the outputs' activation, which may also be softmax"),
        add("--loss", metavar="NAME", help="ce (cross-entropy), bce (binary), nll or mse"),
        add("--dropout", type=float, metavar="SHARE", help="after each hidden dense layer"),
        add("--shift", type=int, metavar="PIXELS", help="move each image at random, by up to this"),
        add("--window", type=int, metavar="N", help="read a table as a series, N rows at a time"),
    ]


def _add_recipe(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument_group("the recipe").add_argument
    return [
        add(
            "--optimizer",
            metavar="NAME",
            help="adam, sgd, adagrad, rprop+, rprop-, irprop+, irprop-",
        ),
        add("--lr", type=float, metavar="X", help="the learning rate, or the schedule's peak"),
        add("--momentum", type=float, metavar="X", help="of sgd or adam; default 0.9"),
        add("--schedule", metavar="NAME", help="one-cycle (the default) or constant"),
        add("--batch", type=batch, metavar="N", help="rows a step, from 1 to `all`; default 100"),
        add("--epochs", type=int, metavar="N", help="by default about 3,000 steps, and at least 5"),
        add("--weight-decay", type=float, metavar="X", help="the L2 penalty"),
        add("--clip", type=float, metavar="X", help="the longest gradient; 0 for no limit"),
        add("--truncate", type=int, metavar="N", help="how far back in time a gradient goes"),
    ]


def add_to(commands: options.Commands) -> None:
    parser = options.add_command(commands, "train", "train a net", run)
    options.add_fitting(
        parser, "rows that choose the best epoch; none by default, but for a series"
    )
    parser.add_argument("--history", metavar="FILE", help="write each epoch's loss as CSV")
    actions = _add_design(parser) + _add_recipe(parser) + family_options.add_options(parser)
    parser.set_defaults(settings=["seed", *(action.dest for action in actions)])
    add_rprop(parser)
    options.add_reading(parser, roles=True)
    options.add_backend(parser)


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    from dataclasses import replace

    from accel.errors import AccelError
    from accel.optim.rprop import Rprop
    from accel.training.recipe import Recipe

    settings = options.given(arguments, arguments.settings)
    if factors := options.given(arguments, RPROP_OPTIONS):
        rule = Recipe(settings.get("optimizer", "adam")).rule
        if not isinstance(rule, Rprop):
            raise AccelError("Rprop's factors and limits need --optimizer rprop")
        settings["optimizer"] = replace(rule, **factors)
    return settings


def print_scores(summary: dict[str, Any]) -> None:
    """Any ranked table, and a line for each set of rows that was scored."""
    if table := summary.get("sweep"):
        scores = [key for key in ("loss", "accuracy", "rmse", "squared_error") if key in table[0]]
        rows = [[rank, *map(row.get, scores), row["options"]] for rank, row in enumerate(table, 1)]
        print_table(rows, ["rank", *(f"held-out {key}" for key in scores), "to replay it, give"])
        print()
    for name in ("train", "validation", "test"):
        if summary.get(name):
            print(f"{name}: {score_text(summary[name])}")


def run(arguments: argparse.Namespace) -> int:
    from accel.families.fitting import fit
    from accel.training.checkpoints import Interrupted
    from accel.training.loop import Hooks, Progress

    checkpointing = options.check_fitting(arguments)
    try:
        with progress_bar(arguments.quiet, "step") as show:

            def on_progress(now: Progress) -> None:
                show(now.step, now.steps, f"epoch {now.epoch}/{now.epochs}, loss {now.loss:.4g}")

            fitted = fit(
                arguments.data,
                **options.given(
                    arguments,
                    ("model", "members", "keep", "replay", "validation", "test", "class_weight"),
                ),
                sweep=options.sweep(arguments),
                reading=options.reading(arguments),
                backend=options.device(arguments),
                hooks=Hooks(checkpointing, on_progress),
                **_settings(arguments),
            )
    except Interrupted:
        say(f"interrupted; to go on, add --resume --checkpoint {checkpointing.path}")
        return INTERRUPTED
    summary = fitted.summary | {"model": options.save_model(fitted.model, arguments)}
    if arguments.history:
        write_columns(list(fitted.history.table().items()), arguments.history)
    if arguments.plot:
        from accel.plots.training import plot_history

        plot_history(arguments.plot, fitted.history.table())
    if arguments.json:
        print_json(summary)
    else:
        print_scores(summary)
        took = f"{summary['epochs']} epochs in {summary['train_seconds']:.2f} s"
        print(f"saved {summary['model']}: {took} on {summary['backend']}")
        for what, path in (("history", arguments.history), ("plot", arguments.plot)):
            if path:
                print(f"saved {path}: the {what}")
    return 0
