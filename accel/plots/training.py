"""The convergence chart."""

from typing import Any

import numpy as np

from accel.files import PathLike
from accel.plots.canvas import figure, log_scale
from accel.training.history import History

MAX_MARKED_EPOCHS = 30


def _draw(axes: Any, curves: dict[str, list[float]], history: History) -> None:
    from matplotlib.ticker import MaxNLocator

    marker = "o" if history.epochs <= MAX_MARKED_EPOCHS else None
    for name, values in curves.items():
        colour = "C1" if name.startswith("validation") else "C0"
        epochs = np.arange(1, len(values) + 1)
        axes.plot(epochs, values, color=colour, marker=marker, label=name.replace("_", " "))
    if history.best_epochs.any():
        kept = int(np.median(history.kept_epochs))
        label = "kept" if len(set(history.kept_epochs)) == 1 else "kept, the members' median"
        axes.axvline(kept, color="gray", linestyle="--", label=f"{label}: epoch {kept}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch")
    axes.grid(alpha=0.3)
    axes.legend()


def plot_history(path: PathLike, history: History) -> None:
    """The losses by epoch and, beside them, the validation accuracy or RMSE."""
    curves = history.curves()
    losses = {name: curves.pop(name) for name in list(curves) if name.endswith("_loss")}
    with figure(path, 10 if curves else 6.4, 4) as drawn:
        drawn.suptitle(
            "training, interrupted" if history.stopped_by == "interrupted" else "training"
        )
        panels = np.atleast_1d(drawn.subplots(1, 2 if curves else 1))
        _draw(panels[0], losses, history)
        panels[0].set_ylabel("loss")
        if history.epochs and np.nanmin(np.concatenate(list(losses.values()))) > 0:
            log_scale(panels[0])
        if curves:
            _draw(panels[1], curves, history)
            panels[1].set_ylabel("RMSE" if history.score_name == "rmse" else history.score_name)
