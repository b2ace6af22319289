"""From data to a searched, scored model in one call. `accel search` is a shell over it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from accel.backends.choice import select_device
from accel.backends.cpu import CpuDevice
from accel.backends.device import Device
from accel.data import ReadOptions
from accel.data.options import DEFAULTS
from accel.errors import AccelError, DivergedError
from accel.families.feedforward import Mlp
from accel.families.fitting import scored
from accel.families.populations import coded_rows
from accel.families.problem import Sources
from accel.families.sweep import Sweep, ranked_row
from accel.ops.costs import Loss
from accel.ops.functions import Activation
from accel.search.cluster import Cluster
from accel.search.searching import Found, search_net
from accel.search.settings import Search
from accel.search.state import SearchState
from accel.training.checkpoints import Checkpointing, Interrupted

DEFAULT_HIDDEN = (16,)
NUMPY_WORK = 2e9
"""Up to this many multiply-adds, numpy scores a model sooner than kernels compile."""


def _swept(
    run: Callable[..., Found], grid: Sweep, search: Search
) -> tuple[list[dict[str, Any]], list[Found]]:
    """The ranked table of every setting, and the short searches behind it."""
    designs, table, trials = grid.grid("hidden", "lr"), [], []
    decays = grid.values.get("weight_decay", search.weight_decay)
    # Each search gives half its time to scoring, and these do little else.
    brief = replace(
        search, restarts=1, time=search.time and search.time / len(designs), weight_decay=decays
    )
    for design in designs:
        try:
            trials.append(run(design, replace(brief, goal=None, target_error=None), None))
        except DivergedError:
            table.append(ranked_row(design, None))
            continue
        if trials[-1].state.reason == "interrupted":
            raise Interrupted
        table += [
            ranked_row(design | {"weight_decay": s["weight_decay"]}, s) for s in trials[-1].ranking
        ]
    table.sort(key=lambda row: row["loss"])
    if not trials:
        raise DivergedError("training diverged with every setting, and nothing was saved")
    if not table or "weight_decay" not in table[0]:
        raise AccelError("a sweep needs rows to hold out, and the time to score a setting on them")
    return table, trials


def search_table(
    data: Any,
    y: Any = None,
    *,
    hidden: Sequence[int] | None = None,
    activation: Activation = "tanh",
    output: Activation | None = None,
    loss: Loss | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    validation: Any = None,
    test: Any = None,
    weight: Any = None,
    class_weight: str | Mapping[Any, float] | None = None,
    reading: ReadOptions = DEFAULTS,
    backend: str | Device | Cluster | None = None,
    checkpointing: Checkpointing | None = None,
    on_progress: Callable[[SearchState], None] | None = None,
    **settings: Any,
) -> Found:
    """Read `data`, search restarts of a dense net on it, and score the kept nets.

    data: a path or a data set's name, or raw rows with their targets in `y`.
    validation: None cross-validates; 0 holds nothing out; or a share of the rows, or other rows.
    sweep: values of "hidden", "lr" or "weight_decay" to choose among, on held-out rows.
    settings: the fields of `Search`.
    """
    search, grid = Search(**settings), Sweep.of(sweep, settings | {"hidden": hidden})
    cluster = backend if isinstance(backend, Cluster) else None
    device = CpuDevice() if isinstance(backend, Cluster) else select_device(backend)
    where = cluster or device
    logging.getLogger("accel").info("using %s", where)
    family = Mlp(activation, output, loss, hidden=DEFAULT_HIDDEN if hidden is None else hidden)
    train = data if y is None and weight is None else (data, y, weight)
    sources = Sources(train, validation, test, reading, class_weight)
    if grid and sources.share == 0:
        raise AccelError("--sweep chooses by held-out rows, so it cannot go with --validation 0")
    problem = family.load(sources, search.seed)
    rows, held_out = coded_rows(family.build(problem), problem, sources)
    searching = partial(
        search_net,
        validation=held_out,
        cross_validate=validation is None,
        sourcing=cluster,
        on_progress=on_progress,
    )

    def run(chosen: Mapping[str, Any], own: Search, saving: Checkpointing | None) -> Found:
        design = replace(family, hidden=chosen.get("hidden", family.hidden))
        own = replace(own, **{key: chosen[key] for key in ("lr", "weight_decay") if key in chosen})
        return searching(
            design.build(problem, seed=own.seed, backend=device), rows, own, checkpointing=saving
        )

    table, trials = _swept(run, grid, search) if grid else ([], [])
    spent = sum(trial.summary["train_seconds"] for trial in trials)
    found = run(
        table[0] if table else {},
        replace(search, time=search.time and max(search.time - spent, 0)),
        checkpointing,
    )
    summary = {"backend": where.backend, "device": where.name, "rows": len(rows), **found.summary}
    for key in ("net_epochs", "compile_seconds", "train_seconds"):
        summary[key] += sum(trial.summary[key] for trial in trials)
    scorer = found.model.copy()
    if len(rows) * scorer.weights.size < NUMPY_WORK:
        scorer.backend = CpuDevice()
    summary |= scored(scorer, problem, rows, held_out) | ({"sweep": table} if table else {})
    return replace(found, summary=summary)
