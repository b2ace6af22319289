"""The tabular model's net and recipe. One recipe serves every table, scaled by its size."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, ClassVar

import numpy as np

from accel.backends.memory import ceil_div
from accel.data import Codec, Dataset, Rows, Splitter
from accel.errors import DataError, setting
from accel.families.family import Family, output_layers
from accel.families.problem import Problem
from accel.families.tabular.linear_member import LinearMember, has_room
from accel.families.tabular.stretching import stretch
from accel.families.tabular.training import FoldValidator, Plateau
from accel.families.tabular.variants import (
    FOLDS,
    VARIANTS,
    Variant,
    set_starts,
    variants_of,
    varied_recipe,
)
from accel.families.tabular.weighing import weigh
from accel.graph.net import Net, Node
from accel.layers import Dense, Dropout, Layer, PiecewiseLinear, ScaledDense
from accel.models.calibration import Calibration
from accel.models.model import Model
from accel.ops.functions import Activation
from accel.ops.losses import Loss
from accel.optim.rules import AveragedAdamW
from accel.training.history import History
from accel.training.hooks import Hooks
from accel.training.member_rows import MemberRows
from accel.training.recipe import Recipe
from accel.training.stages import adopt, parameters
from accel.training.train import run_training
from accel.training.trainer import Trainer

MAX_BINS, MIN_BINS, RAMP_BUDGET = 24, 4, 400
"""Each column of numbers gets so many ramps, fewer if all together would pass the budget."""
RAMP_HEIGHT = 0.7
INPUT_LIMIT = 3.0
"""In deviations. Ramps cover what lies beyond, and a linear term would overshoot there."""
SCALE_RATE = 30
DECAY_ROWS = 600
"""Divided by the rows, the weight decay at a batch of 64. It makes useless inputs fade."""
WORK, FORMAT_2_WORK = 1.3e12, 8e11
"""The floating-point operations that a table of up to 10,000 rows may take."""
LATENESS = 1.3
"""An average of nets does best later than one net does, since it cancels some overfitting."""
KNOT_ROWS = 20_000
MIN_BIN_ROWS = 8
MAX_RAMPED_COLUMNS = 600
WIDTH, FEW_OUTPUTS = 64, 10
"""A net with more outputs is twice as wide."""
DROPOUT = 0.03
"""Where the members do not differ in it."""
WIDE_INPUTS = 1000
"""With more, a model has half the members, since each is large."""

_log = logging.getLogger("accel")


def _spread_quantiles(values: np.ndarray, bins: int) -> np.ndarray:
    """No one value fills more than a bin, so a column of mostly zeros has knots among the rest."""
    distinct, counts = np.unique(values, return_counts=True)
    most = len(values) / bins
    for _ in range(8):
        most = max(np.minimum(counts, most).sum() / bins, MIN_BIN_ROWS)
    totals = np.cumsum(np.minimum(counts, most))
    return distinct[np.searchsorted(totals, np.linspace(0, totals[-1], bins + 1))]


def _knots(codec: Codec, x: np.ndarray) -> list[list[float]]:
    """For each feature, its quantiles if it is a column's number."""
    starts = np.cumsum([0, *(column.size for column in codec.columns)])
    numbers = [
        start for start, column in zip(starts, codec.columns, strict=False) if column.quantity
    ]
    bins = min(MAX_BINS, max(MIN_BINS, RAMP_BUDGET // max(len(numbers), 1)), len(x) // MIN_BIN_ROWS)
    knots: list[list[float]] = [[] for _ in range(x.shape[1])]
    for start in numbers if bins and len(numbers) <= MAX_RAMPED_COLUMNS else ():
        quantiles = _spread_quantiles(x[:, start], bins)
        if len(distinct := np.unique(quantiles.astype(float).round(5))) > 2:
            knots[start] = distinct.tolist()
    return knots


def _hidden_layers(problem: Problem) -> Sequence[Layer | Node]:
    """A resumed run keeps its own, whatever the defaults have become."""
    if (resumed := problem.resumed) and "dense1.scale" in resumed.net.slots:
        nodes = resumed.net.nodes
        return [nodes[name] for name in takewhile(lambda name: name != "dense3", nodes)]
    codec, rows = problem.codec, problem.train
    some = rows.take(slice(None, None, ceil_div(len(rows), KNOT_ROWS)))
    sample = codec.encode(replace(some, targets=None), sparse=True).x
    width = WIDTH if codec.outputs <= FEW_OUTPUTS else 2 * WIDTH
    return [
        Node("ramps", PiecewiseLinear(_knots(codec, sample), RAMP_HEIGHT, INPUT_LIMIT)),
        Node("dense1", ScaledDense(width, "relu", scale_rate=SCALE_RATE)),
        Dropout(DROPOUT),
        Dense(width, "relu"),
        Dropout(DROPOUT),
    ]


def _batch(rows: int) -> int:
    return min(rows, int(np.clip(2 ** round(math.log2(rows) / 2), 64, 512)))


def _fold_count(wanted: int, splitter: Splitter) -> int:
    if splitter.most_folds < 2:
        raise DataError(
            "all the rows with weight are one group, so none can be held out; "
            f"check {setting('group')}, or use {setting('model', 'mlp')}"
        )
    return min(wanted, splitter.most_folds)


def _with_scales_folded_in(model: Model) -> None:
    """The scales matter only in training, so the finished model has a plain dense layer."""
    net, named = model.net, parameters(model)
    first = net.nodes["dense1"]
    assert isinstance(first.layer, ScaledDense)
    plain = replace(first, layer=Dense(first.layer.size, first.layer.activation))
    model.net = Net(net.input_shape, [plain if n is first else n for n in net.nodes.values()])
    model.weights = np.empty((model.members, model.net.size), np.float32)
    adopt(
        model,
        named | {"dense1.weights": named["dense1.weights"] * named["dense1.scale"][..., None]},
    )


@dataclass(frozen=True)
class Tabular(Family):
    """An ensemble of MLPs. Each member holds out its own fold of the rows, and stops by it.

    So every row is trained on, and every row has an out-of-fold prediction. Those predictions
    weigh the members, which differ in their settings and may include a linear model.
    """

    loss: Loss | None = None
    output: Activation | None = None

    implied: ClassVar = {
        "activation": "relu",
        "clip": 0,
        "label_smoothing": 0,
        "shift": 0,
        "cutout": 0,
    }

    @property
    def takes_sparse(self) -> bool:
        return True

    def holds_out(self, dataset: Dataset) -> bool:
        return True

    def default_members(self, problem: Problem) -> int:
        members = 16 if 200 <= len(problem.train) <= 8000 else 8
        is_wide = math.prod(problem.codec.input_shape) > WIDE_INPUTS
        return members if is_wide or problem.by_row else 2 * members

    def refusal(self, name: str) -> str | None:
        if name in ("epochs", "seed", "time", "patience", "math", "bootstrap"):
            return None
        return (
            f"{setting('model', 'tabular')} has a recipe of its own; "
            f"for {setting(name)}, use {setting('model', 'mlp')}"
        )

    def recipe(self, problem: Problem, recipe: Recipe) -> Recipe:
        rows = len(problem.train)
        batch = _batch(rows)
        return recipe.with_defaults(
            optimizer=AveragedAdamW(beta2=0.95 if problem.by_row else 0.99, span=0.15),
            schedule="constant",
            batch=batch,
            lr=0.0045 * min(2, max(1, batch / 64) ** 0.5),
            weight_decay=min(DECAY_ROWS / rows * batch / 64, 0.5),
        )

    def build(self, problem: Problem, **model: Any) -> Model:
        codec, rows = problem.codec, len(problem.train)
        if codec.image_shape:
            raise DataError(f"{setting('model', 'tabular')} is for tables; for images try cnn")
        if rows < 2:
            raise DataError("there is one sample, and training needs two rows or more")
        last, loss = output_layers(codec, self.loss, self.output)
        net = Net(codec.input_shape, [*_hidden_layers(problem), *last])
        built = Model(net, loss, codec=codec, **model)
        built.about["family"] = "tabular"
        return built

    def train(
        self, model: Model, rows: Rows, validation: Rows | None, recipe: Recipe, hooks: Hooks
    ) -> History:
        splitter = Splitter.of_rows(rows)
        places = variants_of(model.restarts) * _members_differ(model, splitter, recipe)
        set_starts(model, [Variant() if splitter.by_row else VARIANTS[place] for place in places])
        return train_on_folds(model, rows, validation, recipe, hooks)

    def findings(self, model: Model) -> dict[str, Any]:
        return {name: model.about.get(name) for name in ("out_of_fold", "held_out")}


def _members_differ(model: Model, splitter: Splitter, recipe: Recipe) -> bool:
    """Not in a bootstrap or a sweep, nor under a loss that may have no scale to weigh them by."""
    is_swept = len(set(model.restarts)) < model.members
    return isinstance(model.loss, str) and not (splitter.by_row or recipe.bootstrap or is_swept)


def train_on_folds(
    model: Model,
    rows: Rows,
    validation: Rows | None,
    recipe: Recipe,
    hooks: Hooks,
    has_frozen: bool = False,
) -> History:
    """Train, weigh and score the members. Their own folds choose epochs, unless `validation` does.

    has_frozen: some layers must stay as they are, so none is rescaled or given a new linear model.
    """
    splitter = Splitter.of_rows(rows, model.scored_targets())
    differ = _members_differ(model, splitter, recipe)
    count = _fold_count(2 * FOLDS if model.members >= 2 * FOLDS and not differ else FOLDS, splitter)
    folds = splitter.folds(count, recipe.seed)
    _log.info("%s", splitter.describe(f"split: each net holds out one of {count} folds"))
    if splitter.by_row:  # such a run has chosen its epochs by the folds so far
        validation = None

    def parts() -> tuple[np.ndarray, np.ndarray]:
        """Each member's fold and variant."""
        return np.array(model.restarts) % count, variants_of(model.restarts) * differ

    linears, (left_out, variants) = [], parts()
    if differ and model.members > 1 and has_room(model):  # first, so that a time limit counts it
        linears.append(LinearMember.held_by(model, count))
        linears.append(None if has_frozen else LinearMember.fitted(model, rows, folds, count))
    epoch_work = 6 * model.members * model.net.multiplications() * len(rows)
    work = (FORMAT_2_WORK if splitter.by_row else WORK) * max(1, len(rows) / 10_000) ** 0.5
    epochs = int(np.clip(work / epoch_work, 3, 1000))
    if recipe.epochs in (None, epochs) and not recipe.patience:
        hooks = replace(hooks, callbacks=[Plateau(variants), *hooks.callbacks])
    recipe = recipe.with_defaults(epochs=epochs)
    recipe = varied_recipe(recipe, model.restarts) if differ else recipe
    own = MemberRows.of_folds(folds, left_out[:, None] != np.arange(count))
    trainer = Trainer(model, rows, recipe, model.device, member_rows=own)
    validator, is_ensemble = None, differ and model.members >= FOLDS
    if validation is None:
        lateness = LATENESS if is_ensemble else 1
        validator = FoldValidator(trainer, folds, left_out, variants, lateness)
    history = run_training(trainer, validation, hooks, validator=validator)
    _with_scales_folded_in(model)
    batches = weigh(model, rows, folds, *parts(), [*filter(None, linears)])
    if is_ensemble and not has_frozen:
        stretch(model, batches)
    model.match_totals(rows)
    # If some fold has no member, the score is not of every row.
    model.about["out_of_fold" if len(batches) == count else "held_out"] = {
        k: v for k, v in model.score_batches(batches).items() if k not in ("classes", "confusion")
    }
    model.calibration = Calibration.of(model.scored_targets(), batches, model.codec)
    return history
