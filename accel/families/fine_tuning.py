"""Going on from a trained model: its net, its weights and its preprocessing."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from accel.data import Codec, Dataset, Rows
from accel.data.preprocessing.extending import extended_columns, feature_labels
from accel.data.values import listing
from accel.errors import AccelError, DataError, setting, unknown
from accel.families.convolutional.recipe import takes_muon, was_trained_by_muon, with_smoothing
from accel.families.convolutional.resnet import resnet_recipe
from accel.families.family import Family, output_layers, require_targets
from accel.families.feedforward import table_decay
from accel.families.problem import Problem, Sources, load_problem
from accel.families.series.family import adapt_series, load_series, series_recipe
from accel.families.series.model import SeriesModel
from accel.families.tabular.family import KNOT_ROWS, SCALE_RATE, Tabular, train_on_folds
from accel.families.widening import can_widen, first_layer, widened
from accel.graph.net import Net, Node
from accel.layers import Dense, Layer, Outputs, ScaledDense, Softmax
from accel.models.model import Model
from accel.ops.losses import Loss
from accel.optim.rules import AveragedAdamW
from accel.settings import names, option
from accel.training.history import History
from accel.training.hooks import Hooks
from accel.training.member_rows import MemberRows
from accel.training.recipe import PER_MEMBER, Recipe
from accel.training.stages import adopt, parameters
from accel.training.train import run_training
from accel.training.trainer import Trainer

RATE = 0.002
"""Lower than for a fresh net, so that the first steps do not undo what has been learnt."""
TABULAR_RATE = 0.001
MUON_RATE, MUON_EPOCHS = 0.006, 30
NEGLIGIBLE_RATE = 1e-20
"""Freezes a layer by rounding. The running average of the weights omits layers of rate 0."""

_log = logging.getLogger("accel")


def _output_labels(codec: Codec) -> list[tuple[str, Any]]:
    """What each output stands for. A lone target of classes may have changed its name."""
    labels: list[tuple[str, Any]] = []
    for target in codec.targets:
        name = "" if len(codec.targets) == 1 and target.classes else target.name
        labels += [(name, str(label)) for label in target.classes or [None]]
    return labels


def _rebuilt(model: Model, net: Net, loss: Loss, **settings: Any) -> Model:
    """An untrained model of the same class, with another net."""
    return type(model)(net, loss, **model.settings(), **settings)


def _with_new_outputs(start: Model, codec: Codec, **settings: Any) -> tuple[Model, str]:
    """An untrained model whose last dense layer suits `codec`, and that layer's name."""
    assert start.codec
    net, last = start.net, start.net.nodes[start.net.output]
    if isinstance(last.layer, Outputs | Softmax):
        last = net.nodes[last.inputs[0]]
    if not isinstance(last.layer, Dense) or last.layer.tied_to or not net.nodes[last.name].rate:
        raise AccelError(
            f"the targets differ from those of {setting('init')}, whose last layer cannot be "
            "replaced, since it is not a plain dense one; train a new model"
        )
    kinds = [[target.kind for target in one.targets] for one in (start.codec, codec)]
    if kinds[0] == kinds[1]:
        function = last.layer.function if last.name == net.output else None
        (dense, *heads), loss = output_layers(codec, start.loss, function)
    else:
        (dense, *heads), loss = output_layers(codec, None, None)
    body = [node for node in net.nodes.values() if node.name not in (last.name, net.output)]
    nodes: list[Layer | Node] = [*body, Node(last.name, dense, last.inputs), *heads]
    new_net = Net(net.input_shape, nodes, sequence=net.sequence)
    return _rebuilt(start, new_net, loss, codec=codec, **settings), last.name


def _with_scales(node: Node) -> Node:
    """The first layer as the tabular model trains it. Its scales start at 1."""
    assert isinstance(node.layer, Dense)
    layer = ScaledDense(node.layer.size, node.layer.activation, scale_rate=SCALE_RATE)
    return replace(node, layer=layer)


