"""The convergence chart."""

from collections.abc import Mapping, Sequence

from accel.files import PathLike
from accel.plots.canvas import figure, log_scale


def plot_history(path: PathLike, table: Mapping[str, Sequence[float]]) -> None:
    """The losses of `History.table`, by epoch."""
    from matplotlib.ticker import MaxNLocator

    losses = {name: values for name, values in table.items() if name.endswith("_loss")}
    with figure(path, 6.4, 4) as drawn:
        axes = drawn.subplots()
        for name, values in losses.items():
            marker = "o" if len(values) <= 30 else None
            axes.plot(table["epoch"], values, marker=marker, label=name.replace("_", " "))
        if min(map(min, losses.values())) > 0:
            log_scale(axes)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="epoch", ylabel="loss")
        axes.grid(alpha=0.3)
        axes.legend()
