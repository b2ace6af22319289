"""From data to a trained, scored model in one call. `accel train` is a shell over it."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from accel.backends.choice import select_device
from accel.backends.device import Device
from accel.data import ReadOptions, Rows
from accel.data.options import DEFAULTS
from accel.errors import AccelError, DivergedError
from accel.families.catalogue import resolve
from accel.families.populations import chosen, own_checkpoint, train_population
from accel.families.problem import Problem, Sources
from accel.families.sweep import Sweep
from accel.models.model import Model
from accel.training.history import History
from accel.training.loop import NO_HOOKS, Hooks
from accel.validation import check_int

SWEEP_SHARE = 0.2
MAX_MEMBERS = 100_000

_log = logging.getLogger("accel")


@dataclass(frozen=True)
class Fitted:
    """A trained model. `summary` is what `accel train --json` prints."""

    model: Model
    history: History
    summary: dict[str, Any]
    problem: Problem


def scored(model: Model, problem: Problem, rows: Rows, validation: Rows | None) -> dict[str, Any]:
    """The summary's scores, all of the model as it now is."""
    train = model.evaluate(rows)
    if not math.isfinite(train["loss"]):
        raise DivergedError("training diverged, and nothing was saved; try a smaller --lr")
    scores: dict[str, Any] = {"train_loss": train["loss"], "train": train}
    scores["validation"] = validation and model.evaluate(validation)
    return scores | {"test": None if problem.test is None else model.evaluate(problem.test)}


def _restarts(members: int | None, replay: int | None, usual: int) -> range:
    first = 0 if replay is None else check_int("the restart to replay", replay, 0)
    count = (usual if replay is None else 1) if members is None else check_int("members", members)
    if first + count > 2**32 or count > MAX_MEMBERS:
        raise AccelError(f"a run is limited to {MAX_MEMBERS:,} members, numbered below 2**32")
    return range(first, first + count)


def fit(
    data: Any,
    y: Any = None,
    *,
    model: str | os.PathLike[str] | None = None,
    members: int | None = None,
    keep: int | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    replay: int | None = None,
    validation: Any = None,
    test: Any = None,
    weight: Any = None,
    class_weight: str | Mapping[Any, float] | None = None,
    reading: ReadOptions = DEFAULTS,
    backend: str | Device | None = None,
    hooks: Hooks = NO_HOOKS,
    **options: Any,
) -> Fitted:
    """Read `data`, build a `model` for it, train and score it.

    data: a path or a data set's name, or raw rows with their targets in `y`.
    members: how many nets to train at once. The model is their average or, where there are
        validation rows, that of the `keep` best: by default one, and for a series all.
    sweep: values of "lr", "weight_decay" or "hidden" to try, each with all the members.
    replay: the restart number of the first member.
    options: those of `accel train`, such as hidden=(300, 100), lr=0.01 or preset="nunn".
    """
    grid = Sweep.of(sweep, options)
    designs = [(design, *resolve(model, options | design)) for design in grid.grid("hidden")]
    _, family, given = designs[0]
    restarts = _restarts(members, replay, family.usual_members())
    extra = {"validation": SWEEP_SHARE} if grid and validation is None else {}
    train = data if y is None and weight is None else (data, y, weight)
    reading = replace(reading, labelled=family.labelled)
    sources = Sources(train, extra.get("validation", validation), test, reading, class_weight)
    device = select_device(backend)
    _log.info("using %s", device)
    problem = family.load(sources, given.get("seed", 0))
    if (grid or (keep is not None and check_int("keep", keep))) and problem.validation is None:
        raise AccelError("--sweep and --keep choose by validation rows; give --validation")
    populations = []
    for number, (design, own, given) in enumerate(designs):
        settings = [
            design | row | {"replay": r}
            for row in grid.grid("lr", "weight_decay")
            for r in restarts
        ]
        own_hooks = own_checkpoint(hooks, number, len(designs))
        populations.append(
            train_population(
                own, problem, sources, given, settings, device, own_hooks, len(designs) > 1
            )
        )
    best, table = populations[0], None
    if (
        grid
        or keep
        or (len(restarts) > 1 and problem.validation is not None and not family.averages)
    ):
        best, table = chosen(populations, keep or (len(restarts) if family.averages else 1), extra)
    assert best.model and best.history
    histories = [own.history for own in populations if own.history]
    summary = {
        "backend": device.backend,
        "device": device.name,
        "rows": len(best.rows),
        "epochs": best.history.epochs,
        "members": best.model.members,
        "compile_seconds": sum(history.compile_seconds for history in histories),
        "train_seconds": sum(history.train_seconds for history in histories),
        **scored(best.model, problem, best.rows, best.held_out),
        **best.family.findings(best.model),
    }
    return Fitted(best.model, best.history, summary | ({"sweep": table} if table else {}), problem)
