"""Batch normalisation (Ioffe and Szegedy, 2015). Only the rows in the clock's batch count."""

from dataclasses import dataclass

import numpy as np

from accel.backends.launch import KernelShape, Launch
from accel.backends.memory import Array, Tensor, ceil_div
from accel.backends.signature import Arguments
from accel.ops.clock import Time
from accel.ops.epilogue import WithEpilogue
from accel.ops.operation import Op
from accel.ops.reduce import adding_launches, partial_sums


def mean_and_variance(moments: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each [members, channels], from the [members, 3, channels] that `Moments` gives."""
    offset = moments[:, 0] / count
    return moments[:, 2] + offset, np.maximum(moments[:, 1] / count - offset**2, 0)


def _by_channel(tensor: Tensor, channels: int) -> np.ndarray:
    return tensor.data.reshape(tensor.members, channels, -1, tensor.rows)


def _each(values: np.ndarray) -> np.ndarray:
    return values[:, :, None, None]


@dataclass(frozen=True)
class Moments(Op):
    """sums [members, 3, channels] = the sums of (x - pivot) and its square, and the pivot.

    Given `delta` and the `known` moments: the sums of delta, and of delta times the normalised x.
    """

    clock: Array
    input: Tensor
    sums: Array
    epsilon: float = 0.0
    delta: Tensor | None = None
    known: Array | None = None

    def run(self) -> None:
        rows, channels = int(self.clock.data[0, Time.COUNT]), self.sums.shape[1]
        x = _by_channel(self.input, channels)[..., :rows]
        pivot, scale = x[:, :, 0, 0], 1.0
        if self.known is not None:
            pivot, variance = mean_and_variance(self.known.data, rows * x.shape[2])
            scale = 1 / np.sqrt(variance + self.epsilon)
        x = x - _each(pivot)
        term = x if self.delta is None else _by_channel(self.delta, channels)[..., :rows]
        sums = self.sums.data
        sums[:, 0], sums[:, 2] = term.sum(axis=(2, 3)), pivot
        sums[:, 1] = (term * x).sum(axis=(2, 3)) * scale

    def launches(self, shape: KernelShape) -> list[Launch]:
        x, channels = self.input, self.sums.shape[1]
        positions = x.features // channels
        splits = min(ceil_div(shape.busy_teams, channels), ceil_div(x.blocks * positions, 64), 64)
        (sums,), adding = partial_sums(splits, [self.sums], False)
        arguments: Arguments = {
            "splits": splits,
            "blocks": x.blocks,
            "channels": channels,
            "positions": positions,
            "epsilon": float(self.epsilon),
            "clock": self.clock,
            "input": x,
            "delta": self.delta or x,
            "known": self.known or x,
            "sums": sums,
        }
        items, backward = sums.members * splits * channels, self.delta is not None
        launch = shape.over_items("moments", items, arguments, BACKWARD=backward)
        return [launch, *adding_launches(shape, adding)]


@dataclass(frozen=True, kw_only=True)
class BatchNormOp(WithEpilogue):
    """output = scale * (input - mean) / sqrt(variance + epsilon) + shift, for each channel.

    With `moments` it uses the batch's own, and moves `mean` and `variance` towards them.
    With `delta` and its `sums`, the output is instead the gradient at the input.
    """

    clock: Array
    input: Tensor
    scale: Array
    shift: Array
    mean: Array
    variance: Array
    epsilon: float
    momentum: float
    moments: Array | None = None
    delta: Tensor | None = None
    sums: Array | None = None

    def run(self) -> None:
        rows, channels = int(self.clock.data[0, Time.COUNT]), self.scale.size
        x, mean, variance = _by_channel(self.input, channels), self.mean.data, self.variance.data
        count = rows * x.shape[2]
        if self.moments is not None:
            kept_mean, kept_variance = mean, variance
            mean, variance = mean_and_variance(self.moments.data, count)
            if self.delta is None:
                kept_mean += self.momentum * (mean - kept_mean)
                kept_variance += self.momentum * (
                    variance * count / max(count - 1, 1) - kept_variance
                )
        inverse = 1 / np.sqrt(variance + self.epsilon)
        result, gain = x - _each(mean), _each(self.scale.data * inverse)
        if self.delta is None:
            result *= gain
            result += _each(self.shift.data)
        else:
            level, tilt = np.zeros((2, *inverse.shape), inverse.dtype)
            if self.moments is not None and self.sums is not None:
                level, tilt = self.sums.data[:, 0] / count, self.sums.data[:, 1] / count * inverse
            result = gain * (
                _by_channel(self.delta, channels) - _each(level) - _each(tilt) * result
            )
            result[..., rows:] = 0
        out = _by_channel(self.output, channels)
        out[...] = out + result if self.accumulate else result
        self.finish()

    def launches(self, shape: KernelShape) -> list[Launch]:
        x, channels = self.input, self.scale.size
        positions = x.features // channels
        span, runs = shape.span(positions)
        arguments: Arguments = {
            "span": span,
            "blocks": x.blocks,
            "channels": channels,
            "positions": positions,
            "epsilon": float(self.epsilon),
            "momentum": float(self.momentum),
            "clock": self.clock,
            "input": x,
            "moments": self.moments or x,
            "scales": self.scale,
            "shifts": self.shift,
            "means": self.mean,
            "variances": self.variance,
            "delta": self.delta or x,
            "sums": self.sums or x,
            **self.epilogue_arguments(),
        }
        launch = shape.over_items(
            "standardise",
            self.output.members * x.blocks * channels * runs,
            arguments,
            TRAINING=self.moments is not None,
            BACKWARD=self.delta is not None,
            **self.epilogue_constants(),
        )
        return [launch]
