"""`fit` with `per`: divide the rows, train the groups, join their nets and score them."""

import copy
import hashlib
import logging
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from accel.backends.device import Device
from accel.data.preprocessing.columns import expecting_outliers
from accel.data.values import counted, listing
from accel.errors import AccelError, DataError, DivergedError, setting
from accel.families.autoencoder.family import Autoencoder
from accel.families.catalogue import ModelChoice, resolve
from accel.families.family import Family
from accel.families.feedforward import Mlp
from accel.families.grouped.groups import Division, Group, divide, few_warnings
from accel.families.grouped.model import GroupedAutoencoder, GroupedModel
from accel.families.grouped.scores import groups_text
from accel.families.grouped.training import DIVERGED, GroupResult, Results, each_part
from accel.families.problem import PATIENCE_SHARE, Sources
from accel.families.rbf.family import RbfNet
from accel.families.results import Fitted, SplitMetrics
from accel.models.calibration import calibrate
from accel.models.loading import load
from accel.models.model import Model
from accel.models.scores import Metrics
from accel.progress import tracked
from accel.settings import option
from accel.timing import Clock, counted_as, running
from accel.training.checkpoints import Checkpoint
from accel.training.cluster import Cluster, host_device
from accel.training.history import History
from accel.training.hooks import Hooks
from accel.training.interrupts import Guard, Interrupted, guarded, held_interrupt
from accel.training.recipe import PER_MEMBER, Recipe

_log = logging.getLogger("accel")


@dataclass(frozen=True)
class Grouping:
    """The setting that asks for a net for each group."""

    per: str | int | None = option("train a net for each value of this column", "COLUMN")


@dataclass(frozen=True, repr=False, kw_only=True)
class FittedGroups(Fitted):
    """Its history has a member for each group. One that ended early keeps its last losses."""

    model: GroupedModel

    def describe_scores(self) -> str:
        groups = groups_text(self.findings["groups"], self.model.column)
        return f"{groups}\n\n{super().describe_scores()}"

    def describe_run(self) -> str:
        return f"{self.model.members:,} nets, for up to {super().describe_run()}"


def _resolve(
    model: ModelChoice, options: Mapping[str, Any], others: Iterable[str], hooks: Hooks
) -> tuple[Family, Recipe]:
    """others: the settings beside the model's that were given, none of which apply."""
    asked = [
        *others,
        *(name for name in ("init", "pretrain", "window", "bootstrap") if options.get(name)),
    ]
    asked += ["profile"] * hooks.profile
    if asked:
        raise AccelError(f"{setting(asked[0])} does not combine with {setting('per')}; omit one")
    if hooks.after_epoch or hooks.callbacks:
        raise AccelError(
            f"with {setting('per')} the groups share no epochs, so hooks cannot follow those; "
            "use Hooks(on_progress=...)"
        )
    family, recipe = resolve("mlp" if model is None else model, options)
    if type(family) not in (Mlp, RbfNet, Autoencoder):
        raise AccelError(f"{setting('per')} is for the models mlp, rbf and autoencoder")
    if varied := [name for name in PER_MEMBER if recipe.varies(name)]:
        raise AccelError(f"with {setting('per')}, give one {setting(varied[0])} for all the groups")
    return family, recipe


def joined(design: Model, division: Division, results: Results) -> GroupedModel:
    """One model of the groups that have results. design: the family's, for the whole table."""
    design = copy.copy(design)
    design.codec = division.whole.codec
    nets = {place: result.model for place, result in results.items() if result.model}
    failures = division.refused | {p: r.failure for p, r in results.items() if not r.model}
    kind = GroupedAutoencoder if design.reconstructs else GroupedModel
    return kind(design, division.column, nets, failures)


