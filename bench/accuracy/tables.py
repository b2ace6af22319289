"""`accel train` on a folder of tables, beside boosted trees with their default settings."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from accel.backends.host import host_cores
from accel.errors import AccelError
from accel.models.loading import load

PEERS = ("catboost", "lightgbm")
LEVEL = 0.9

Result = dict[str, Any]


def _accel(train: Path, test: Path, backend: str | None) -> Result:
    """The time is that of the whole command, the second time that it runs."""
    import pandas as pd

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model.safetensors")
        command = [sys.executable, "-m", "accel", "train", str(train), "--out", str(out), "--json"]
        command += ["--quiet", "--backend", backend or "auto"]
        variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        for more in (["--epochs", "1"], []):  # the first fills the caches
            started = time.perf_counter()
            child = subprocess.run(command + more, capture_output=True, text=True, env=variables)
            if child.returncode:
                raise AccelError(f"accel train {train} failed: {child.stderr.strip()}")
        result: Result = {"seconds": time.perf_counter() - started}
        model = load(json.loads(child.stdout)["model"], backend)
    score = model.evaluate(test)
    if "accuracy" in score:
        return result | {"error": score["loss"], "classifies": True}
    (low, high), wanted = model.predict_interval(test, LEVEL), pd.read_csv(test).iloc[:, -1]
    return result | {"error": score["rmse"], "coverage": float(wanted.between(low, high).mean())}


def _trees(peer: str, train: Path, test: Path, classifies: bool) -> Result:
    """The time is that of `fit` alone. Words are categories, each library's own way."""
    import pandas as pd
    from sklearn.metrics import log_loss, root_mean_squared_error

    first, second = pd.read_csv(train), pd.read_csv(test)
    x = pd.concat([first, second], ignore_index=True).iloc[:, :-1]
    x.columns = [f"x{place}" for place in range(x.shape[1])]
    words = [name for name in x if x[name].dtype.kind not in "iufb"]
    module, kind = importlib.import_module(peer), "Classifier" if classifies else "Regressor"
    if peer == "catboost":
        x[words] = x[words].fillna("?").astype(str)
        quiet = {"verbose": 0, "allow_writing_files": False}
        model = getattr(module, f"CatBoost{kind}")(
            cat_features=words, thread_count=host_cores(), **quiet
        )
    else:
        x[words] = x[words].astype("category")
        model = getattr(module, f"LGBM{kind}")(n_jobs=host_cores(), verbose=-1)
    started = time.perf_counter()
    model.fit(x[: len(first)], first.iloc[:, -1])
    seconds, new, wanted = time.perf_counter() - started, x[len(first) :], second.iloc[:, -1]
    if classifies:
        error = log_loss(wanted, model.predict_proba(new), labels=model.classes_)
    else:
        error = root_mean_squared_error(wanted, model.predict(new))
    return {"seconds": seconds, "error": float(error)}


def _pairs(folder: Path) -> Iterator[tuple[str, Path, Path]]:
    for train in sorted(folder.glob("*.train.csv")):
        name = train.name.removesuffix(".train.csv")
        if (test := train.with_name(f"{name}.test.csv")).exists():
            yield name, train, test


def compare_tables(folder: str, backend: str | None, note: Callable[[str], None]) -> Result:
    """Each competitor's test `error` (log loss or RMSE) and `seconds`, by table and in all."""
    if not (pairs := list(_pairs(Path(folder)))):
        raise AccelError(f"{folder} has no pair of files NAME.train.csv and NAME.test.csv")
    peers = [peer for peer in PEERS if importlib.util.find_spec(peer)]
    if len(peers) < len(PEERS):
        note(f"{' and '.join(sorted({*PEERS} - {*peers}))}: not installed; see the extra [peers]")
    tables = {}
    for name, train, test in pairs:
        note(name)
        ours = _accel(train, test, backend)
        classifies = ours.pop("classifies", False)
        tables[name] = {"accel": ours} | {p: _trees(p, train, test, classifies) for p in peers}
    totals = {}
    for who in ("accel", *peers):
        totals[who] = {"seconds": sum(table[who]["seconds"] for table in tables.values())}
        if "catboost" in peers:
            ratios = [table[who]["error"] / table["catboost"]["error"] for table in tables.values()]
            totals[who] |= {
                "error_ratio": float(np.exp(np.log(ratios).mean())),
                "worst": max(ratios),
            }
    return {"tables": tables, "totals": totals}