@dataclass(frozen=True, eq=False)
class FineTuned(Family):
    init: Model = option("start from this model's net, weights and preprocessing", "MODEL")
    freeze: str | Sequence[str] = option(
        "layers to hold fixed, as `accel inspect` names them; * matches any text",
        "NAMES",
        (),
        type=names,
        action="extend",
    )

    @property
    def trains_members_apart(self) -> bool:
        return not self._is_tabular

    def __post_init__(self) -> None:
        self._frozen()

    def _frozen(self) -> set[str]:
        layers = list(dict.fromkeys(slot.node for slot in self.init.net.slots.values()))
        frozen = set()
        for pattern in [self.freeze] if isinstance(self.freeze, str) else self.freeze:
            matching = [name for name in layers if name == pattern or fnmatchcase(name, pattern)]
            if not matching:
                raise unknown("layer to freeze", pattern, layers)
            frozen.update(matching)
        if frozen == set(layers):
            raise AccelError(f"{setting('freeze')} leaves no layer to train; leave out the last")
        return frozen

    @property
    def labelled(self) -> bool:
        return not self.init.reconstructs

    @property
    def takes_sparse(self) -> bool:
        return self._is_tabular

    def default_members(self, problem: Problem) -> int:
        return self.init.members

    @property
    def _is_tabular(self) -> bool:
        """Before models named their family, only a tabular one held these scores."""
        about = self.init.about
        return about.get("family") == "tabular" or "out_of_fold" in about or "held_out" in about

    def _extended(self, codec: Codec, rows: Dataset) -> Codec:
        """The coding of the inputs, with room for the new rows."""
        if not codec.columns:
            return codec
        columns = extended_columns(
            codec.columns,
            codec.input_table(rows),
            rows,
            "predict" if self.labelled else "reconstruct",
            can_widen(self.init),
        )
        added = {
            name for name, _ in set(feature_labels(columns)) - {*feature_labels(codec.columns)}
        }
        if added and (first := first_layer(self.init.net)) in self._frozen():
            message = "%s gained inputs, which cannot be learnt while %r is frozen"
            _log.warning(message, listing(sorted(added)), first)
        return replace(codec, columns=columns)

    def _start(self, problem: Problem) -> Model:
        """The model to start from, with the inputs that the problem has."""
        start = self.init.copy()
        start.codec = start.codec_or_identity()
        if not problem.codec.columns or not can_widen(start):
            return start
        resumed = problem.resumed  # a run that began with the old ramps goes on with them
        kept = resumed and resumed.net.nodes.get("ramps") == start.net.nodes.get("ramps")
        if kept or not self._is_tabular:
            return widened(start, problem.codec, None)
        some = problem.train.take(slice(None, None, math.ceil(len(problem.train) / KNOT_ROWS)))
        sample = problem.codec.encode(replace(some, targets=None), sparse=True).x
        return widened(start, problem.codec, sample)

    def load(self, sources: Sources, seed: int) -> Problem:
        sources = replace(sources, codec=sources.codec or self.init.codec_or_identity())
        # Patience gets rows of its own, since a recipe of the user's would hold out no folds.
        return load_problem(replace(sources, extend=self._extended), seed, lambda _: False)

    def holds_out(self, dataset: Dataset) -> bool:
        return self._is_tabular

    def _trains_as_tabular(self, problem: Problem, recipe: Recipe) -> bool:
        """Not if the user has chosen how to train, or a checkpoint was trained another way."""
        is_swept = any(map(recipe.varies, PER_MEMBER))
        if recipe.optimizer or recipe.schedule or is_swept or len(problem.train) < 2:
            return False
        resumed = problem.resumed
        return self._is_tabular and (resumed is None or "dense1.scale" in resumed.net.slots)

    def recipe(self, problem: Problem, recipe: Recipe) -> Recipe:
        # The weights also hold what the earlier rows taught, so the new ones count by their share.
        share = len(problem.train) / (len(problem.train) + self.init.about.get("rows", 0))
        if self._trains_as_tabular(problem, recipe):
            own = Tabular().recipe(problem, recipe.with_defaults(lr=TABULAR_RATE))
            if recipe.weight_decay is None and isinstance(own.weight_decay, float):
                return replace(own, weight_decay=own.weight_decay * share)
            return own
        if was_trained_by_muon(self.init) and takes_muon(recipe.optimizer):
            is_new = _output_labels(self.init.codec_or_identity()) != _output_labels(problem.codec)
            recipe = recipe.with_defaults(
                lr=round(MUON_RATE * (1 if is_new else max(share, 0.1)), 5),
            )
            recipe = with_smoothing(
                problem, recipe, self.init.about["recipe"].get("label_smoothing", 0)
            )
            return resnet_recipe(problem, recipe, self.init.net, MUON_EPOCHS)
        clip = 1.0 if self.init.net.sequence else None
        decay = table_decay(problem)
        return recipe.with_default_rate(RATE).with_defaults(clip=clip, weight_decay=decay)

    def build(self, problem: Problem, **model: Any) -> Model:
        start, codec = self._start(problem), problem.codec
        assert start.codec
        if self.labelled:
            require_targets(codec)
        old, new = _output_labels(start.codec), _output_labels(codec)
        replaced = None
        if old == new:
            built = _rebuilt(start, start.net, start.loss, codec=codec, **model)
        else:
            built, replaced = _with_new_outputs(start, codec, **model)
            if replaced in self._frozen():
                raise AccelError(f"{replaced!r} is made anew for these targets; do not freeze it")
            _log.info("the targets differ, so the output layer %r is new", replaced)
        start = start.copy([restart % start.members for restart in built.restarts])
        for name, slot in built.net.slots.items():
            if slot.node != replaced:
                built.set_parameter(name, start.parameter(name))
            elif name in start.net.slots:  # outputs that were there before keep their weights
                shared = [place for place, label in enumerate(new) if label in old]
                places = np.array([old.index(new[place]) for place in shared], int)
                built.parameter(name)[..., shared] = start.parameter(name)[..., places]
        if not replaced:
            built.member_shares = start.member_shares
            built.about |= {k: v for k, v in start.about.items() if k == "linear_member"}
        built.about |= {"family": "tabular"} if self._is_tabular else {}
        return built

    def _copies(self, model: Model) -> np.ndarray:
        """Which members start as an earlier restart does, whether or not that is among them."""
        old, new = (_output_labels(one.codec_or_identity()) for one in (self.init, model))
        return (np.array(model.restarts) >= self.init.members) & (old == new)

    def train(
        self, model: Model, rows: Rows, validation: Rows | None, recipe: Recipe, hooks: Hooks
    ) -> History:
        """Layers are frozen in a copy of the net, so that the saved model can train whole again."""
        net, frozen = model.net, self._frozen()
        as_tabular = self._is_tabular and isinstance(recipe.rule, AveragedAdamW)
        still = NEGLIGIBLE_RATE if as_tabular else 0
        nodes = [replace(n, rate=still) if n.name in frozen else n for n in net.nodes.values()]
        if as_tabular:
            nodes = [_with_scales(node) if node.name == "dense1" else node for node in nodes]
        learner = _rebuilt(
            model,
            Net(net.input_shape, nodes, sequence=net.sequence, output=net.output),
            model.loss,
            members=model.restarts,
            seed=model.seed,
            codec=model.codec,
            backend=model.backend,
        )
        learner.about, learner.member_shares = model.about, model.member_shares
        adopt(learner, parameters(model))
        if not as_tabular:
            own = MemberRows.of_copies(learner, recipe, len(rows), self._copies(model))
            trainer = Trainer(learner, rows, recipe, model.device, member_rows=own)
            history = run_training(trainer, validation, hooks)
        else:
            history = train_on_folds(learner, rows, validation, recipe, hooks, bool(frozen))
            # A negligible rate still moves a weight of 0.
            start = parameters(model.copy([*map(model.restarts.index, learner.restarts)]))
            adopt(learner, {k: v for k, v in start.items() if net.slots[k].node in frozen})
            # Its scales have been folded in.
            thawed = [replace(n, rate=net.nodes[n.name].rate) for n in learner.net.nodes.values()]
            model.net = Net(net.input_shape, thawed)
        model.restarts, model.about = learner.restarts, learner.about
        model.member_shares = learner.member_shares
        model.codec, model.calibration = learner.codec, learner.calibration
        model.weights = np.empty((learner.members, model.net.size), np.float32)
        adopt(model, parameters(learner))
        return history

    def findings(self, model: Model) -> dict[str, Any]:
        return Tabular().findings(model) if self._is_tabular else {}


class FineTunedForecaster(FineTuned):
    init: SeriesModel

    def load(self, sources: Sources, seed: int) -> Problem:
        sources = replace(sources, codec=sources.codec or self.init.codec)
        return load_series(sources, self.init.window, self.init)

    def recipe(self, problem: Problem, recipe: Recipe) -> Recipe:
        return super().recipe(problem, series_recipe(problem, recipe))

    def _start(self, problem: Problem) -> Model:
        if _output_labels(self.init.codec) != _output_labels(problem.codec):
            raise DataError(f"a series must have the targets that {setting('init')} has")
        start = self.init.copy()
        start.marks, start.validation_marks = dict(start.marks), dict(start.validation_marks)
        adapt_series(start, problem)
        return start


def fine_tuning(init: Model) -> type[FineTuned]:
    """The family that goes on from a model of this kind."""
    refusals = {
        "belief": f"to start from a belief net, use {setting('pretrain')}",
        "ordered": "a net with recurrent synapses goes on training with accel.train",
        "grouped": "this model has a net for each group; take one out with `accel export --group`",
    }
    if refusal := refusals.get(init.kind.split()[0]):
        raise AccelError(refusal)
    return FineTunedForecaster if init.kind == "series" else FineTuned
