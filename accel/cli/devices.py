"""`accel devices`."""

import argparse

from accel.cli import options
from accel.cli.console import print_json, print_table


def add_to(commands: options.Commands) -> None:
    parser = options.add_command(commands, "devices", "show where nets can run, and why not", run)
    parser.add_argument("--refresh", action="store_true", help="test the drivers again")
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from accel.backends.choice import REMEDIES, candidates

    found = list(candidates(arguments.refresh))
    chosen = next(candidate for candidate in found if candidate.usable)
    if arguments.json:
        devices = [vars(candidate) | {"usable": candidate.usable} for candidate in found]
        print_json({"auto": chosen.backend, "devices": devices})
        return
    rows = [
        (c.backend, c.index, c.name, "auto's choice" if c is chosen else c.reason or "usable")
        for c in found
    ]
    print_table(rows, ["backend", "device", "name", "state"], maxcolwidths=[None, None, 44, 60])
    usable = {candidate.backend for candidate in found if candidate.usable} - {"opencl"}
    faster = [] if chosen.gpu else [text for name, text in REMEDIES.items() if name not in usable]
    if faster:
        print("\nFor a faster device:", *(f"- {remedy}." for remedy in faster), sep="\n")
