"""A list of CPU-shaped launches as one kernel that repeats them.

A driver for a CPU puts its threads to sleep between launches. Waking them costs as much as a small
layer does, and deals the work out afresh, away from the caches that hold its data.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from accel.backends.cores import host_cores
from accel.backends.launch import Launch, render

HEADERS = ("dialect.h", "teams.h", "functions.h", "random.h", "clock.h", "rprop.h")
MOST_BUFFERS = 120
"""OpenCL promises 1,024 bytes of arguments."""
MOST_PIECES = 2**30
"""What one launch may count."""

_NAMES = re.compile(r"^(?:FUNCTION \w+|}|typedef .*) (\w+)[(;]", re.M)
"""The functions and types that a source defines."""
_MACROS = re.compile(r"^#define (\w+)", re.M)
_READS = {"int32": "(int)a[{}]", "int64": "a[{}]", "float32": "as_float((int)a[{}])"}


@dataclass(frozen=True)
class _Part:
    """A kernel as a function, with the names that must not leak into the next."""

    name: str
    source: str
    names: list[str]
    macros: list[str]
    arguments: list[str]


def _part(name: str, launch: Launch, body: str, shared: set[str]) -> _Part:
    opening = f"static __attribute__((noinline)) WHOLE_VECTORS void {name}(int GROUP, int GROUPS, "
    names, macros = (sorted(set(kind.findall(body)) - shared) for kind in (_NAMES, _MACROS))
    arguments = [
        (_READS[value.dtype.name] if isinstance(value, np.generic) else "buffers[a[{}]]").format(n)
        for n, value in enumerate(launch.values())
    ]
    return _Part(
        name, body.replace(f"KERNEL void {launch.kernel}(", opening), names, macros, arguments
    )


class Chain:
    """The source and the arguments of kernels/chain.h. No count of rows is in the source."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        defines = {"GPU": 0, "LANES": launches[0].shape.lanes}
        headers = "".join(render(header, defines) for header in HEADERS)
        shared = {*defines, *_NAMES.findall(headers), *_MACROS.findall(headers)}
        parts: dict[str, _Part] = {}
        self.buffers: list[Any] = []
        self.pieces, phases = 0, []
        for launch in launches:
            if (body := launch.source(headers=())) not in parts:
                parts[body] = _part(f"part{len(parts)}", launch, body, shared)
            values = map(self._number, launch.values())
            phases.append([list(parts).index(body), launch.groups, 1 + self.pieces, *values])
            self.pieces += launch.groups
        width = max(map(len, phases))
        self.phases = np.array([phase + [0] * (width - len(phase)) for phase in phases], np.int64)
        # A waiting worker spins, so there must be a core for each.
        most_pieces = max(launch.groups for launch in launches)
        self.workers = min(launches[0].shape.units, host_cores(), most_pieces)
        filling = {"defines": defines, "headers": HEADERS, "parts": parts.values()}
        self.source = render("chain.h", defines | filling | {"buffers": len(self.buffers)})

    def _number(self, value: Any) -> int:
        if isinstance(value, np.generic):
            return int(value.view(np.int32) if value.dtype == np.float32 else value.item())
        if not any(value is buffer for buffer in self.buffers):
            self.buffers.append(value)
        return next(place for place, buffer in enumerate(self.buffers) if buffer is value)
