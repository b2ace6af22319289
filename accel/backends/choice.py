"""Which device to use: the one named, or else the first that works."""

import logging
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from accel.backends import trials
from accel.backends.cpu import CpuDevice
from accel.backends.device import Device, DriverDevice
from accel.errors import BackendError, unknown

BACKENDS = ("auto", "cuda", "opencl", "native", "cpu")
REMEDIES = {
    "cuda": "CUDA needs an NVIDIA GPU, its driver, and accel's extra [cuda12] or [cuda13]",
    "opencl": "OpenCL needs accel's extra [opencl], and your GPU's own OpenCL driver",
    "native": "The native backend needs accel's extra [native], which is part of [all]",
}
NO_DEVICE = "there is no device"

_log = logging.getLogger("accel")
_lock = threading.Lock()


@dataclass(frozen=True)
class Candidate:
    """A device, or a backend that has none, with the `reason` why it cannot be used."""

    backend: str
    index: int | None
    name: str
    gpu: bool = False
    reason: str | None = None

    @property
    def usable(self) -> bool:
        return self.reason is None


def _listed(backend: str, refresh: bool = False) -> list[Candidate]:
    """A backend's devices, untested, GPUs first."""
    if backend == "cpu":
        return [Candidate("cpu", 0, CpuDevice().name)]
    if not trials.is_installed(backend):
        return [Candidate(backend, None, "", reason=f"{trials.PACKAGES[backend]} is not installed")]
    if problem := DriverDevice.fork_problem(backend):
        return [Candidate(backend, None, "", reason=problem)]
    found = trials.trial(backend, refresh=refresh)
    if not found.get("devices"):
        return [Candidate(backend, None, "", reason=found.get("problem", NO_DEVICE))]
    devices = [Candidate(backend, n, d["name"], d["gpu"]) for n, d in enumerate(found["devices"])]
    return sorted(devices, key=lambda device: not device.gpu)


def _tested(candidate: Candidate, refresh: bool = False) -> Candidate:
    if candidate.backend == "cpu" or not candidate.usable:
        return candidate
    result = trials.trial(candidate.backend, candidate.index, refresh)
    return replace(candidate, reason=result.get("problem"))


def candidates(refresh: bool = False, only: str = "auto") -> Iterator[Candidate]:
    """Every device, in the order in which `auto` takes them. Each is tested when it is reached."""
    opencl_cpus = []
    for backend in BACKENDS[1:] if only == "auto" else [only]:
        for candidate in _listed(backend, refresh):
            if only == "auto" and backend == "opencl" and candidate.usable and not candidate.gpu:
                opencl_cpus.append(candidate)
                continue
            if backend == "cpu":
                yield from (_tested(device, refresh) for device in opencl_cpus)
            yield _tested(candidate, refresh)


def fastest_devices(backend: str | None = None) -> list[Candidate]:
    """Every usable GPU of the backend that would be chosen or, if it has none, its one device."""
    name = _backend_name(backend)
    usable = [c for c in candidates(only=name) if c.usable]
    if not usable:
        select_device(name)  # raises with the reason and the remedy
    return [c for c in usable if c.backend == usable[0].backend and c.gpu] or usable[:1]


def _backend_name(backend: str | None) -> str:
    name = str(backend or os.environ.get("ACCEL_BACKEND") or "auto").lower()
    if name not in BACKENDS:
        raise unknown("backend", name, BACKENDS)
    return name


def _forced_lanes(*choices: str) -> int | None:
    lanes = os.environ.get("ACCEL_LANES")
    if lanes and lanes not in choices:
        raise unknown("ACCEL_LANES", lanes, choices)
    return int(lanes) if lanes else None


def open_unchecked(backend: str, index: int) -> Device:
    """Load the driver into this process, and open a device."""
    if backend == "cuda":
        from accel.backends.cuda import CudaDevice

        return CudaDevice(index)
    if backend == "opencl":
        from accel.backends.opencl import OpenCLDevice

        return OpenCLDevice(index, _forced_lanes("4", "8", "16", "32"))
    if backend == "native":
        from accel.backends.native import NativeDevice

        return NativeDevice(index, _forced_lanes("4", "8", "16"))
    return CpuDevice()


_opened = cache(open_unchecked)


def _open(candidate: Candidate) -> Device:
    try:
        return _opened(candidate.backend, candidate.index or 0)
    except Exception as error:  # each driver has exception types of its own
        raise BackendError(
            f"{candidate.backend} device {candidate.name} does not open: {error}; "
            "run `accel devices --refresh`"
        ) from error


def _named(backend: str, index: int | None, refresh: bool = False) -> Device:
    if problem := DriverDevice.fork_problem(backend):
        raise BackendError(f"cannot use {backend}: {problem}")
    found = _listed(backend, refresh)
    wanted = [c for c in found if index is None or c.index in (index, None)]
    reason = "there is no such device"
    for candidate in wanted:
        if (tested := _tested(candidate, refresh)).usable:
            return _open(tested)
        reason = tested.reason or reason
    if not wanted:
        choices = ", ".join(f"{c.index} ({c.name})" for c in found)
        raise BackendError(f"{backend} has no device {index}; choose from {choices}")
    if not refresh and trials.is_installed(backend):
        remembered = trials.trial(backend, wanted[-1].index).get("remembered")
        if remembered and "did not answer" not in reason:  # the fault may have been mended
            return _named(backend, index, refresh=True)
    raise BackendError(f"cannot use {backend}: {reason}.\n{REMEDIES[backend]}.")


def _first_working() -> Device:
    for candidate in candidates():
        try:
            if candidate.usable:
                return _open(candidate)
        except BackendError as error:
            candidate = replace(candidate, reason=str(error))
        # Most machines with PyOpenCL have no OpenCL driver, and lose nothing by it.
        if trials.is_installed(candidate.backend) and candidate.reason != NO_DEVICE:
            _log.info("not using %s: %s", candidate.backend, candidate.reason)
    raise AssertionError("the cpu backend is always usable")


@cache
def _chosen(backend: str, index: int | None) -> Device:
    if backend != "auto":
        return _named(backend, index)
    device = _first_working()
    return device if index is None else _named(device.backend, index)


def _forget_choices() -> None:
    """A forked child chooses anew, without the drivers that its parent has loaded."""
    global _lock
    _lock = threading.Lock()
    _chosen.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_choices)


def select_device(backend: str | Device | None = None, index: int | None = None) -> Device:
    """The device of `backend`, which defaults to ACCEL_BACKEND and then to "auto".

    A named backend never falls back to another.
    """
    if isinstance(backend, Device):
        return backend
    with _lock:
        return _chosen(_backend_name(backend), index)
