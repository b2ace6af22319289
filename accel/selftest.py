"""The child process in which a driver is tried: `python -m accel.selftest BACKEND list|INDEX`."""

import importlib
import json
import sys

import numpy as np

from accel.backends.choice import open_unchecked
from accel.backends.cpu import CpuDevice
from accel.backends.device import Device
from accel.data import Rows
from accel.layers import Dense, Net
from accel.models.model import Model
from accel.training.recipe import Recipe
from accel.training.trainer import Trainer


def _weight_changes(device: Device) -> np.ndarray:
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (37, 21), dtype=np.uint8)
    y = np.eye(3, dtype=np.float32)[random.integers(0, 3, len(x))]
    model = Model(Net(21, [Dense(19, "tanh"), Dense(3, "softmax")]), members=2)
    trainer = Trainer(model, Rows(x, y), Recipe("sgd", lr=0.5, batch=20, epochs=1), device)
    trainer.run_epoch()
    return trainer.weights.read() - model.weights


def _trial(backend: str, what: str) -> dict[str, object]:
    if what == "list":
        return {"devices": importlib.import_module(f"accel.backends.{backend}").list_devices()}
    found, expected = map(_weight_changes, [open_unchecked(backend, int(what)), CpuDevice()])
    if np.allclose(found, expected, rtol=1e-3, atol=1e-5):
        return {}
    return {"problem": "a test training step gave other weights than numpy"}


def main() -> None:
    """Print the outcome as one line of JSON."""
    try:
        outcome = _trial(*sys.argv[1:])
    except Exception as error:  # whatever a driver raises is the answer
        outcome = {"problem": " ".join(f"{type(error).__name__}: {error}".split())[:300]}
    print(f"\n{json.dumps(outcome)}", flush=True)


if __name__ == "__main__":
    main()
