"""Checkpoints, which resume only the run that wrote them, and the Ctrl-C that asks for one."""

import json
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from accel.errors import AccelError
from accel.files import PathLike
from accel.models import file
from accel.models.model import Model


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run at a point from which it can go on."""


@contextmanager
def held_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into an event for a loop to look at. A second stops at once."""
    event = threading.Event()
    in_charge = threading.current_thread() is threading.main_thread()
    if not in_charge or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield event
        return

    def note(*_: object) -> None:
        event.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass(frozen=True)
class Checkpointing:
    """Where a run keeps its checkpoint.

    regular: write it as the run goes, and not only on Ctrl-C.
    resume: start from it.
    """

    path: PathLike
    regular: bool = True
    resume: bool = False


class Checkpoint:
    """The checkpoint of one run. `identity` holds all that must not change, by name."""

    def __init__(self, where: Checkpointing, model: Model, identity: Mapping[str, Any]) -> None:
        self._where = where
        described = file.describe(model)
        design = {key: described[key] for key in ("net", "loss", "seed", "settings")}
        self._identity = json.loads(json.dumps(design | dict(identity)))
        self._next_due = 0.0

    def is_due(self) -> bool:
        """Whether to write now. Writing takes at most about a tenth of a run's time."""
        return self._where.regular and time.monotonic() >= self._next_due

    def write(
        self, model: Model, progress: Mapping[str, Any], state: Mapping[str, np.ndarray]
    ) -> None:
        """Replace the checkpoint."""
        started = time.monotonic()
        file.save(model, self._where.path, {"identity": self._identity, **progress}, state)
        self._next_due = started + 10 * (time.monotonic() - started)

    def read(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The progress and state that were written, if this is the same run."""
        path = self._where.path
        if not os.path.exists(path):
            raise AccelError(f"there is no checkpoint {path} to resume; name it with --checkpoint")
        _, progress, state = file.read(path)
        if not isinstance(before := progress.get("identity"), dict):
            raise AccelError(f"{path} is a model and not a checkpoint, so it cannot be resumed")
        if changed := [key for key in self._identity if before.get(key) != self._identity[key]]:
            shown = [
                f"{key} (it was {before.get(key)})" if len(str(before.get(key))) < 40 else key
                for key in changed
            ]
            raise AccelError(
                f"cannot resume {path}: changed since it was written: {', '.join(shown)}.\n"
                "Give the same data and settings, or start afresh without --resume."
            )
        return progress, state

    @contextmanager
    def restoring(self) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
        """`read`, for a block that would fail on a checkpoint with parts missing."""
        saved = self.read()
        try:
            yield saved
        except (LookupError, TypeError, ValueError) as error:
            raise AccelError(
                f"cannot resume {self._where.path}: it is damaged ({error})"
            ) from error
