"""A series, and a model's predictions of it."""

from collections.abc import Sequence

import numpy as np

from accel.files import PathLike
from accel.plots.canvas import figure

MAX_PANELS = 6


def plot_series(
    path: PathLike,
    names: Sequence[str],
    known: tuple[np.ndarray, np.ndarray],
    predicted: tuple[np.ndarray, np.ndarray],
    band: tuple[np.ndarray, np.ndarray] | None = None,
) -> None:
    """`known` and `predicted` are (times, [times, names]); `band` is (low, high) of the latter."""
    count = min(len(names), MAX_PANELS)
    with figure(path, 9, 1 + 2.6 * count) as drawn:
        drawn.suptitle("the series and the model's predictions")
        panels = drawn.subplots(count, squeeze=False, sharex=True)[:, 0]
        panels[-1].set_xlabel("date" if known[0].dtype.kind == "M" else "row")
        for column, axes in enumerate(panels):
            axes.plot(known[0], known[1][:, column], linewidth=1, label="data")
            axes.plot(predicted[0], predicted[1][:, column], color="C1", linewidth=1, label="model")
            if band is not None:
                low, high = (edge[:, column] for edge in band)
                axes.fill_between(
                    predicted[0], low, high, color="C1", alpha=0.25, label="members' spread"
                )
            axes.set_ylabel(names[column][:40])
            axes.legend(loc="upper left")
