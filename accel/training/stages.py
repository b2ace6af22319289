"""A run in stages, each a training run of its own that hands its parameters on by name."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from accel.backends.device import Device
from accel.data import Rows
from accel.errors import AccelError, DivergedError
from accel.graph.net import Net
from accel.graph.serialisation import describe_net
from accel.layers import Dense
from accel.models import file
from accel.models.model import Model
from accel.training import loop
from accel.training.history import History
from accel.training.recipe import Recipe
from accel.training.trainer import Trainer

Arrays = dict[str, np.ndarray]
HANDED = "handed/"


class StageTrainer(Trainer):
    """A trainer whose checkpoints also hold what the stages before it left."""

    earlier: Mapping[str, np.ndarray]

    def state(self) -> Arrays:
        return super().state() | dict(self.earlier)


@dataclass(frozen=True)
class Stage:
    """`net` trains on `rows`. Without a net, the run's own model does."""

    name: str
    rows: Rows
    recipe: Recipe
    net: Net | None = None
    trainer: Callable[[Model, Rows, Recipe, Device], StageTrainer] = StageTrainer


@dataclass
class StagedHistory(History):
    """The epochs of all the stages. Only the last has validation losses."""

    stages: list[str] = field(default_factory=list)

    def table(self) -> dict[str, list]:
        return super().table() | {"stage": self.stages}


def parameters(model: Model) -> Arrays:
    """A copy of each parameter, by name. A tied node gets the weights that it would have untied."""
    named = {name: model.parameter(name).copy() for name in model.net.slots}
    for node in model.net.nodes.values():
        if node.layer.shares_with:
            shared = named[f"{node.layer.shares_with}.weights"]
            turned = isinstance(node.layer, Dense)
            named[f"{node.name}.weights"] = shared.swapaxes(1, 2) if turned else shared
    return named


def adopt(model: Model, named: Mapping[str, np.ndarray]) -> None:
    """Set those of the model's parameters that are among `named`."""
    for name in model.net.slots.keys() & named.keys():
        model.parameter(name)[...] = named[name]


@dataclass
class _Past:
    """What the finished stages left. `epochs` has a row for each: stage, seconds, losses."""

    stage: int
    handed: Arrays
    epochs: np.ndarray

    def arrays(self, design: np.ndarray) -> Arrays:
        own = {"stage": np.array([self.stage]), "epochs": self.epochs, "design": design}
        return own | {HANDED + name: values for name, values in self.handed.items()}

    def add(self, history: History) -> None:
        before = self.epochs[-1, 1] if len(self.epochs) else 0.0
        columns = np.full(history.epochs, self.stage), np.add(history.seconds, before)
        self.epochs = np.vstack([self.epochs, np.column_stack([*columns, history.train_losses])])
        self.stage += 1


def _design(model: Model, stages: Sequence[Stage]) -> np.ndarray:
    """A digest of the stages' settings, since each one's checkpoint knows only its own."""
    described = [
        (s.name, describe_net(s.net or model.net), s.recipe.described(), len(s.rows))
        for s in stages
    ]
    return np.frombuffer(hashlib.sha256(json.dumps(described).encode()).digest(), np.uint8)


def _resumed(path: str, design: np.ndarray) -> _Past:
    state = file.read(path)[2]
    if not {"stage", "epochs"} <= state.keys() or not np.array_equal(
        state.get("design", []), design
    ):
        raise AccelError(
            f"cannot resume {path}: it is not a checkpoint of a run with these stages.\n"
            "Give the same data and settings, or start afresh without --resume."
        )
    handed = {n.removeprefix(HANDED): a for n, a in state.items() if n.startswith(HANDED)}
    return _Past(int(state["stage"][0]), handed, state["epochs"])


def _whole_history(past: _Past, stages: Sequence[Stage], last: History) -> StagedHistory:
    whole = StagedHistory(
        last.members, list(past.epochs[:, 2:]), seconds=past.epochs[:, 1].tolist()
    )
    whole.stages = [stages[int(number)].name for number in past.epochs[:, 0]]
    before = whole.epochs - last.epochs
    if last.validation_losses:
        whole.validation_losses = [np.full(last.members, np.nan)] * before + last.validation_losses
        whole.best_losses, whole.best_epochs = last.best_losses, last.best_epochs + before
    whole.failed = last.failed
    return whole


def run_stages(
    model: Model, stages: Sequence[Stage], start: Arrays, validation: Rows | None, hooks: loop.Hooks
) -> History:
    """Train stage after stage from the parameters in `start`, and put the result in `model`.

    Validation is for the last stage, if that trains `model` itself.
    """
    where, design = hooks.checkpointing, _design(model, stages)
    past, compiling = _Past(0, start, np.empty((0, 2 + model.members))), 0.0
    if where and where.resume and os.path.exists(where.path):
        past = _resumed(os.fspath(where.path), design)
    for stage in stages[past.stage :]:
        own = model
        if stage.net is not None:
            own = Model(stage.net, "mse", members=model.restarts, seed=model.seed)
        adopt(own, past.handed)
        trainer = stage.trainer(own, stage.rows, stage.recipe, model.device)
        trainer.earlier = past.arrays(design)
        history = loop.run(trainer, None if stage.net else validation, hooks)
        if stage.net and history.failed.any():
            raise DivergedError(f"{stage.name} diverged, and nothing was saved; try a smaller --lr")
        past.add(history)
        past.handed = past.handed | parameters(own)
        compiling += history.compile_seconds
        hooks = replace(hooks, checkpointing=where and replace(where, resume=False))
    adopt(model, past.handed)
    model.about = own.about | model.about
    whole = _whole_history(past, stages, history)
    whole.compile_seconds = compiling
    return whole