class _Saved:
    """The results so far, which are also the checkpoint. A broken population starts again."""

    def __init__(
        self, design: Model, division: Division, family: Family, recipe: Recipe, hooks: Hooks
    ) -> None:
        self._design, self._division = design, division
        self.results: Results = {}
        self._checkpoint = None
        if (where := hooks.checkpointing) is None:
            return

        def identity() -> dict[str, Any]:
            parts = (rows for group in division.groups for rows in (group.rows, group.validation))
            prints = " ".join(rows.fingerprint() if rows else "-" for rows in parts)
            plain = {k: v for k, v in vars(family).items() if isinstance(v, str | int | float)}
            data = hashlib.sha256(prints.encode()).hexdigest()
            return plain | recipe.described() | {"patience": recipe.patience, "the data": data}

        self._checkpoint = Checkpoint(where, joined(design, division, {}), identity)
        if where.resumes:
            with self._checkpoint.restoring() as state:
                self._restore(load(where.path), state)

    def _restore(self, model: Any, state: Mapping[str, np.ndarray]) -> None:
        self.results = {place: GroupResult(None, why) for place, why in model.failures.items()}
        curves = np.split(state["losses"], np.cumsum(state["epochs"][:, 0])[:-1], axis=1)
        each = zip(model.nets.items(), curves, state["epochs"][:, 1].tolist(), strict=False)
        self.results |= {p: GroupResult(net, "", curve, kept) for (p, net), curve, kept in each}

    def _write(self) -> Path:
        assert self._checkpoint
        trained = [result for _, result in sorted(self.results.items()) if result.model]
        state = {
            "losses": np.hstack([np.empty((2, 0)), *(result.losses for result in trained)]),
            "epochs": np.array([(r.losses.shape[1], r.kept_epoch) for r in trained], np.int64),
        }
        state["epochs"] = state["epochs"].reshape(-1, 2)
        return self._checkpoint.write(joined(self._design, self._division, self.results), state)

    def add(self, results: Results, guard: Guard) -> None:
        self.results = self.results | results
        if checkpoint := self._checkpoint:
            guard.unsaved[Path(checkpoint.where.path)] = self._write
            is_last = all(group.place in self.results for group in self._division.groups)
            if checkpoint.is_due() or (is_last and checkpoint.where.regular):
                self._write()


def _finish(model: GroupedModel, groups: list[Group]) -> dict[int, np.ndarray]:
    """Complete each net as `fit` does. Gives what is `measured` on the training rows."""
    measured = {}
    for group in tracked(groups, "scoring"):
        own = model.nets[group.place]
        with model.borrowed(group.place) as net:
            net.match_totals(group.rows)
            calibrate(net, group.validation)
            own.codec, own.calibration = net.codec, net.calibration
            own.about = own.about | {"group": model.labels[group.place]}
            rows = group.problem.train if model.reconstructs else group.rows
            measured[group.place] = model.measured(net, rows)
    return measured


def _scores(model: GroupedModel, division: Division, results: Results) -> SplitMetrics:
    """Also gives the model each group's score. Groups that have no net are left out."""
    whole, groups = division.whole, [g for g in division.groups if g.place in model.nets]
    groups.sort(key=lambda group: len(group.rows))  # so that neighbours share a forward pass
    with few_warnings(len(groups)):
        measured = _finish(model, groups)
    index = np.concatenate([group.index for group in groups])
    places = np.repeat(list(measured), [len(group.index) for group in groups])
    targets = replace(whole.train, inputs=whole.train.inputs.select(())).take(index)
    train, each = model.score(targets, places, np.concatenate([*measured.values()]))
    held_out = [g.validation_index for g in groups if g.validation_index is not None]
    validation = None
    if held_out:
        with expecting_outliers():  # coding them has reported those
            validation = model.evaluate(whole.validation.take(np.concatenate(held_out)))
    table = validation.pop("groups") if validation else []
    validated = {row["group"]: row for row in table if row.keys() - {"group", "rows"}}
    for place, own in each.items():
        held = validated.get(model.labels[place])
        score = {k: v for k, v in (held or own).items() if k not in ("group", "rows")}
        on = {"on": "validation", "held_out": held["rows"]} if held else {"on": "training"}
        kept = {"kept_epoch": results[place].kept_epoch}
        model.scores[place] = {"rows": own["rows"]} | score | on | kept
    sets = {"training": train, "validation": validation, "test": _test_score(model, whole.test)}
    scores = {name: score for name, score in sets.items() if score}
    return SplitMetrics.judged(scores, whole, whole.train.weight is not None)


