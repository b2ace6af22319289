"""Trying drivers in child processes, where a crash or a hang does no harm, and remembering."""

import hashlib
import importlib.util
import json
import logging
import math
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from accel.backends.host import host_cores
from accel.backends.launch import kernel_folder
from accel.errors import AccelError
from accel.files import cache_folder, replacing

PACKAGES = {"cuda": "cupy", "opencl": "pyopencl", "native": "ziglang"}
LIST_SECONDS, TEST_SECONDS = 20.0, 120.0
HANG_PAUSE_SECONDS = 600.0
"""A driver that has hung twice running is left alone this long, since each try costs a time-out."""
FAILURE_SECONDS = 86400.0
"""How long any other failure is remembered, unless the device was busy."""

_BUSY = re.compile(
    r"busy|unavailable|not.?available|out.?of.?(host.)?(memory|resources)|allocation|status -9",
    re.I,
)
_DRIVER_VARIABLES = ("OCL_", "OPENCL_", "POCL_", "CUDA_", "CUPY_", "LD_", "DYLD_", "RUSTICL_")
_DRIVER_FILES = (
    "/etc/OpenCL/vendors",
    "/etc/ld.so.cache",
    "/System/Library/CoreServices/SystemVersion.plist",
    "C:/Windows/System32/DriverStore/FileRepository",
)

_log = logging.getLogger("accel")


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
    facts: list[object] = [sys.executable, platform.node(), platform.release(), host_cores()]
    facts += [_stamps(Path(path)) for path in paths if path]
    facts += sorted((n, v) for n, v in os.environ.items() if n.startswith(_DRIVER_VARIABLES))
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
        return {"problem": f"the driver did not answer within {seconds:g} s", "hung": True}
    with suppress(ValueError, IndexError):
        if child.returncode == 0:
            return dict(json.loads(child.stdout.splitlines()[-1]))
    last_words = child.stderr.strip().rpartition("\n")[2][:200]
    return {"problem": f"the driver crashed (exit status {child.returncode}) {last_words}".strip()}


def _seconds_to_remember(result: dict[str, Any], earlier: dict[str, Any]) -> float:
    if "problem" not in result:
        return math.inf
    if result.get("hung"):
        return HANG_PAUSE_SECONDS if earlier.get("hung") else 0
    return 0 if _BUSY.search(result["problem"]) else FAILURE_SECONDS


def trial(backend: str, index: int | None = None, refresh: bool = False) -> dict[str, Any]:
    """List a backend's `devices`, or test one of them. A failure has a `problem`."""
    what = "list" if index is None else str(index)
    record = cache_folder() / "trials" / f"{backend}-{what}-{_fingerprint(backend)}.json"
    earlier: dict[str, Any] = {}
    with suppress(OSError, ValueError, TypeError):
        earlier = dict(json.loads(record.read_text()))
    if not refresh and time.time() < earlier.get("expires", 0):
        return earlier | {"remembered": True}
    if index is not None:
        _log.info("first use of the %s backend here: compiling and testing its kernels", backend)
    result = _ask_child([backend, what], LIST_SECONDS if index is None else TEST_SECONDS)
    result["expires"] = time.time() + _seconds_to_remember(result, earlier)
    with suppress(OSError, AccelError):  # without a cache, the next run only tries again
        record.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        record.parent.mkdir(exist_ok=True)
        with replacing(record) as draft:
            draft.write_text(json.dumps(result))
    return result
