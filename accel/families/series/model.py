"""A model of a time series: from a window of rows, the change to the next row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from accel.data import Codec, ReadOptions, Rows, Series, Target, read_series
from accel.data.options import DEFAULTS
from accel.errors import AccelError, DataError
from accel.families.series import windows
from accel.files import PathLike
from accel.graph.net import Net
from accel.models import scores
from accel.models.model import Model
from accel.ops.costs import Loss
from accel.validation import check_float, check_int

MAX_FORECAST_STEPS = 100_000
FORECAST_MEMBERS = 32


def scaled_values(codec: Codec, series: Any) -> np.ndarray:
    """[time, columns], of a `Series` or of raw rows."""
    if isinstance(series, Series):
        return codec.encode_inputs(series.table.values)
    values = series if hasattr(series, "columns") else np.reshape(series, (len(series), -1))
    return codec.encode_inputs(values)


class SeriesModel(Model):
    """It predicts every column, so that it can run on from its own predictions.

    shown: the columns that are reported.
    changes: the usual size of each scaled column's change, which is the unit of the outputs.
    trend: a linear part that is added to the nets' outputs, as `trends.autoregression` gives it.
    marks: hashes of the windows that it trained on.
    validation_marks: the same, of those that chose its epoch.
    """

    kind = "series"
    rows_are_ordered = True
    codec: Codec

    def __init__(
        self,
        net: Net,
        loss: Loss | None = None,
        *,
        window: int,
        shown: Sequence[int],
        changes: Sequence[float],
        trend: Sequence[Sequence[float]] = (),
        marks: Sequence[Sequence[int]] = (),
        validation_marks: Sequence[Sequence[int]] = (),
        **model: Any,
    ) -> None:
        super().__init__(net, loss, **model)
        self.window = check_int("the window", window)
        self.shown = [check_int("a column", column, 0) for column in shown]
        self.changes = np.array(
            [check_float("a change", size, 1e-30) for size in changes], np.float32
        )
        self.marks, self.validation_marks = (
            [
                [check_int("a mark", place, 0), check_int("a mark", hashed, 0)]
                for place, hashed in given
            ]
            for given in (marks, validation_marks)
        )
        columns = len(self.codec.columns) if self.codec else 0
        if not (len(self.changes) == net.outputs == columns > max(self.shown)):
            raise AccelError(
                f"a series of {columns} columns needs as many outputs, not {net.outputs}"
            )
        self.trend = np.array(trend, np.float32).reshape(len(trend), columns)
        lags, spare = divmod(len(self.trend[1:]), columns)
        if spare or lags > window or not np.isfinite(self.trend).all():
            raise AccelError("a trend is a bias and a finite weight for each value of the window")

    def settings(self) -> dict[str, Any]:
        names = "window", "shown", "marks", "validation_marks"
        arrays = {"changes": self.changes.tolist(), "trend": self.trend.tolist()}
        return {name: getattr(self, name) for name in names} | arrays

    @property
    def names(self) -> list[str]:
        """The columns that are reported."""
        return [self.codec.input_names[column] for column in self.shown]

    def read(
        self, sources: Sequence[PathLike], options: ReadOptions = DEFAULTS, targets: bool = False
    ) -> Series:
        if len(sources) != 1:
            raise DataError("a series is one table")
        return read_series(sources[0], options, self.codec)

    def _values(self, series: Any, after: int) -> np.ndarray:
        series = self.read_if_path(series)
        if isinstance(series, Series):
            series.require_window(self.window, after)
        elif len(series) < self.window + after:
            raise DataError(f"{len(series)} rows are too few for a window of {self.window}")
        return scaled_values(self.codec, series)

    def _inputs(self, past: np.ndarray) -> np.ndarray:
        return past if self.net.sequence else past.reshape(len(past), -1)

    def rows(self, x: Any, y: Any = None, weight: Any = None, lengths: Any = None) -> Rows:
        """A row for each time that has a window before it."""
        if isinstance(x, Rows):
            return x
        if y is not None or weight is not None:
            raise AccelError("a series is its own target, and takes no row weights")
        values = self._values(x, 1)
        changes = np.diff(values, axis=0)[self.window - 1 :] / self.changes
        return Rows(self._inputs(windows.windows(values[:-1], self.window)), changes)

    def _trend_part(self, x: np.ndarray) -> np.ndarray:
        """[rows, columns], in the unit of the outputs."""
        part = np.zeros((len(x), self.net.outputs)) + self.trend[:1].sum(axis=0)
        past, weights = x.reshape(len(x), self.window, -1), self.trend[1:].astype(np.float64)
        for lag, start in enumerate(range(0, len(weights), self.net.outputs), 1):
            part += past[:, -lag] @ weights[start : start + self.net.outputs]
        return part.astype(np.float32)

    def plan_rows(self, rows: Rows) -> Rows:
        """The nets learn what the trend leaves."""
        assert rows.y is not None
        return replace(rows, y=rows.y - self._trend_part(rows.x))

    def member_outputs(self, rows: Rows) -> Iterator[np.ndarray]:
        end = 0
        for batch in super().member_outputs(rows):
            yield batch + self._trend_part(rows.x[end : (end := end + batch.shape[1])])

    def _in_units(self, scaled: np.ndarray, shift: bool = True) -> np.ndarray:
        """The shown columns of [..., columns], in the user's units."""
        columns = [self.codec.columns[column] for column in self.shown]
        scales = np.array([0.0 if c.kind == "constant" else c.scale for c in columns])
        return scaled[..., self.shown] * scales + [c.offset * shift for c in columns]

    def _after_gap(self, values: np.ndarray) -> np.ndarray:
        padded = np.vstack([np.full((self.window, len(self.shown)), np.nan), values])
        return padded[:, 0] if len(self.shown) == 1 else padded

    def predict(self, x: Any, lengths: Any = None) -> np.ndarray:
        """Each row as foreseen from those before it; NaN for the first `window` rows."""
        last = self._values(x, 1)[self.window - 1 : -1]
        return self._after_gap(self._in_units(last + self.outputs(x) * self.changes))

    def spread(self, x: Any, lengths: Any = None) -> np.ndarray:
        deviations = np.concatenate([b.std(axis=0) for b in self.member_outputs(self.rows(x))])
        return self._after_gap(self._in_units(deviations * self.changes, shift=False))

    def table(
        self, x: Any, proba: bool = False, spread: bool = False, interval: float | None = None
    ) -> list[tuple[str, Any]]:
        if proba:
            raise AccelError("this model predicts numbers, so it has no class probabilities")
        x = self.read_if_path(x)
        columns = list(zip(self.names, self.predict(x).reshape(len(x), -1).T, strict=True))
        if spread:
            labels = [f"spread({name})" for name in self.names]
            columns += zip(labels, self.spread(x).reshape(len(x), -1).T, strict=True)
        return columns

    def scored_targets(self) -> list[tuple[Target, slice]]:
        """An output is a change, in units of its usual size."""
        units = self._in_units(self.changes, shift=False)
        return [
            (Target(name, scale=float(unit) or 1e-30), slice(column, column + 1))
            for name, column, unit in zip(self.names, self.shown, units, strict=True)
        ]

    def score_batches(self, batches: Iterable[tuple[np.ndarray, Rows]]) -> scores.Score:
        ((outputs, rows),) = batches
        assert rows.y is not None

        def rmse(errors: np.ndarray) -> float:
            return float(np.sqrt(np.mean(self._in_units(errors * self.changes, shift=False) ** 2)))

        loss = scores.mean_loss(self.net.heads, self.loss, outputs, rows)
        errors = {"rmse": rmse(outputs - rows.y), "last_value_rmse": rmse(rows.y)}
        return {"rows": len(rows), "loss": loss, **errors}

    def evaluate(self, x: Any, y: Any = None, lengths: Any = None) -> dict[str, Any]:
        """One step ahead, beside repeating the last value.

        The main score is of new rows. Those that the model has seen are scored apart, under
        `trained` and `validation`. With no new rows, the last of those is the main score too.
        """
        rows = self.rows(x, y)
        outputs = self.outputs(rows)
        if isinstance(x, Rows):
            return self.score_batches([(outputs, rows)])
        values = self._values(x, 1)
        trained = windows.marked(values, self.window, self.marks)
        validated = windows.marked(values, self.window, self.validation_marks) & ~trained
        parts = {"trained": trained, "validation": validated, "new": ~(trained | validated)}
        found = {
            k: self.score_batches([(outputs[v], rows.take(v))]) for k, v in parts.items() if v.any()
        }
        main = found.pop("new", None) or next(reversed(found.values()))
        return main | found | {"new_rows": int(parts["new"].sum())}

    def forecast(self, series: Any, steps: int) -> np.ndarray:
        """[members, steps, shown columns]: each member goes on from its own predictions."""
        if check_int("steps", steps) > MAX_FORECAST_STEPS:
            raise AccelError(f"a forecast is limited to {MAX_FORECAST_STEPS:,} steps")
        start = self._values(series, 0)[-self.window :]
        paths = np.empty((self.members, self.window + steps, start.shape[1]), np.float32)
        paths[:, : self.window] = start
        for first in range(0, self.members, FORECAST_MEMBERS):
            group = self.copy(range(first, min(first + FORECAST_MEMBERS, self.members)))
            own, each = paths[first : first + group.members], np.arange(group.members)
            for step in range(steps):
                # Members share their inputs, so each runs on all the windows and keeps its own.
                past = own[:, step : step + self.window]
                outputs = np.hstack(list(group.member_outputs(Rows(self._inputs(past)))))
                own[:, step + self.window] = past[:, -1] + outputs[each, each] * self.changes
                if not (np.abs(own[:, step + self.window]) < 1e20).all():
                    raise AccelError(
                        f"the trend grows without bound; forecast {step} steps or fewer"
                    )
        return self._in_units(paths[:, self.window :])
