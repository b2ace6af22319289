"""Training each design of a run as one population, and choosing among the members."""

import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from accel.backends.device import Device
from accel.data import Rows, class_weights
from accel.errors import DivergedError
from accel.families.family import Family
from accel.families.problem import Problem, Sources
from accel.families.sweep import ranked_row
from accel.models.model import Model
from accel.training.checkpoints import Checkpointing
from accel.training.history import History
from accel.training.loop import Hooks

_log = logging.getLogger("accel")


def coded_rows(model: Model, problem: Problem, sources: Sources) -> tuple[Rows, Rows | None]:
    """The training and validation rows as the net's numbers, with their class weights."""

    def coded(raw: Any) -> Rows:
        return class_weights(model.rows(raw), problem.codec, sources.class_weight)

    return coded(problem.train), None if problem.validation is None else coded(problem.validation)


@dataclass(frozen=True)
class Population:
    """Members of one design, trained. `settings` has a row for each, failed or not."""

    family: Family
    model: Model | None
    history: History | None
    settings: list[dict[str, Any]]
    rows: Rows
    held_out: Rows | None

    def ranked(self, extra: Mapping[str, Any]) -> list[tuple[dict[str, Any], int | None]]:
        """Each member's row of the table, with its place in the model if it lasted."""
        places = itertools.count()
        table = []
        for member, settings in enumerate(self.settings):
            place, score = None, None
            if self.model and self.history and not self.history.failed[member]:
                place = next(places)
                score = self.model.copy([place]).evaluate(self.held_out)
            table.append((ranked_row(settings | dict(extra), score), place))
        return table


def own_checkpoint(hooks: Hooks, number: int, designs: int) -> Hooks:
    """Each of several designs has a numbered checkpoint. One that has none yet starts afresh."""
    where = hooks.checkpointing
    if where is None or designs == 1:
        return hooks
    first = Path(where.path)
    path = first.with_stem(f"{first.stem}.{number + 1}")
    return replace(
        hooks, checkpointing=Checkpointing(path, where.regular, where.resume and path.exists())
    )


def train_population(
    family: Family,
    problem: Problem,
    sources: Sources,
    given: dict[str, Any],
    settings: list[dict[str, Any]],
    device: Device,
    hooks: Hooks,
    may_fail: bool,
) -> Population:
    swept = {
        k: tuple(row[k] for row in settings) for k in ("lr", "weight_decay") if k in settings[0]
    }
    recipe, restarts = family.recipe(problem, given | swept), [row["replay"] for row in settings]
    model = family.build(problem, members=restarts, seed=recipe.seed, backend=device)
    rows, held_out = coded_rows(model, problem, sources)
    try:
        history = family.train(model, rows, held_out, recipe, hooks)
    except DivergedError:
        if not may_fail:
            raise
        return Population(family, None, None, settings, rows, held_out)
    if failed := int(history.failed.sum()):
        _log.warning("%d of %d members diverged, and were dropped", failed, history.members)
    return Population(family, model, history, settings, rows, held_out)


def chosen(
    populations: list[Population], keep: int, extra: Mapping[str, Any]
) -> tuple[Population, list[dict[str, Any]]]:
    """The design with the best member, cut down to its `keep` best; and the ranked table."""
    table = [(row, own, place) for own in populations for row, place in own.ranked(extra)]
    table.sort(key=lambda entry: entry[0]["loss"])
    best = table[0][1]
    if best.model is None or table[0][2] is None:
        raise DivergedError("training diverged with every setting; try smaller learning rates")
    places = [place for _, own, place in table if own is best and place is not None]
    model = best.model.copy(places[:keep])
    if "recipe" in model.about and keep == 1:
        model.about["recipe"] |= {
            k: v for k, v in table[0][0].items() if k in ("lr", "weight_decay")
        }
    return replace(best, model=model), [row for row, *_ in table]
