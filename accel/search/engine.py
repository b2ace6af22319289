"""The search loop: restarts from a source go into a ledger until it says stop."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from accel.backends.device import Device
from accel.search.job import Job
from accel.search.ledger import MOST_RESTARTS, Ledger
from accel.search.runner import Runner, Source
from accel.training.checkpoints import held_interrupt

Sourcing = Callable[[Job, range], Source]
"""Starts a range of a job's restarts."""


def on_device(device: Device, slots: int | None = None) -> Sourcing:
    """Restarts run on one device."""
    return partial(_runner, device, slots)


def _runner(device: Device, slots: int | None, job: Job, restarts: range) -> Source:
    return Runner(job, device, restarts, slots)


def _nothing(*_: object) -> None:
    pass


@dataclass
class Engine:
    """Runs jobs into ledgers.

    on_progress: called often.
    on_pause: called with `stopping` false as results come, and true at the end. The ledger then
        holds only whole restarts in order, so that a search can go on from it.
    """

    sourcing: Sourcing
    on_progress: Callable[[Ledger], None] = _nothing
    on_pause: Callable[[Ledger, bool], None] = _nothing
    compile_seconds: float = field(default=0.0, init=False)

    def run(self, job: Job, ledger: Ledger, first: int = 0) -> Ledger:
        """Run restarts from `first` on, after those that the ledger already has.

        Stopped by the time or by Ctrl-C, it also keeps the best of the unfinished ones.
        """
        if ledger.reason:
            return ledger
        stop, earlier = ledger.stop, ledger.seconds
        last = min(first + (stop.restarts or MOST_RESTARTS), MOST_RESTARTS)
        source = self.sourcing(job, range(first + ledger.restarts, last))
        started = time.perf_counter()
        try:
            with held_interrupt() as interrupt:
                while not ledger.reason:
                    results = source.poll()
                    ledger.seconds = earlier + time.perf_counter() - started
                    if len(results):
                        ledger.enter(results)
                    out_of_time = stop.seconds is not None and ledger.seconds >= stop.seconds
                    if not ledger.reason and (interrupt.is_set() or (out_of_time and source.begun)):
                        ledger.reason = "interrupted" if interrupt.is_set() else "seconds"
                    self.on_progress(ledger)
                    self.on_pause(ledger, bool(ledger.reason))
        finally:
            unfinished = source.close()
        self.compile_seconds += source.compile_seconds
        if ledger.reason in ("interrupted", "seconds"):
            ledger.offer(unfinished)
        return ledger
