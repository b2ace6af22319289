"""From a series' own units to the scaled values that the predictors see, with gaps filled in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from accel.data import Codec
from accel.data.series_parts import Part
from accel.errors import AccelError

MAX_SPIKE_SHARE = 0.002
SPIKE_RANGES = 30
"""How far out a spike is, in widths of the range that holds 90% of the values."""


@dataclass(frozen=True)
class Scaled:
    """One series, ready to predict from.

    values: [steps, columns], float32, with no gaps. observed: the same shape; False in the gaps.
    first_step: the number of its first step in the calendar.
    offsets, scales: [columns], as `Scaling` has them.
    """

    values: np.ndarray
    observed: np.ndarray
    first_step: int
    offsets: np.ndarray
    scales: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    @property
    def steps(self) -> np.ndarray:
        """Each row's number in the calendar."""
        return self.first_step + np.arange(len(self))

    def truth_after(self, origins: np.ndarray, steps: int) -> np.ndarray:
        """[origins, steps, columns]: from each origin on, with NaN in gaps and past the end."""
        places = origins[:, None] + np.arange(steps)
        inside = np.minimum(places, len(self) - 1)
        known = self.observed[inside] & (places == inside)[..., None]
        return np.where(known, self.values[inside], np.nan)

    def padded(self, length: int) -> "Scaled":
        """At least so long, with copies of its first row before it."""
        if (more := length - len(self)) <= 0:
            return self
        values, observed = (
            np.pad(a, [(more, 0), (0, 0)], "edge") for a in (self.values, self.observed)
        )
        return replace(self, values=values, observed=observed, first_step=self.first_step - more)

    def between(self, start: int, stop: int) -> "Scaled":
        rows = slice(start := max(start, 0), max(stop, 0))
        values, observed = self.values[rows], self.observed[rows]
        return replace(self, values=values, observed=observed, first_step=self.first_step + start)


def spikes(values: np.ndarray) -> np.ndarray:
    """[steps, columns]: lone values, such as 999999, that are far beyond any that a series has."""
    found = np.zeros(values.shape, bool)
    for column, marks in zip(values.T, found.T, strict=True):
        known = np.flatnonzero(~np.isnan(column))
        if len(known) >= 20:
            low, high = np.quantile(column[known], [0.05, 0.95])
            reach = SPIKE_RANGES * (high - low) or np.inf
            far = np.pad((column[known] < low - reach) | (column[known] > high + reach), 1)
            if far.sum() <= max(1, MAX_SPIKE_SHARE * len(known)):  # more are a part of the series
                marks[known] = far[1:-1] & ~far[:-2] & ~far[2:]
    return found


def _filled(values: np.ndarray, season: int) -> np.ndarray:
    """A gap gets the value of a season before, moved as the latest values have moved since then.

    Nothing later is used, or the row after a gap would be predicted from itself.
    """
    for column in values.T:
        gaps = np.flatnonzero(np.isnan(column))
        if len(gaps) and gaps[0] == 0:
            column[0] = next(iter(column[~np.isnan(column)]), 0)
            gaps = gaps[1:]
        moved, recent = 0.0, min(season - 1, 3)
        for step, before in zip(gaps.tolist(), [-2, *gaps.tolist()], strict=False):
            if step < season + recent:
                column[step] = column[step - 1]
                continue
            since = column[step - recent : step] - column[step - recent - season : step - season]
            # Within a long gap the move halves at each step, so it does not add up to a trend.
            moved = (float(since.mean()) if recent else 0.0) if before < step - 1 else moved / 2
            column[step] = column[step - season] + moved
    return values


@dataclass(frozen=True)
class Scaling:
    """A scaled value is (value - offset) / scale, or 0 where the scale is 0.

    floors: [columns]. Above 0, the column's logarithm is taken first, of at least this value.
    lows: [columns], the least prediction: 0 for a column that was never negative.
    moments: for each series' label, its offsets and scales.
    drops_spikes: whether `spikes` count as gaps.
    """

    floors: np.ndarray
    lows: np.ndarray
    moments: dict[str, np.ndarray]
    drops_spikes: bool = False

    @classmethod
    def of_codec(cls, codec: Codec) -> "Scaling":
        """The codec's standardisation, and nothing else."""
        pairs = [(c.offset, 0.0 if c.kind == "constant" else c.scale) for c in codec.columns]
        return cls(np.zeros(len(pairs)), np.full(len(pairs), -np.inf), {"": np.array(pairs).T})

    @classmethod
    def fit(cls, parts: Sequence[Part], logs: np.ndarray | bool) -> "Scaling":
        """logs: [columns], whether to take logarithms of those that are always above 0."""
        values = np.vstack([np.where(spikes(p.values), np.nan, p.values) for p in parts])
        least = np.nan_to_num(np.fmin.reduce(values))
        floors = np.where(logs & (least > 0), least / 10, 0)
        plain = cls(floors, np.where(least >= 0, 0, -np.inf), {}, drops_spikes=True)
        return replace(plain, moments={part.label: plain._moments(part) for part in parts})

    @classmethod
    def from_json(cls, plain: dict[str, Any]) -> "Scaling":
        floors, signed = np.array(plain["floors"], float), np.array(plain["signed"], bool)
        moments = {label: np.array(pair, float) for label, pair in dict(plain["moments"]).items()}
        if any(pair.shape != (2, *signed.shape) for pair in moments.values()):
            raise AccelError("a series needs an offset and a scale for each column")
        return cls(
            floors.reshape(signed.shape),
            np.where(signed, -np.inf, 0),
            moments,
            bool(plain["drops_spikes"]),
        )

    def to_json(self) -> dict[str, Any]:
        moments = {label: pair.tolist() for label, pair in self.moments.items()}
        signed = np.isinf(self.lows).tolist()
        return {
            "floors": self.floors.tolist(),
            "signed": signed,
            "moments": moments,
            "drops_spikes": self.drops_spikes,
        }

    def _transformed(self, values: np.ndarray) -> np.ndarray:
        """A copy, with the logarithms taken."""
        values, logs = values.astype(np.float64), self.floors > 0
        if self.drops_spikes:
            values[spikes(values)] = np.nan
        values[..., logs] = np.log(np.maximum(values[..., logs], self.floors[logs]))
        return values

    def _moments(self, part: Part) -> np.ndarray:
        values = np.ma.masked_invalid(self._transformed(part.values))
        varies = np.ma.ptp(values, axis=0).filled(0) > 0
        size = np.abs(values).max(axis=0).filled(0) + 1e-300  # so that squares do not overflow
        mean, deviation = (values / size).mean(axis=0), (values / size).std(axis=0)
        return size * [mean.filled(0), deviation.filled(0) * varies]

    def apply(self, part: Part, season: int = 1) -> Scaled:
        """A series that the model has not met is standardised by its own rows."""
        known = self.moments.get(part.label)
        offsets, scales = self._moments(part) if known is None else known
        values = (self._transformed(part.values) - offsets) / np.where(scales, scales, np.inf)
        observed, first = ~np.isnan(values), part.spacing.first_step if part.spacing else 0
        return Scaled(_filled(values, season).astype(np.float32), observed, first, offsets, scales)

    def undo(self, scaled: np.ndarray, offsets: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """[..., columns], in the user's units."""
        values, logs = scaled * scales + offsets, self.floors > 0
        with np.errstate(over="ignore"):
            values[..., logs] = np.exp(values[..., logs])
        return np.maximum(values, self.lows)
