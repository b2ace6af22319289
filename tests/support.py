"""The devices, and the one comparison, that all tests use."""

import os
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from accel import BackendError, select_device
from accel.backends import trials
from accel.backends.cpu import CpuDevice
from accel.backends.launch import KernelShape

EXACT = CpuDevice(np.float64)
H100 = KernelShape(gpu=True, lanes=32, units=132, local_bytes=49152)
LANES = {"gpu-shape": 32, "16-lanes": 16, "8-lanes": 8, "4-lanes": 4}
NO_PEER = "a peer is missing: install accel's extra [peers], and FANN's library"


@cache
def _opened(name):
    backend, _, shape = name.partition("-")
    try:
        device = select_device(backend)
    except BackendError as error:
        if backend == "native" and trials.is_installed(backend):
            raise  # it needs nothing from the system
        return f"{str(error).splitlines()[0]} See docs/devices.md."
    return type(device)(device.index, LANES[shape]) if shape else device


def open_device(name):
    """A device such as "cuda" or "opencl-gpu-shape". Without it the test skips, and says why."""
    device = _opened(name)
    if isinstance(device, str):
        pytest.skip(device)
    return device


class _Collector(CpuDevice):
    """Runs operations as numpy, and keeps the launches that they would make in a kernel shape."""

    def __init__(self, shape):
        super().__init__()
        self.kernel_shape, self.launches = shape, []

    def record(self, operations):
        self.launches += [launch for op in operations for launch in op.launches(self.kernel_shape)]
        return super().record(operations)


def launches_of(job, shape):
    device = _Collector(shape)
    job(device)
    return device.launches


def require_program(name, package):
    """Skip the test unless a program is on the path."""
    if not shutil.which(name):
        pytest.skip(f"no {name}: install {package}")


def require_peer(module):
    """A peer's module. Without it the test skips."""
    return pytest.importorskip(module, reason=NO_PEER)


def same(found, expected, tolerance=2e-5):
    """Equal shapes, no NaN, and values within `tolerance` of the largest expected."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    assert np.isfinite(expected).all()
    reach = tolerance * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=reach, equal_nan=False)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def python(*arguments, env=None, **options):
    """Start a Python of our own, which finds what this one does."""
    places = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | places | (env or {}), text=True, **pipes | options
    )


def finished(child, text=None, status=0):
    """A child's (standard output, standard error), once it has ended with `status`."""
    out, err = child.communicate(text, timeout=300)
    assert child.returncode == status, err
    return out, err


def blobs(rows=60, features=3, classes=3, seed=0):
    """Rows around a centre for each class, with their class numbers."""
    y = np.arange(rows) % classes
    return normal(rows, features, seed=seed) + 4 * np.eye(classes, features, dtype=np.float32)[y], y
