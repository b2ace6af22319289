"""A model of a time series: forecasts of many steps, and their bands."""

from typing import Any

import numpy as np

from accel.data.series_parts import Part
from accel.errors import AccelError
from accel.families.series import windows
from accel.families.series.bands import Band, cautious_band, mean_squares
from accel.families.series.one_step import OneStepModel
from accel.families.series.paths import LIMIT, linear_paths, net_paths
from accel.families.series.scaling import Scaled
from accel.models.calibration import check_level
from accel.validation import check_int

MAX_FORECAST_STEPS = 100_000
MIN_BAND_ROWS, MAX_BAND_STEPS = 10, 400
BAND_ORIGINS = 200


class SeriesModel(OneStepModel):
    """A blend of nets and linear predictors of a time series, which `fit` makes with `window`.

    Give its methods a path, a data frame, an array with the oldest row first, or what `read` gives.
    """

    kind = "series"

    def noise(self, series: Scaled) -> np.ndarray:
        """[columns]: of several series, how large this one's errors tend to be; else 1."""
        if self.label_column is None:
            return np.ones(len(self.changes))
        left = self.plan_rows(self.scaled_rows(series, np.arange(self.window, len(series)))).y
        assert left is not None
        return np.sqrt((np.nansum(left**2, axis=0) + 1) / (np.isfinite(left).sum(axis=0) + 1))

    def _paths(self, series: Scaled, origins: np.ndarray, steps: int) -> np.ndarray:
        """[members, origins, steps, columns], scaled. Each starts at its origin."""
        past = windows.windows(series.values, self.window)[origins - self.window]
        shares = self.shares[np.minimum(np.arange(steps), len(self.shares) - 1), :, None]
        start = past, series.first_step + origins, steps, self.changes
        (with_nets, *others), total = self.predictors(), np.zeros((self.members, 1, 1, 1))
        if shares[:, 0].any():
            total = shares[:, 0] * net_paths(self, with_nets, *start)
        for place, linear in enumerate(others, 1):
            if shares[:, place].any():
                total = total + shares[:, place] * linear_paths(linear, *start)
        return total

    def _forecast(self, series: Scaled, steps: int) -> np.ndarray:
        """[members, steps, columns], scaled. Empty rows at the end are forecast first."""
        if check_int("steps", steps) > MAX_FORECAST_STEPS:
            raise AccelError(f"a forecast is limited to {MAX_FORECAST_STEPS:,} steps")
        series = series.padded(self.window)
        origin = max(len(series) - int(series.observed[::-1].any(axis=1).argmax()), self.window)
        paths = self._paths(series, np.array([origin]), len(series) - origin + steps)[:, 0]
        in_units = self.scaling.undo(paths, series.offsets, series.scales)
        sound = ((np.abs(paths) < LIMIT / 1e4) & (in_units < 1e300)).all(axis=(0, 2))[-steps:]
        if not sound.all():
            raise AccelError(
                f"the trend grows without bound; forecast {sound.argmin()} steps or fewer"
            )
        return paths

    def _band_from_new_rows(self, part: Part, series: Scaled, steps: int) -> Band | None:
        """For a model without backtests, from the rows that it did not train on."""
        unseen = np.flatnonzero(~self._seen(part)[0][self.window :]) + self.window
        if len(unseen) < 2 * MIN_BAND_ROWS:
            return None
        steps = min(steps, len(unseen) // 3, MAX_BAND_STEPS)
        origins = unseen[:: len(unseen) // BAND_ORIGINS + 1]
        errors = self._paths(series, origins, steps).mean(axis=0) - series.truth_after(
            origins, steps
        )
        if np.isnan(mean_squares(errors[:, 0], 0)).any():
            return None
        growth = self.blended_linear().error_growth(steps, self.changes)
        return Band.of(errors / self.noise(series), growth, len(unseen))

    def _band(
        self, part: Part, series: Scaled, path: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends around a scaled path [steps, columns]."""
        check_level(level)
        band = self.band or self._band_from_new_rows(part, series, len(path))
        if band is None or len(part) < self.window:
            return cautious_band(series.values, path, self.changes, level)
        growth = self.blended_linear().error_growth(len(path), self.changes)
        reach = band.reach(growth, level) * self.noise(series)
        return path - reach, path + reach

    def forecast(self, series: Any, steps: int) -> np.ndarray:
        """[members, steps, shown columns]: each member goes on from its own predictions.

        The forecast is their mean. Their spread is no error bar; see `forecast_interval`.
        """
        part = self.as_series(series, 0).only
        scaled = self.scaled(part)
        paths = self._forecast(scaled, steps)[:, -steps:]
        return self.scaling.undo(paths, scaled.offsets, scaled.scales)[..., self.shown]

    def forecast_interval(self, series: Any, steps: int, level: float = 0.95) -> np.ndarray:
        """[3, steps, shown columns]: the forecast, then the low and high ends of its band."""
        part = self.as_series(series, 0).only
        scaled = self.scaled(part)
        paths = self._forecast(scaled, steps)
        ends = np.array(self._band(part, scaled, paths.mean(axis=0), level))
        paths, ends = (self.scaling.undo(a, scaled.offsets, scaled.scales) for a in (paths, ends))
        return np.vstack([paths.mean(axis=0, keepdims=True), ends])[:, -steps:, self.shown]

    def predict_interval(self, x: Any, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the band one step ahead, each shaped as `predict`."""
        series, reaches = self.as_series(x), []
        for part in series.parts:
            scaled = self.scaled(part)
            low, high = self._band(part, scaled, scaled.values[-1:], level)
            reaches.append(np.repeat((high - low) / 2, len(self._places(part)), axis=0))
        rows: Any = self.rows(series)
        middle, reach = rows.last + self.outputs(rows) * self.changes, np.vstack(reaches)
        low, high = (self._in_units(rows, end) for end in (middle - reach, middle + reach))
        return self._by_table_row(series, low), self._by_table_row(series, high)

    def table(
        self, x: Any, proba: bool = False, spread: bool = False, interval: float | None = None
    ) -> list[tuple[str, Any]]:
        if proba:
            raise AccelError("this model predicts numbers, so it has no class probabilities")
        series = self.as_series(x)
        parts = {"{}": self.predict(series)}
        if interval is not None:
            parts["low({})"], parts["high({})"] = self.predict_interval(series, interval)
        if spread:
            parts["spread({})"] = self.spread(series)
        return [
            (title.format(name), column)
            for title, values in parts.items()
            for name, column in zip(self.names, values.reshape(len(series), -1).T, strict=True)
        ]
