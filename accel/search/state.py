"""The record of a search, which reads results in restart order and says when to stop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from accel.errors import AccelError
from accel.search.results import RestartResults
from accel.validation import check_float, check_int

MAX_RESTARTS = 2**32
MAX_SAMPLES = 10_000


@dataclass(frozen=True)
class Stop:
    """When a search ends: at the first of these that is given and comes true.

    target: a restart has reached this error.
    epochs: the restarts, one after another, would have used this many.
    goal: the best-local-minimum rule. A new best error sets a goal of best / `goal`; each worse
        minimum closes 1 / `goal` of the gap from the goal up to the best. It ends when the gap
        is within `target`, or no longer shrinks.
    """

    restarts: int | None = None
    seconds: float | None = None
    target: float | None = None
    goal: float | None = None
    epochs: int | None = None

    def __post_init__(self) -> None:
        if self.restarts is not None and check_int("restarts", self.restarts) > MAX_RESTARTS:
            raise AccelError(f"a search is limited to {MAX_RESTARTS:,} restarts")
        if self.seconds is not None:
            check_float("the time", self.seconds, 0)
        if self.goal is not None and check_float("the goal's factor", self.goal, 1) == 1:
            raise AccelError("the goal's factor must be above 1")


class SearchState:
    """Its memory does not grow with the restarts.

    kept: the `keep` best restarts, best first.
    minima: the errors of every `stride`-th restart.
    trail: (restarts, seconds, error) at each new best.
    """

    def __init__(self, size: int, keep: int, stop: Stop) -> None:
        self.keep, self.stop = check_int("keep", keep), stop
        self.kept = RestartResults.none(size)
        self.restarts = self.failed = self.epochs = 0
        self.best, self.goal, self.seconds = math.inf, 0.0, 0.0
        self.compile_seconds = 0.0
        self.pending_epochs = 0.0
        """Those of the restarts that are running, or waiting for their turn to be read."""
        self.minima, self.stride = np.zeros(0), 1
        self.trail = np.zeros((0, 3))
        self.reason: str | None = None
        """The field of `Stop` that ended the search."""

    def _goal_met(self, errors: np.ndarray) -> int | None:
        """Move the goal. Gives how many of the errors it took to meet it, if they did."""
        assert self.stop.goal
        best = self.best
        for count, error in enumerate(errors.tolist(), 1):
            before = self.goal
            if error < best:
                best, before, self.goal = error, math.nan, error / self.stop.goal
            elif best < math.inf and error < math.inf:
                self.goal += (best - self.goal) / self.stop.goal
            else:
                continue
            if best - self.goal <= (self.stop.target or 0) or self.goal == before:
                return count
        return None

    def _ending(self, results: RestartResults) -> tuple[int, str | None]:
        """How many of the results come before the end, and why it ends, if it does."""
        stop, ends = self.stop, []
        if stop.epochs is not None:
            within = int(
                np.searchsorted(self.epochs + np.cumsum(results.epochs), stop.epochs, "right")
            )
            if within < len(results):
                ends.append((within + 0.5, "epochs"))
        if stop.target is not None:
            reached = np.flatnonzero(results.errors <= np.float32(stop.target))
            ends += [(int(place) + 1, "target") for place in reached[:1]]
        if stop.goal is not None and (met := self._goal_met(results.errors)):
            ends.append((met, "goal"))
        if stop.restarts is not None and self.restarts + len(results) >= stop.restarts:
            ends.append((stop.restarts - self.restarts, "restarts"))
        count, reason = min(ends, key=lambda end: end[0], default=(len(results), None))
        return int(count), reason

    def enter(self, results: RestartResults) -> None:
        """Read the next restarts, up to the end of the search."""
        count, self.reason = self._ending(results)
        results = results[:count]
        self.failed += int(np.isinf(results.errors).sum())
        self.minima = np.append(
            self.minima, results.errors[-self.restarts % self.stride :: self.stride]
        )
        while len(self.minima) > MAX_SAMPLES:
            self.minima, self.stride = self.minima[::2], 2 * self.stride
        self.restarts += count
        self.offer(results)

    def offer(self, results: RestartResults) -> None:
        """Keep the best of these, whether or not they finished."""
        self.epochs += int(results.epochs.sum())
        self.kept = (self.kept + results.best(self.keep)).best(self.keep)
        if len(self.kept) and self.kept.errors[0] < self.best:
            self.best = float(self.kept.errors[0])
            self.trail = np.vstack([self.trail, [self.restarts, self.seconds, self.best]])

    def arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """For a checkpoint."""
        counts = self.restarts, self.failed, self.epochs, self.stride
        named: dict[str, ArrayLike] = {
            "counts": counts,
            "levels": (self.best, self.goal, self.seconds),
        }
        named |= {"minima": self.minima, "trail": self.trail, "goal met": [self.reason == "goal"]}
        return {prefix + k: np.asarray(v) for k, v in named.items()} | self.kept.arrays(
            f"{prefix}kept."
        )

    def restore(self, arrays: Mapping[str, np.ndarray], prefix: str) -> None:
        """The inverse of `arrays`."""
        self.restarts, self.failed, self.epochs, self.stride = arrays[f"{prefix}counts"].tolist()
        self.best, self.goal, self.seconds = arrays[f"{prefix}levels"].tolist()
        self.minima, self.trail = arrays[f"{prefix}minima"], arrays[f"{prefix}trail"]
        self.kept = RestartResults.from_arrays(arrays, f"{prefix}kept.")
        stop = self.stop
        if stop.target is not None and self.best <= np.float32(stop.target):
            self.reason = "target"
        elif stop.restarts is not None and self.restarts >= stop.restarts:
            self.reason = "restarts"
        elif arrays[f"{prefix}goal met"].any():
            self.reason = "goal"
