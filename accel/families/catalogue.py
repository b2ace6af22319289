"""From the names and options of `accel train` to a family and the fields of a recipe."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from accel.errors import AccelError, choose, unknown
from accel.families.autoencoder.family import Autoencoder, DescribedAutoencoder
from accel.families.belief.boltzmann import BINARY
from accel.families.belief.family import Belief
from accel.families.belief.pretrained import Pretrained, PretrainedAutoencoder, load_stack
from accel.families.described import Described
from accel.families.family import Family
from accel.families.feedforward import Cnn, LeNet, Mlp
from accel.families.perceptron import Perceptron
from accel.families.rbf.family import RbfNet
from accel.families.recurrent import CELLS, Recurrent
from accel.families.series.family import Forecaster
from accel.graph.serialisation import read_toml
from accel.layers import Dense
from accel.training.recipe import Recipe

FAMILIES: dict[str, type[Family]] = {
    "mlp": Mlp,
    "perceptron": Perceptron,
    "lenet": LeNet,
    "cnn": Cnn,
    "rbf": RbfNet,
    "autoencoder": Autoencoder,
    "belief": Belief,
}

DESCRIBED: dict[str, type[Family]] = {
    "net": Described,
    "autoencoder": DescribedAutoencoder,
    "belief": Belief,
}
"""The family of a TOML file, by its `model`."""

PRETRAINABLE = (Mlp, LeNet, Described, Autoencoder, DescribedAutoencoder)

PRESETS: dict[str, dict[str, Any]] = {
    "nunn": {
        "hidden": (300,),
        "activation": "sigmoid",
        "output": "sigmoid",
        "loss": "mse",
        "optimizer": "sgd",
        "lr": 0.025,
        "momentum": 0.5,
        "schedule": "constant",
        "batch": 100,
        "weight_decay": 0.0,
    },
}

RECIPE_FIELDS = frozenset(field.name for field in fields(Recipe))


def _kind(name: str, windowed: bool) -> tuple[type[Family], dict[str, Any]]:
    """A family's class, and the fields that its name fixes."""
    is_file = name.lower().endswith(".toml")
    name = name if is_file else name.lower()
    if not is_file and name not in (*FAMILIES, *CELLS):
        raise unknown("model", name, [*FAMILIES, *CELLS, "a .toml file"])
    if windowed and (is_file or name in (*CELLS, "mlp")):
        return Forecaster, {"design": name}
    if is_file:
        kind = choose(f"model in {name}", read_toml(name).get("model", "net"), DESCRIBED)
        return kind, {"path": name}
    return (Recurrent, {"cell": name}) if name in CELLS else (FAMILIES[name], {})


def _file_options(name: str) -> dict[str, Any]:
    """The options that a TOML file's [train] table sets, where the user does not."""
    table = read_toml(name).get("train", {}) if name.lower().endswith(".toml") else {}
    if not isinstance(table, dict) or any(isinstance(v, dict | list) for v in table.values()):
        raise AccelError(f"{name}: [train] must give one value for each option")
    if stray := table.keys() - RECIPE_FIELDS - {"shift"}:
        raise unknown(f"option in {name}", min(stray), [*sorted(RECIPE_FIELDS), "shift"])
    return table


def _pretrained(kind: type[Family], own: dict[str, Any], given: dict[str, Any]) -> Family:
    """The family for `--pretrain`, whose options it takes out of `given`."""
    source = given.pop("pretrain")
    wrapper = Pretrained if kind.labelled else PretrainedAutoencoder
    usual: dict[str, Any] = {"activation": BINARY}
    if isinstance(source, int):
        settings = {"epochs": None if source is True else source, "gibbs": given.pop("gibbs", 1)}
    else:
        stack = load_stack(source)
        settings = {"stack": stack}
        layers = [stack.net.nodes[name].layer for name in stack.levels]
        usual["hidden"] = [layer.size for layer in layers if isinstance(layer, Dense)]
        usual["code_activation"] = layers[-1].function
    usual = {field.name: usual[field.name] for field in fields(kind) if field.name in usual}
    return wrapper(kind(**usual | own), **settings)


def resolve(
    model: str | os.PathLike[str] | None, options: Mapping[str, Any]
) -> tuple[Family, dict[str, Any]]:
    """The family, and the recipe's fields. An option that would do nothing is refused."""
    given = {name: value for name, value in options.items() if value is not None}
    if "preset" in given:
        given = choose("preset", given.pop("preset"), PRESETS) | given
    name = os.fspath(model or ("gru" if "window" in given else "mlp"))
    kind, fixed = _kind(name, "window" in given)
    given = _file_options(name) | given
    own = {key: given.pop(key) for key in [f.name for f in fields(kind)] if key in given} | fixed
    if given.get("pretrain") is False:
        del given["pretrain"]
    pretrains = "pretrain" in given and kind in PRETRAINABLE
    family = _pretrained(kind, own, given) if pretrains else kind(**own)
    if stray := sorted(given.keys() - RECIPE_FIELDS):
        raise AccelError(f"--{stray[0].replace('_', '-')} does not apply to --model {name}")
    Recipe(**given)
    return family, given
