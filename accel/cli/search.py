"""`accel search`."""

import argparse
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from accel.cli import options
from accel.cli.console import INTERRUPTED, print_json, progress_bar, say, score_text
from accel.cli.train import ACTIVATIONS, RPROP_OPTIONS, add_rprop, print_scores
from accel.errors import AccelError


def _add_settings(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    net = parser.add_argument_group("the net").add_argument
    stop = parser.add_argument_group("when to stop").add_argument
    each = parser.add_argument_group("each restart").add_argument
    return [
        net("--hidden", type=options.sizes, metavar="N,N", help="hidden layers' sizes; default 16"),
        net("--activation", metavar="NAME", help=f"{ACTIVATIONS}; default tanh"),
        net("--output", metavar="NAME", help="the outputs' activation, which may also be softmax"),
        net("--loss", metavar="NAME", help="ce (cross-entropy), bce (binary) or mse"),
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
        each("--epochs", type=int, metavar="N", help="at most; 300, or 1,000 with --validation 0"),
        each(
            "--patience", type=int, metavar="N", help="epochs without progress; 30, and 0 for all"
        ),
        each(
            "--optimizer", metavar="NAME", help="irprop- (the default), irprop+, rprop- or rprop+"
        ),
        each("--lr", type=float, metavar="X", help="the first step; default 0.01"),
        each("--slots", type=int, metavar="N", help="restarts at a time; changes only the speed"),
    ]


def add_to(commands: options.Commands) -> None:
    parser = options.add_command(commands, "search", "try thousands of Rprop restarts at once", run)
    options.add_fitting(parser, "rows that choose the weight decay, in place of folds; 0 for none")
    actions = _add_settings(parser)
    parser.set_defaults(
        settings=["seed", "validation", "test", "class_weight", *(a.dest for a in actions)]
    )
    add_rprop(parser)
    options.add_reading(parser, roles=True)
    options.add_backend(parser, several=True)


def _settings(arguments: argparse.Namespace) -> dict[str, Any]:
    from dataclasses import replace

    from accel.search.settings import Search

    settings = options.given(arguments, arguments.settings)
    rule = Search(**options.given(arguments, ["optimizer"])).descent(False).rule
    return settings | {"optimizer": replace(rule, **options.given(arguments, RPROP_OPTIONS))}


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


def _print(summary: dict[str, Any]) -> None:
    print(
        f"{summary['restarts']:,} restarts ({summary['failed']:,} failed) in "
        f"{summary['train_seconds']:.2f} s on {summary['backend']}; the best is restart "
        f"{summary['best_restart']}, with error {summary['best_error']:.6g} at weight decay "
        f"{summary['weight_decay']:g}"
    )
    print_scores(summary)
    if summary["cross_validation"]:
        score = score_text(summary["cross_validation"])
        print(f"cross-validated (each row held out from the nets that scored it): {score}")
    nets = (
        "the best net" if summary["members"] == 1 else f"the average of {summary['members']} nets"
    )
    print(f"saved {summary['model']}: {nets}")


def run(arguments: argparse.Namespace) -> int:
    from accel.search.state import SearchState
    from accel.search.tables import search_table

    checkpointing = options.check_fitting(arguments)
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
            **_settings(arguments),
        )
    summary = found.summary | {"model": options.save_model(found.model, arguments)}
    if arguments.plot:
        from accel.plots.search import plot_search

        plot_search(arguments.plot, found.state.minima, found.state.trail, found.state.seconds)
    (print_json if arguments.json else _print)(summary)
    if summary["stopped_by"] == "interrupted":
        say(f"interrupted; to go on, add --resume --checkpoint {checkpointing.path}")
        return INTERRUPTED
    return 0
