"""The settings of a search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accel.errors import AccelError, setting
from accel.optim.catalogue import OPTIMIZERS, optimizer_of
from accel.optim.optimizer import Optimizer
from accel.optim.restarts import HUGE, RestartRule
from accel.search.bouncers import Bouncer, scaled_bouncer
from accel.search.state import MAX_RESTARTS, Stop
from accel.validation import check_float, check_int

DEFAULT_WORK = 6e10
"""Restarts x epochs x rows x weights in a search of the default length."""


@dataclass(frozen=True)
class Defaults:
    """What suits a kind of optimiser, when rows are held out.

    variant_restarts, trial_epochs: for each decay and fold, while the decay is chosen.
    spread: a net whose error is more than so many times the best's is not kept.
    """

    decays: tuple[float, ...]
    variant_restarts: int
    trial_epochs: int
    epochs: int
    keep: int
    spread: float


RPROP_DEFAULTS = Defaults((1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2), 8, 300, 300, 16, np.inf)
TRIAL_STEP_DEFAULTS = Defaults((0.0, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2), 1, 200, 1000, 8, 4)
"""Levenberg-Marquardt and L-BFGS fit far more closely, and their epochs cost more."""


@dataclass(frozen=True)
class Search:
    """What is left as None depends on whether rows are held out, as they are by default.

    restarts, time, target_error, goal: when to stop; see `Stop`.
    epochs, patience: when one restart ends; see `RestartRule`.
    keep: how many of the best nets to average: 16 for Rprop, and else up to 8. With nothing held
        out it is 1.
    weight_decay: one value, or several to choose from.
    optimizer: a variant of Rprop, "lm" or "lbfgs".
    lr: sets the first step.
    replay: run only the restart of this number.
    slots: the members on the device at a time. It changes only the speed.
    """

    restarts: int | None = None
    time: float | None = None
    target_error: float | None = None
    goal: float | None = None
    epochs: int | None = None
    patience: int = 30
    keep: int | None = None
    weight_decay: float | Sequence[float] | None = None
    folds: int = 5
    optimizer: str | Optimizer = "irprop-"
    lr: float | None = None
    bouncer: Bouncer = scaled_bouncer
    seed: int = 0
    replay: int | None = None
    slots: int | None = None

    def __post_init__(self) -> None:
        least = {
            "epochs": 1,
            "patience": 0,
            "keep": 1,
            "folds": 2,
            "seed": 0,
            "replay": 0,
            "slots": 1,
        }
        for name, floor in least.items():
            if getattr(self, name) is not None:
                check_int(setting(name), getattr(self, name), floor)
        for decay in self.decays(True):
            check_float(setting("weight_decay"), decay, 0, HUGE)
        if (self.replay or 0) >= MAX_RESTARTS:
            raise AccelError(f"restarts are numbered below {MAX_RESTARTS:,}")
        self.restart_rule(True)
        self.stop(1, 1, 1)

    @property
    def defaults(self) -> Defaults:
        return TRIAL_STEP_DEFAULTS if optimizer_of(self.optimizer).tries_steps else RPROP_DEFAULTS

    def decays(self, choosing: bool) -> tuple[float, ...]:
        """The weight decays to choose from."""
        if self.weight_decay is None:
            return self.defaults.decays if choosing else (0.0,)
        return tuple(np.ravel(self.weight_decay).tolist())

    def restart_rule(self, choosing: bool) -> RestartRule:
        """How one restart runs."""
        optimizer = optimizer_of(self.optimizer)
        if not optimizer.full_batch:
            names = ", ".join(name for name, make in OPTIMIZERS.items() if make().full_batch)
            raise AccelError(f"a search needs a full-batch {setting('optimizer')}: {names}")
        target = -HUGE if self.target_error is None else self.target_error
        return RestartRule(
            optimizer,
            optimizer.default_rates["constant"] if self.lr is None else self.lr,
            self.epochs or (self.defaults.epochs if choosing else 1000),
            self.patience,
            target=target,
        )

    def stop(self, rows: int, size: int, epochs: int) -> Stop:
        """When to stop. The default number of restarts depends on the work, never on the device."""
        restarts = 1 if self.replay is not None else self.restarts
        if restarts is None and self.time is None and self.goal is None:
            work, least = rows * size * epochs, 64
            if optimizer_of(self.optimizer).needs_curvature:
                work, least = work * (1 + size // 6), 8
            restarts = int(np.clip(DEFAULT_WORK / work // least * least, least, 32 * least))
            restarts *= 1 if self.target_error is None else 64
        return Stop(restarts, self.time, self.target_error, self.goal)
