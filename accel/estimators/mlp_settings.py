"""The parameters of scikit-learn's MLP, and what they mean to our trainer."""

import math
import warnings
from dataclasses import dataclass

from accel.backends.memory import ceil_div
from accel.errors import AccelError, unknown
from accel.estimators.base import Estimator
from accel.optim.rules import Adam, Momentum
from accel.training.recipe import Recipe
from accel.validation import check_float, check_int

DEFAULT_BATCH = 200
MAX_STEPS = 2**31 - 1
FULL_BATCH_SOLVERS = ("lbfgs", "lm")
SOLVERS = ("adam", "sgd", *FULL_BATCH_SOLVERS)
LEARNING_RATES = ("constant", "invscaling", "adaptive")


@dataclass(eq=False, repr=False, kw_only=True)
class MLPSettings(Estimator):
    """All but `members` have scikit-learn's names, defaults and meanings."""

    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    members: int = 1

    @property
    def _is_full_batch(self) -> bool:
        return self.solver in FULL_BATCH_SOLVERS

    def _check_settings(self) -> None:
        if self.solver not in SOLVERS:
            raise unknown("solver", self.solver, SOLVERS)
        if self.learning_rate not in LEARNING_RATES:
            raise unknown("learning_rate", self.learning_rate, LEARNING_RATES)
        for name in ("alpha", "power_t", "tol"):
            check_float(name, getattr(self, name), 0)
        for name in ("learning_rate_init", "epsilon"):
            check_float(name, getattr(self, name), 1e-37)
        for name in ("validation_fraction", "beta_1", "beta_2"):
            check_float(name, getattr(self, name), 0, 1)
        check_float("momentum", self.momentum, 0, math.nextafter(1, 2))
        for name in ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"):
            if getattr(self, name) not in (True, False):
                raise AccelError(f"{name} must be True or False, not {getattr(self, name)!r}")
        check_int("max_iter", self.max_iter)
        check_int("max_fun", self.max_fun)
        check_int("members", self.members)
        if self.n_iter_no_change != math.inf:
            check_int("n_iter_no_change", self.n_iter_no_change)

    def _batch(self, rows: int) -> int:
        if self.batch_size == "auto":
            return min(DEFAULT_BATCH, rows)
        if (batch := check_int("batch_size", self.batch_size)) > rows:
            warnings.warn(f"batch_size={batch} is clipped to the {rows} rows", stacklevel=2)
        return min(batch, rows)

    def _recipe(
        self, rows: int, total_weight: float, shuffle: bool, seed: int, epochs: int
    ) -> Recipe:
        if self._is_full_batch:
            epochs = min(self.max_fun, MAX_STEPS // ceil_div(rows, 512))
            return Recipe(self.solver, epochs=epochs, weight_decay=self.alpha / total_weight)
        rules = {
            "adam": Adam(float(self.beta_1), float(self.beta_2), float(self.epsilon)),
            "sgd": Momentum(float(self.momentum), bool(self.nesterovs_momentum)),
        }
        batch = self._batch(rows)
        return Recipe(
            rules[self.solver],
            lr=self.learning_rate_init,
            schedule="constant",
            batch=batch,
            epochs=min(epochs, MAX_STEPS // ceil_div(rows, batch)),
            # scikit-learn divides alpha by the weight of the rows in a batch.
            weight_decay=self.alpha * ceil_div(rows, batch) / total_weight,
            shuffle=shuffle,
            seed=seed,
        )
