"""The inputs' permutation importance, as bars."""

from typing import Any

from accel.files import PathLike
from accel.plots.canvas import figure

MAX_BARS = 25


def plot_importance(path: PathLike, ranked: list[dict[str, Any]]) -> None:
    """From what `importance` gives. Whiskers are a standard deviation over the shuffles."""
    shown = ranked[:MAX_BARS][::-1]
    with figure(path, 7, 1.4 + 0.25 * len(shown)) as drawn:
        axes, places = drawn.subplots(), range(len(shown))
        axes.barh(places, [row["loss"] for row in shown], xerr=[row["deviation"] for row in shown])
        axes.set_yticks(places, [row["input"][:30] for row in shown])
        title = "permutation importance"
        if len(ranked) > len(shown):
            title += f": the first {len(shown)} of {len(ranked):,} inputs"
        axes.set(title=title, xlabel="rise in the loss when the input is shuffled", ylabel="input")
        axes.grid(alpha=0.3, axis="x")
