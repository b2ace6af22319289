"""What a family of models is, and the output layers that most of them share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from accel.data import Codec, Rows
from accel.errors import AccelError, DataError
from accel.families.problem import Problem, Sources, load_problem
from accel.layers import Dense, Layer, Outputs
from accel.models.model import Model
from accel.ops.costs import Loss
from accel.ops.functions import SOFTMAX, Activation
from accel.training import loop
from accel.training.history import History
from accel.training.recipe import Recipe
from accel.training.trainer import Trainer
from accel.validation import check_int


@dataclass(frozen=True)
class Family(ABC):
    """A kind of model. Its fields are its options, named as on the command line."""

    labelled: ClassVar[bool] = True
    """Whether it needs targets."""
    averages: ClassVar[bool] = False
    """Whether it keeps all its members even where validation rows could pick the best."""

    def load(self, sources: Sources, seed: int) -> Problem:
        """Read, divide and code the data."""
        return load_problem(sources, seed)

    def usual_members(self) -> int:
        """How many nets to train when that is not said."""
        return 1

    def recipe(self, problem: Problem, given: dict[str, Any]) -> Recipe:
        """The recipe from the fields that were `given`, and the family's own defaults."""
        return Recipe(**given)

    @abstractmethod
    def build(self, problem: Problem, **model: Any) -> Model:
        """An untrained model. `model` holds the `members`, `seed` and `backend` of `Model`."""

    def train(
        self, model: Model, rows: Rows, validation: Rows | None, recipe: Recipe, hooks: loop.Hooks
    ) -> History:
        """Train the model in place."""
        return loop.run(Trainer(model, rows, recipe, model.device), validation, hooks)

    def findings(self, model: Model) -> dict[str, Any]:
        """What to add to the summary of a run."""
        return {}


def usual_rule(given: dict[str, Any]) -> bool:
    """Whether the optimiser and schedule are the defaults, which a family's own rate assumes."""
    return not given.keys() & {"optimizer", "schedule"}


def sizes(hidden: int | Sequence[int]) -> tuple[int, ...]:
    """The sizes of hidden layers, checked."""
    return tuple(
        check_int("a hidden size", n)
        for n in (hidden if isinstance(hidden, Sequence) else [hidden])
    )


def output_layers(
    codec: Codec, loss: Loss | None, output: Activation | None
) -> tuple[list[Layer], Loss]:
    """The last layers and the loss that suit the targets, where the user has not chosen them.

    Classes get softmax under cross-entropy, and sigmoids under squared error or "bce".
    """
    if not codec.targets:
        raise DataError("the data has no targets to learn; for that, use --model autoencoder")
    kinds = {target.kind for target in codec.targets}
    if loss in ("ce", "bce", "nll") and "class" not in kinds:
        raise AccelError(f"the loss {loss} is for classes; use mse, or give --task classify")
    if output not in (None, "linear") and "number" in kinds:
        raise AccelError(
            f"numbers are standardised, so {output} outputs cannot reach them; use linear"
        )
    if loss is None:
        loss = "ce" if "class" in kinds and output in (None, SOFTMAX, "sigmoid") else "mse"
    for_classes = output or (SOFTMAX if loss in ("ce", "nll") else "sigmoid")
    parts = [(t.size, for_classes if t.kind == "class" else "linear") for t in codec.targets]
    loss = "ce" if loss == "bce" else loss
    if len(parts) == 1 or (len(kinds) == 1 and parts[0][1] != SOFTMAX):
        return [Dense(codec.outputs, parts[0][1])], loss
    return [Dense(codec.outputs), Outputs(parts)], loss
