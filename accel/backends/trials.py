"""Trying drivers in child processes, where a crash or a hang does no harm, and remembering."""

import hashlib
import importlib.util
import json
import os
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from accel.backends.launch import kernel_folder
from accel.errors import AccelError
from accel.files import cache_folder, replacing

PACKAGES = {"cuda": "cupy", "opencl": "pyopencl"}
LIST_SECONDS, TEST_SECONDS = 20.0, 120.0

_DRIVER_VARIABLES = ("OCL_", "OPENCL_", "POCL_", "CUDA_", "CUPY_", "LD_", "DYLD_", "RUSTICL_")
_DRIVER_FILES = (
    "/etc/OpenCL/vendors",
    "/etc/ld.so.cache",
    "/System/Library/CoreServices/SystemVersion.plist",
    "C:/Windows/System32/DriverStore/FileRepository",
)


def is_installed(backend: str) -> bool:
    """Whether the backend's Python package is there. It is not imported."""
    try:
        return importlib.util.find_spec(PACKAGES[backend]) is not None
    except (ImportError, ValueError):
        return False


def _stamps(path: Path) -> list[tuple[str, int, int]]:
    with suppress(OSError):
        inside = sorted(path.glob("*.*")) if path.is_dir() else []
        return [(str(p), p.stat().st_mtime_ns, p.stat().st_size) for p in inside or [path]]
    return []


def _fingerprint(backend: str) -> str:
    """A digest that changes with the product, the package, the driver or the hardware."""
    spec = importlib.util.find_spec(PACKAGES[backend])
    package = Path(spec.origin or "") if spec else Path()
    here = Path(__file__).parent
    vendors = [os.environ.get("OCL_ICD_VENDORS"), Path(sys.prefix, "etc/OpenCL/vendors")]
    paths = [here, here.parent / "ops", kernel_folder(), package, *_DRIVER_FILES, *vendors]
    facts: list[object] = [sys.executable, platform.node(), platform.release(), os.cpu_count()]
    facts += [_stamps(Path(path)) for path in paths if path]
    names = set(os.environ) - {"POCL_AFFINITY"}  # we set that one ourselves
    facts += sorted((n, os.environ[n]) for n in names if n.startswith(_DRIVER_VARIABLES))
    facts += sorted([*Path("/dev").glob("nvidia[0-9]*"), *Path("/dev/dri").glob("render*")])
    # Installing a CUDA library or a driver as a wheel changes the folder of packages.
    facts += sorted(package.parent.parent.glob("*.dist-info"))
    with suppress(OSError):
        facts.append(Path("/proc/driver/nvidia/version").read_bytes())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _ask_child(arguments: list[str], seconds: float) -> dict[str, Any]:
    seconds = float(os.environ.get("ACCEL_TRIAL_SECONDS") or seconds)
    # -P keeps a user's own numpy.py or accel/ in the current folder out of the child.
    command = [sys.executable, "-P", "-m", "accel.selftest", *arguments]
    places = os.pathsep.join(place for place in sys.path if place)
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            env=os.environ | {"PYTHONPATH": places},
        )
    except subprocess.TimeoutExpired:
        return {"problem": f"the driver did not answer within {seconds:g} s"}
    with suppress(ValueError, IndexError):
        if child.returncode == 0:
            return dict(json.loads(child.stdout.splitlines()[-1]))
    last_words = child.stderr.strip().rpartition("\n")[2][:200]
    return {"problem": f"the driver crashed (exit status {child.returncode}) {last_words}".strip()}


def trial(backend: str, index: int | None = None, refresh: bool = False) -> dict[str, Any]:
    """List a backend's `devices`, or test one of them. A failure has a `problem`."""
    what = "list" if index is None else str(index)
    record = cache_folder() / "trials" / f"{backend}-{what}-{_fingerprint(backend)}.json"
    if not refresh:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads(record.read_text()), remembered=True)
    result = _ask_child([backend, what], LIST_SECONDS if index is None else TEST_SECONDS)
    with suppress(OSError, AccelError):  # without a cache, the next run only tries again
        record.parent.mkdir(parents=True, exist_ok=True)
        with replacing(record) as draft:
            draft.write_text(json.dumps(result))
    return result
