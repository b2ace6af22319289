"""The search loop: restarts from a source go into a `SearchState` until it says stop."""

import time
from collections.abc import Callable

from accel.backends.device import Device
from accel.search.job import Job
from accel.search.runner import Runner, Source
from accel.search.state import MAX_RESTARTS, SearchState
from accel.training.interrupts import held_interrupt

StartRestarts = Callable[[Job, range], Source]
"""Starts a range of a job's restarts: on one device, or on a cluster."""


def on_device(device: Device, slots: int | None = None) -> StartRestarts:
    """Restarts run on one device."""
    return lambda job, restarts: Runner(job, device, restarts, slots)


def run_restarts(
    start: StartRestarts,
    job: Job,
    state: SearchState,
    first: int = 0,
    on_results: Callable[[SearchState], None] | None = None,
) -> SearchState:
    """Run restarts from `first` on, after those that `state` already has.

    on_results: called often, and once `state.reason` is set. The state then holds only whole
        restarts in order, so that a search can go on from it.

    Stopped by the time or by Ctrl-C, it then also keeps the best of the unfinished restarts.
    """
    if state.reason:
        return state
    stop, earlier = state.stop, state.seconds
    last = min(first + (stop.restarts or MAX_RESTARTS), MAX_RESTARTS)
    source = start(job, range(first + state.restarts, last))
    started = time.perf_counter()
    try:
        with held_interrupt() as interrupt:
            while not state.reason:
                results = source.poll()
                state.seconds = earlier + time.perf_counter() - started
                state.pending_epochs = source.pending_epochs()
                if len(results):
                    state.enter(results)
                out_of_time = stop.seconds is not None and state.seconds >= stop.seconds
                if not state.reason and (interrupt.is_set() or (out_of_time and source.begun)):
                    state.reason = "interrupted" if interrupt.is_set() else "seconds"
                if on_results:
                    on_results(state)
    finally:
        unfinished = source.close()
    state.compile_seconds += source.compile_seconds
    if state.reason in ("interrupted", "seconds"):
        state.offer(unfinished)
    return state
