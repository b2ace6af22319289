"""Holding Ctrl-C back until a run can stop without losing work."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from accel.training.history import History


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. It has the `history` so far, and any `checkpoint` that was written."""

    def __init__(self, history: History | None = None, checkpoint: Path | None = None) -> None:
        super().__init__()
        self.history, self.checkpoint = history, checkpoint


@contextmanager
def held_interrupt() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C into an event for a loop to look at. A second stops at once.

    SIGTERM counts too, if the program has given it Ctrl-C's handler.
    """
    event, held = threading.Event(), []
    if threading.current_thread() is threading.main_thread():
        stopping = signal.SIGINT, signal.SIGTERM
        held = [n for n in stopping if signal.getsignal(n) is signal.default_int_handler]

    def note(number: int, _: object) -> None:
        event.set()
        if number == signal.SIGINT:  # a scheduler may send SIGTERM more than once
            signal.signal(number, signal.default_int_handler)

    for number in held:
        signal.signal(number, note)
    try:
        yield event
    finally:
        for number in held:
            signal.signal(number, signal.default_int_handler)
