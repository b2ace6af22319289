"""The settings of a training run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from accel.backends.memory import ceil_div
from accel.errors import AccelError, choose
from accel.optim.rprop import VARIANTS, Rprop
from accel.optim.rules import Adagrad, Adam, Momentum, Rule
from accel.optim.update import SCHEDULES
from accel.validation import check_float, check_int

OPTIMIZERS: dict[str, Callable[..., Rule]] = {
    "adam": Adam,
    "sgd": Momentum,
    "adagrad": Adagrad,
    "rprop": Rprop,
    **{variant: partial(Rprop, variant) for variant in VARIANTS},
}
RATES: dict[type, dict[str, float]] = {
    Adam: {"one-cycle": 0.005, "constant": 0.001},
    Momentum: {"one-cycle": 0.1, "constant": 0.02},
    Adagrad: {"one-cycle": 0.05, "constant": 0.02},
    Rprop: {"constant": 0.01},
}
"""The default learning rates. A rule's first schedule is its default."""

ALL_ROWS = 0
WANTED_STEPS = 3000


@dataclass(frozen=True)
class Recipe:
    """How to train. What is left as None is chosen by `settled`.

    optimizer: a name from OPTIMIZERS, or a rule with settings of its own.
    lr, weight_decay: one value, or one for each member. For Rprop, lr is the first step.
    weight_decay: adds weight_decay * w to the gradient of each weight, biases excepted.
    batch: the most rows in a step, or ALL_ROWS.
    clip: the longest gradient allowed; 0 for no limit.
    truncate: how many steps back a gradient goes through time; 0 for all.
    seed: sets the shuffle.
    """

    optimizer: str | Rule = "adam"
    lr: float | Sequence[float] | None = None
    momentum: float | None = None
    schedule: str | None = None
    batch: int | None = None
    epochs: int | None = None
    weight_decay: float | Sequence[float] = 0.0
    clip: float = 0.0
    truncate: int = 0
    shuffle: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        for name, given in (("lr", self.lr), ("weight decay", self.weight_decay)):
            for value in np.ravel(given).tolist() if given is not None else ():
                if check_float(name, value, 0, 1e38) == 0 and name == "lr":
                    raise AccelError("lr must be above 0")
        check_float("clip", self.clip, 0)
        check_int("truncate", self.truncate, 0)
        check_int("the seed", self.seed, 0)
        if self.epochs is not None:
            check_int("epochs", self.epochs)
        if self.batch is not None:
            check_int("batch", self.batch, 0)
        if self.schedule is not None:
            choose("schedule", self.schedule, SCHEDULES)
        if isinstance(self.rule, Rprop) and self.schedule not in (None, "constant"):
            raise AccelError("Rprop sets its own steps, so it takes no schedule")

    @classmethod
    def over(cls, usual: Mapping[str, Any], given: Mapping[str, Any]) -> "Recipe":
        """The `given` fields, and `usual` ones where those are silent."""
        return cls(**{**usual, **given})

    @property
    def rule(self) -> Rule:
        given = self.optimizer
        rule = given if isinstance(given, Rule) else choose("optimizer", given, OPTIMIZERS)()
        if self.momentum is None:
            return rule
        momentum = check_float("momentum", self.momentum, 0, 1)
        if isinstance(rule, Momentum):
            return replace(rule, momentum=momentum)
        if isinstance(rule, Adam):
            return replace(rule, beta1=momentum)
        raise AccelError("only sgd and adam have a momentum")

    def settled(self, rows: int) -> "Recipe":
        """The same with every default filled in, for this many rows."""
        rule = self.rule
        rates = RATES.get(type(rule), RATES[Adam])
        schedule = self.schedule or next(iter(rates))
        usual_batch = ALL_ROWS if isinstance(rule, Rprop) else 100
        batch = min(rows, (usual_batch if self.batch is None else self.batch) or rows)
        if isinstance(rule, Rprop) and batch < rows:
            raise AccelError("Rprop needs all the rows in each step; leave the batch size out")
        usual_epochs = 300 if batch == rows and isinstance(rule, Rprop) else None
        usual_epochs = usual_epochs or min(
            1000, max(5, ceil_div(WANTED_STEPS, ceil_div(rows, batch)))
        )
        return replace(
            self,
            lr=rates[schedule] if self.lr is None else self.lr,
            schedule=schedule,
            batch=batch,
            epochs=self.epochs or usual_epochs,
        )

    def member_settings(self, members: int) -> np.ndarray:
        """[members, 2]: each one's learning rate and weight decay."""
        columns = [np.ravel(np.asarray(value, float)) for value in (self.lr, self.weight_decay)]
        if any(len(column) not in (1, members) for column in columns):
            raise AccelError(f"give one lr and weight decay, or one for each of {members} members")
        return np.stack([np.broadcast_to(column, members) for column in columns], axis=1)

    def described(self) -> dict[str, Any]:
        """As plain values, with the rule's settings spelt out."""
        described = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        del described["momentum"]
        name = self.optimizer if isinstance(self.optimizer, str) else type(self.rule).__name__
        return described | {"optimizer": name.lower()} | asdict(self.rule)
