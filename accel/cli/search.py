"""`accel search`."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from accel.cli import options
from accel.cli.console import print_json, progress_bar, say
from accel.cli.train import ACTIVATIONS, add_rprop, print_sweep, settings_of
from accel.errors import AccelError

EXAMPLES = (
    "iris",
    "table.csv --target yield --hidden 8 --time 30",
    "simulations.csv --optimizer lm --hidden 30",
    "xor.csv --validation 0 --target-error 1e-4",
)


def _add_settings(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    net = parser.add_argument_group("the net").add_argument
    stop = parser.add_argument_group("when to stop").add_argument
    each = parser.add_argument_group("each restart").add_argument
    return [
        net("--hidden", type=options.sizes, metavar="N,N", help="hidden layers' sizes; default 16"),
        net("--activation", metavar="NAME", help=f"{ACTIVATIONS}; default tanh"),
        net("--output", metavar="NAME", help="the outputs' activation, which may also be softmax"),
        net("--loss", metavar="NAME", help="ce (cross-entropy), bce (binary), mse, mae or huber"),
        net("--weight-decay", type=float, metavar="X", help="by default chosen on held-out rows"),
        net("--folds", type=int, metavar="K", help="of the cross-validation; default 5"),
        net(
            "--keep", type=int, metavar="K", help="average the best K; 16, or 1 with --validation 0"
        ),
        stop(
            "--restarts", type=int, metavar="N", help="by default 64 to 2,048, by the table's size"
        ),
        stop("--time", type=float, metavar="SECONDS", help="of training, without compiling"),
        stop("--target-error", type=float, metavar="X", help="once a restart reaches it"),
        stop("--goal", type=float, metavar="FACTOR", help="by the best-local-minimum rule; try 5"),
        stop("--replay", type=int, metavar="N", help="run only restart number N"),
        each(
            "--epochs",
            type=int,
            metavar="N",
            help="at most; 1,000, or 300 for cross-validated Rprop",
        ),
        each(
            "--patience", type=int, metavar="N", help="epochs without progress; 30, and 0 for all"
        ),
        each(
            "--optimizer",
            metavar="NAME",
            help="irprop- (the default), irprop+, rprop-, rprop+, lm or lbfgs",
        ),
        each("--lr", type=float, metavar="X", help="the first step; for Rprop 0.01"),
        each("--slots", type=int, metavar="N", help="restarts at a time; changes only the speed"),
    ]


def add_to(commands: options.Commands) -> None:
    parser = options.add_command(
        commands, "search", "try thousands of restarts at once", run, "DATA", *EXAMPLES
    )
    actions = _add_settings(parser)
    options.add_fitting(parser, "rows that choose the weight decay, in place of folds; 0 for none")
    parser.set_defaults(
        settings=["seed", "validation", "test", "class_weight", *(a.dest for a in actions)]
    )
    add_rprop(parser)
    options.add_reading(parser, roles=True)
    options.add_backend(parser, several=True)


def _place(arguments: argparse.Namespace) -> AbstractContextManager[Any]:
    """The device or the cluster to search on."""
    from accel.backends.choice import fastest_devices, select_device
    from accel.search.cluster import connect, local_cluster

    every = arguments.device == "all"
    if arguments.scheduler:
        if every:
            raise AccelError(
                "with --scheduler, start a worker for each GPU in place of --device all"
            )
        return connect(arguments.scheduler, arguments.backend, arguments.device)
    if not every:
        return nullcontext(options.device(arguments))
    found = fastest_devices(arguments.backend)
    if len(found) == 1:
        return nullcontext(select_device(found[0].backend, found[0].index))
    return local_cluster(found[0].backend, [device.index or 0 for device in found])


def run(arguments: argparse.Namespace) -> int:
    from accel.search.searching import Found
    from accel.search.state import SearchState
    from accel.search.tables import search_table
    from accel.training.interrupts import Interrupted

    checkpointing, saved = options.check_fitting(arguments), []

    def save(found: Found) -> None:
        finished = found.state.reason != "interrupted"
        saved.append(options.save_model(found.model, arguments.out, finished))
        if arguments.plot:
            from accel.plots.search import plot_search

            plot_search(arguments.plot, found.state.minima, found.state.trail, found.state.seconds)

    try:
        with _place(arguments) as backend, progress_bar(arguments.quiet, "restart") as show:

            def on_progress(state: SearchState) -> None:
                show(state.restarts, state.stop.restarts, f"best error {state.best:.5g}")

            found = search_table(
                arguments.data,
                reading=options.reading(arguments),
                backend=backend,
                sweep=options.sweep(arguments),
                checkpointing=checkpointing,
                on_progress=on_progress,
                before_scoring=save,
                **settings_of(arguments, "irprop-"),
            )
    except Interrupted as interrupt:
        return options.say_interrupted(interrupt.checkpoint)
    except (KeyboardInterrupt, MemoryError):
        if saved:
            say(f"saved {saved[0]}, but did not finish scoring it")
        raise
    if arguments.json:
        print_json(found.summary | {"model": saved[0]})
    else:
        print(found.describe_run())
        print_sweep(found.sweep)
        print(found.describe_scores())
        members = found.model.members
        nets = "the best net" if members == 1 else f"the average of {members} nets"
        print(f"saved {saved[0]}: {nets}")
    return options.say_interrupted(found.checkpoint) if found.state.reason == "interrupted" else 0
