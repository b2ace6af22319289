"""The options of `accel train` that belong to RBF nets, autoencoders and belief nets."""

import argparse
from typing import Any

from accel.cli.options import share_or_data

FLAG: dict[str, Any] = {"action": "store_true", "default": None}


def _epochs_or_file(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _add_rbf(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument_group("with --model rbf").add_argument
    return [
        add("--centres", "--centers", metavar="HOW", help="kmeans, pooled, random or a file"),
        add("--width", type=share_or_data, metavar="X", help="auto, nearest, textbook or a number"),
        add("--solver", metavar="NAME", help="of the outputs: ridge (least squares) or gradient"),
        add("--ridge", type=float, metavar="X", help="the penalty; by default cross-validated"),
        add("--tune", **FLAG, help="then move the centres and widths by gradient"),
    ]


def _add_autoencoder(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument_group("with --model autoencoder").add_argument
    return [
        add("--tied", **FLAG, help="the decoder shares the encoder's weights"),
        add("--code-activation", metavar="NAME", help="default linear"),
        add("--noise", type=float, metavar="SIGMA", help="learn to remove Gaussian noise"),
        add("--mask", type=float, metavar="SHARE", help="learn to fill in inputs set to zero"),
    ]


def _add_belief(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument_group("with --model belief, and pretraining").add_argument
    return [
        add("--visible", metavar="KIND", help="the lowest units: binary or gaussian"),
        add("--gibbs", type=int, metavar="K", help="steps of contrastive divergence; default 1"),
        add("--wake-sleep", type=int, metavar="EPOCHS", help="by default as --epochs; 0 for none"),
        add(
            "--pretrain",
            nargs="?",
            const=True,
            type=_epochs_or_file,
            metavar="EPOCHS|MODEL",
            help="start a classifier or an autoencoder as a stack of RBMs, or from a belief net",
        ),
    ]


def add_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """Each one's `dest` is an option of `accel.fit`."""
    return _add_rbf(parser) + _add_autoencoder(parser) + _add_belief(parser)
