"""What a search found."""

import numpy as np

from accel.files import PathLike
from accel.plots.canvas import figure, log_scale


def plot_search(path: PathLike, minima: np.ndarray, trail: np.ndarray, seconds: float) -> None:
    """The spread of the minima, and the best error over time, from a search's state."""
    minima = minima[np.isfinite(minima)]
    with figure(path, 10, 4) as drawn:
        spread, progress = drawn.subplots(1, 2)
        wide = len(minima) and minima.min() > 0 and minima.max() > 10 * minima.min()
        spread.hist(minima, np.geomspace(minima.min(), minima.max(), 50) if wide else 50)
        spread.set(
            title="where the restarts ended", xlabel="a restart's lowest error", ylabel="restarts"
        )
        progress.step([*trail[:, 1], seconds], [*trail[:, 2], trail[-1, 2]], where="post")
        progress.set(
            title="progress of the search",
            xlabel="seconds",
            ylabel="best error so far",
            xlim=(0, None),
        )
        if wide:
            log_scale(spread, "x")
        else:
            spread.locator_params("x", nbins=4)  # close errors have long labels
        if trail[0, 2] > 10 * trail[-1, 2] > 0:
            log_scale(progress)
