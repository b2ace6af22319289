"""Going on from a trained model: its net, its weights and its preprocessing."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from accel.data import Codec, Rows
from accel.errors import AccelError, DataError, setting, unknown
from accel.families.family import Family, output_layers, require_targets
from accel.families.feedforward import table_decay
from accel.families.problem import Problem, Sources
from accel.families.series.family import SeriesProblem, load_series, remembering, series_recipe
from accel.families.series.model import SeriesModel
from accel.graph.net import Net, Node
from accel.layers import Dense, Layer, Outputs, Softmax
from accel.models.model import Model
from accel.ops.costs import Loss
from accel.training.history import History
from accel.training.hooks import Hooks
from accel.training.recipe import Recipe
from accel.training.stages import adopt, parameters

RATE = 0.002
"""Lower than for a fresh net, so that the first steps do not undo what has been learnt."""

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


@dataclass(frozen=True, eq=False)
class FineTuned(Family):
    """init: the model to start from. freeze: names or patterns of the layers to hold fixed."""

    init: Model
    freeze: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.init.kind == "belief":
            raise AccelError(f"to start from a belief net, use {setting('pretrain')}")
        if self.init.kind == "ordered":
            raise AccelError("a net with recurrent synapses goes on training with accel.train")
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
        return self.init.kind != "autoencoder"

    def default_members(self, problem: Problem) -> int:
        return self.init.members

    def load(self, sources: Sources, seed: int) -> Problem:
        sources = replace(sources, codec=sources.codec or self.init.codec_or_identity())
        if isinstance(self.init, SeriesModel):
            return load_series(sources, self.init.window, self.init)
        return super().load(sources, seed)

    def recipe(self, problem: Problem, recipe: Recipe) -> Recipe:
        clip = 1.0 if self.init.net.sequence else None
        decay = table_decay(problem)
        if isinstance(problem, SeriesProblem):
            recipe = series_recipe(problem, recipe)
        return recipe.with_default_rate(RATE).with_defaults(clip=clip, weight_decay=decay)

    def build(self, problem: Problem, **model: Any) -> Model:
        start, codec = self.init.copy(), problem.codec
        start.codec = start.codec_or_identity()
        if self.labelled:
            require_targets(codec)
        old, new = _output_labels(start.codec), _output_labels(codec)
        replaced = None
        if old == new:
            built = _rebuilt(start, start.net, start.loss, codec=codec, **model)
        elif isinstance(start, SeriesModel):
            raise DataError(f"a series must have the targets that {setting('init')} has")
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
        if isinstance(built, SeriesModel):
            built.band = None  # its backtests were of other rows
            remembering(built, problem)
        return built

    def train(
        self, model: Model, rows: Rows, validation: Rows | None, recipe: Recipe, hooks: Hooks
    ) -> History:
        """Layers are frozen in a copy of the net, so that the saved model can train whole again."""
        net, frozen = model.net, self._frozen()
        nodes = [replace(n, rate=0) if n.name in frozen else n for n in net.nodes.values()]
        learner = _rebuilt(
            model,
            Net(net.input_shape, nodes, sequence=net.sequence, output=net.output),
            model.loss,
            members=model.restarts,
            seed=model.seed,
            codec=model.codec,
            backend=model.backend,
        )
        adopt(learner, parameters(model))
        history = super().train(learner, rows, validation, recipe, hooks)
        model.restarts, model.about = learner.restarts, learner.about
        model.weights = np.empty_like(learner.weights)
        adopt(model, parameters(learner))
        return history
