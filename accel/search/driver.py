"""The search loop: restarts from a source go into a ledger until it says stop."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from accel.backends.device import Device
from accel.search.job import Job
from accel.search.runner import Runner, Source
from accel.search.state import MAX_RESTARTS, SearchState
from accel.training.checkpoints import held_interrupt

StartRestarts = Callable[[Job, range], Source]
"""Starts a range of a job's restarts."""


def on_device(device: Device, slots: int | None = None) -> StartRestarts:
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

    sourcing: StartRestarts
    on_progress: Callable[[SearchState], None] = _nothing
    on_pause: Callable[[SearchState, bool], None] = _nothing
    compile_seconds: float = field(default=0.0, init=False)

    def run(self, job: Job, state: SearchState, first: int = 0) -> SearchState:
        """Run restarts from `first` on, after those that the ledger already has.

        Stopped by the time or by Ctrl-C, it also keeps the best of the unfinished ones.
        """
        if state.reason:
            return state
        stop, earlier = state.stop, state.seconds
        last = min(first + (stop.restarts or MAX_RESTARTS), MAX_RESTARTS)
        source = self.sourcing(job, range(first + state.restarts, last))
        started = time.perf_counter()
        try:
            with held_interrupt() as interrupt:
                while not state.reason:
                    results = source.poll()
                    state.seconds = earlier + time.perf_counter() - started
                    if len(results):
                        state.enter(results)
                    out_of_time = stop.seconds is not None and state.seconds >= stop.seconds
                    if not state.reason and (interrupt.is_set() or (out_of_time and source.begun)):
                        state.reason = "interrupted" if interrupt.is_set() else "seconds"
                    self.on_progress(state)
                    self.on_pause(state, bool(state.reason))
        finally:
            unfinished = source.close()
        self.compile_seconds += source.compile_seconds
        if state.reason in ("interrupted", "seconds"):
            state.offer(unfinished)
        return state
