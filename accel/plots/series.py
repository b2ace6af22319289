"""A series, and how it may go on."""

from collections.abc import Sequence

import numpy as np

from accel.files import PathLike
from accel.plots.canvas import figure


def plot_series(
    path: PathLike,
    names: Sequence[str],
    known: tuple[np.ndarray, np.ndarray],
    foreseen: tuple[np.ndarray, np.ndarray],
    band: tuple[np.ndarray, np.ndarray] | None = None,
) -> None:
    """`known` and `foreseen` are (times, [times, names]); `band` is (low, high) of the latter."""
    with figure(path, 9, 1 + 2.6 * len(names[:6])) as drawn:
        for column, axes in enumerate(
            drawn.subplots(len(names[:6]), squeeze=False, sharex=True)[:, 0]
        ):
            axes.plot(known[0], known[1][:, column], linewidth=1, label="data")
            axes.plot(foreseen[0], foreseen[1][:, column], color="C1", linewidth=1, label="model")
            if band is not None:
                low, high = (edge[:, column] for edge in band)
                axes.fill_between(
                    foreseen[0], low, high, color="C1", alpha=0.25, label="members' spread"
                )
            axes.set_ylabel(names[column][:40])
            axes.legend(loc="upper left")
