"""`python -m accel.selftest BACKEND list` lists devices, and `BACKEND INDEX KIND...` checks one.

Each answer is a line of JSON, so a crash loses only the answers after it.
"""

import importlib
import json
import sys

import numpy as np

from accel.backends.choice import open_unchecked
from accel.backends.cpu import CpuDevice
from accel.backends.device import Device

TOLERANCE = 1e-3
"""Of the largest value in each array."""


def check(device: Device, kind: str) -> dict[str, object]:
    """Run one kind's jobs. A failure has a `problem`."""
    from accel.selftest.jobs import JOBS

    for job in JOBS[kind]:
        for found, expected in zip(job(device), job(CpuDevice(np.float64)), strict=True):
            if not np.abs(np.subtract(found, expected)).max() <= TOLERANCE * np.abs(expected).max():
                return {"problem": f"its {kind} kernels gave other results than numpy"}
    return {}


def _answer(name: str, answer: dict[str, object]) -> None:
    print(f"\n{json.dumps({'answers': name} | answer)}", flush=True)


def main(backend: str, what: str, *kinds: str) -> None:
    """Answer for the list, or for each kind of kernel in turn."""
    device = None
    for name in kinds or [what]:
        try:
            if what == "list":
                module = importlib.import_module(f"accel.backends.{backend}")
                _answer(name, {"devices": module.list_devices()})
            else:
                device = device or open_unchecked(backend, int(what))
                _answer(name, check(device, name))
        except Exception as error:  # whatever a driver raises is the answer
            _answer(name, {"problem": " ".join(f"{type(error).__name__}: {error}".split())[:300]})


if __name__ == "__main__":
    main(*sys.argv[1:])