def _history(model: GroupedModel, results: Results, seconds: float) -> History:
    trained = [results[place] for place in model.nets]
    epochs = max(result.losses.shape[1] for result in trained)
    curves = np.empty((2, epochs, len(trained)), np.float32)
    for member, result in enumerate(trained):
        own = result.losses.shape[1]
        curves[:, :own, member], curves[:, own:, member] = result.losses, result.losses[:, -1:]
    history = History(
        model, list(curves[0]), seconds=np.linspace(0, seconds, epochs + 1)[1:].tolist()
    )
    if not np.isnan(curves[1]).all():
        history.validation_losses = list(np.where(np.isnan(curves[1]), curves[0], curves[1]))
        history.best_epochs[:] = [result.kept_epoch for result in trained]
    reasons = {result.stopped_by for result in trained}
    history.stopped_by = "time" if "time" in reasons else min(reasons)
    return history


def _report_failures(model: GroupedModel) -> None:
    if not model.nets and DIVERGED in model.failures.values():
        raise DivergedError(
            f"training diverged in every group, and nothing was saved; lower {setting('lr')}"
        )
    for why in list(dict.fromkeys(model.failures.values()))[:5]:
        labels = listing(repr(model.labels[p]) for p, own in model.failures.items() if own == why)
        if not model.nets:
            raise DataError(f"no group can be trained; {model.column} {labels}: {why}")
        _log.warning("%s %s got no net: %s", model.column, labels, why)


def _test_score(model: GroupedModel, test: Any) -> Metrics | None:
    if test is None:
        return None
    if lost := len(test) - len(kept := np.flatnonzero(model.has_net(test))):
        _log.warning("the test score leaves out %s of groups with no net", counted(lost, "row"))
    if not len(kept):
        return None
    return {key: value for key, value in model.evaluate(test.take(kept)).items() if key != "groups"}


def fit_groups(
    model: ModelChoice,
    options: dict[str, Any],
    others: Iterable[str],
    sources: Sources,
    place: Device | Cluster,
    hooks: Hooks,
) -> FittedGroups:
    """options: `per`, and those of the model. others: any further settings, which are refused."""
    per = options.pop("per")
    family, recipe = _resolve(model, options, others, hooks)
    sources = replace(sources, options=replace(sources.options, labelled=family.labelled))
    if recipe.patience and sources.validation is None:
        sources = replace(sources, patience_share=PATIENCE_SHARE)
    if hooks.checkpointing:
        hooks.checkpointing.check()
    device = host_device(place)
    _log.info("using %s", place)
    with guarded() as guard, running(Clock(recipe.time)) as clock:
        with counted_as("reading"):
            division = divide(sources, per, recipe.seed)
        with expecting_outliers():  # far for the whole table says nothing of a group
            design = family.build(division.sample, seed=recipe.seed, backend=device)
        if design.loss is getattr(family, "loss", None):
            design.use_units_in_loss()
        saved = _Saved(design, division, family, recipe, hooks)
        waiting = [group for group in division.groups if group.place not in saved.results]
        with closing(each_part(family, recipe, waiting, place, hooks)) as parts:
            for results in parts:
                saved.add(results, guard)
        whole = joined(design, division, saved.results)
        _report_failures(whole)
        scores = _scores(whole, division, saved.results)
        whole.about = {"rows": scores.train["rows"], "per": division.column}
        history = _history(whole, saved.results, clock.seconds())
        with held_interrupt() as interrupt:
            guard.history = history
            if hooks.after_training:
                hooks.after_training(history)
                guard.unsaved.clear()
        if interrupt.is_set():
            raise Interrupted
        return FittedGroups(
            model=whole,
            history=history,
            problem=division.whole,
            scores=scores,
            findings={"groups": whole.ranking()},
            place=(place.backend, place.name),
            compile_seconds=clock.seconds("compiling"),
            train_seconds=clock.seconds(),
        )
