"""Model files: safetensors, with versioned JSON metadata and nothing that runs."""

import importlib
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from accel import __version__
from accel.backends.device import Device
from accel.data import Codec
from accel.errors import AccelError, choose
from accel.files import PathLike, replacing
from accel.graph.net import Net
from accel.graph.serialisation import describe_net, plain, read_net, restored
from accel.models.model import Model
from accel.ops.costs import Cost
from accel.validation import check_int

FORMAT = 1
STATE = "state/"
"""The start of the names of a checkpoint's own arrays."""

CLASSES = {
    "net": "accel.models.model.Model",
    "series": "accel.families.series.model.SeriesModel",
    "autoencoder": "accel.families.autoencoder.model.AutoencoderModel",
    "belief": "accel.families.belief.model.BeliefModel",
    "ordered": "accel.models.stepper.OrderedModel",
}
"""The class of each kind of model."""


def describe(model: Model) -> dict[str, Any]:
    """Everything about a model but its weights."""
    return {
        "format": FORMAT,
        "kind": model.kind,
        "net": describe_net(model.net),
        "loss": plain(model.loss),
        "seed": model.seed,
        "restarts": [int(restart) for restart in model.restarts],
        "codec": model.codec and model.codec.to_json(),
        "settings": model.settings(),
        "about": model.about,
        "version": __version__,
    }


def save(
    model: Model,
    path: PathLike,
    progress: Mapping[str, Any] | None = None,
    state: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Write a model. With `progress` and `state` it is a checkpoint, which also loads as one."""
    arrays = {name: model.parameter(name).astype(np.float32) for name in model.net.slots}
    arrays |= {STATE + name: array for name, array in (state or {}).items()}
    described = describe(model) | ({"progress": progress} if progress else {})
    contents = safetensors.numpy.save(
        {name: np.ascontiguousarray(array) for name, array in arrays.items()},
        {"accel": json.dumps(described)},
    )
    with replacing(path) as draft:
        draft.write_bytes(contents)


def _weights(file: Any, net: Net, members: int) -> np.ndarray:
    # The shapes come first: metadata alone must not be able to ask for a huge array.
    for name, slot in net.slots.items():
        stored = file.get_slice(name)
        if (stored.get_dtype(), *stored.get_shape()) != ("F32", members, *slot.parameter.shape):
            raise AccelError(f"the array {name} does not fit the net")
    weights = np.empty((members, net.size), np.float32)
    for name, slot in net.slots.items():
        weights[:, slot.span] = file.get_tensor(name).reshape(members, -1)
    return weights


def _model(file: Any, described: dict[str, Any]) -> Model:
    module, _, name = choose("kind of model", described["kind"], CLASSES).rpartition(".")
    net = read_net(described["net"])
    restarts = [check_int("a restart", restart, 0) for restart in described["restarts"]]
    check_int("the number of members", len(restarts))
    model: Model = getattr(importlib.import_module(module), name)(
        net,
        restored(described["loss"], Cost),
        members=restarts,
        seed=described["seed"],
        codec=None if described["codec"] is None else Codec.from_json(described["codec"]),
        weights=_weights(file, net, len(restarts)),
        **described["settings"],
    )
    model.about = dict(described["about"])
    return model


def read(path: PathLike) -> tuple[Model, dict[str, Any], dict[str, np.ndarray]]:
    """A model and, if the file is a checkpoint, its progress and state."""
    if not os.path.isfile(path):
        raise AccelError(f"there is no model file {path}; `accel train` makes one")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if "accel" not in (file.metadata() or {}):
                raise AccelError("another program wrote it")
            described = json.loads(file.metadata()["accel"])
            if described["format"] != FORMAT:
                raise AccelError(f"its format is {described['format']!r}; upgrade accel to read it")
            model = _model(file, described)
            names = set(file.keys()) - set(model.net.slots)
            state = {name.removeprefix(STATE): file.get_tensor(name) for name in names}
            return model, dict(described.get("progress", {})), state
    except (AccelError, OSError) as error:
        raise AccelError(f"cannot load {path}: {error}") from error
    except (
        safetensors.SafetensorError,
        ArithmeticError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise AccelError(
            f"cannot load {path}: it is cut short, damaged or not an accel model ({error})"
        ) from error


def load(path: PathLike, backend: str | Device | None = None) -> Model:
    """Open a model file, whatever trained it. It will run on `backend`."""
    model = read(path)[0]
    if not np.isfinite(model.weights).all():
        raise AccelError(f"cannot load {path}: some of its weights are not finite")
    model.backend = backend
    return model
