"""Convolution as matrix products, for numpy. Maps are [members, steps, channels, y, x, rows].

Only the horizontal taps are copied out. The vertical ones are overlapping views of that copy,
so a 5x5 kernel copies a map 5 times and not 25. Tall maps go in bands, to bound the scratch.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from accel.backends.cores import PASS_WORK, PIECE_WORK, cuts, side_by_side
from accel.ops.window import Window

SCRATCH_ELEMENTS = 1 << 20


def _bands(lines: int, line_elements: int, outputs: int) -> list[slice]:
    """Runs of lines, each of which copies `line_elements` and uses them for `outputs` sums."""
    runs = cuts(lines, lines * line_elements * (outputs + 2 * PASS_WORK))
    height = max(1, SCRATCH_ELEMENTS // line_elements)
    return [
        slice(start, min(start + height, run.stop))
        for run in runs
        for start in range(run.start, run.stop, height)
    ]


def _stacked(lines: np.ndarray, height: int, stride: int) -> np.ndarray:
    """[m, s, lines, k, n] as [m, s, windows, height * k, n]: each window's lines as one matrix."""
    members, steps, count, depth, width = lines.shape
    shape = members, steps, (count - height) // stride + 1, height * depth, width
    member, step, line, row, item = lines.strides
    return as_strided(lines, shape, (member, step, line * stride, row, item), writeable=False)


def _small_bands(large: np.ndarray, small: np.ndarray, window: Window) -> list[slice]:
    (members, steps, channels, _, _, rows), (tall, wide) = large.shape, window.kernel
    line = members * steps * window.stride[0] * wide * channels * window.small[1] * rows
    return _bands(window.small[0], line, tall * small.shape[2] * len(small) // members)


def _patches(large: np.ndarray, window: Window, band: slice) -> np.ndarray:
    """[m, s, lines, ky * kx * channels, x * rows], for a band of the small map's lines."""
    members, steps, channels, height, _, rows = large.shape
    (tall, wide), stride = window.kernel, window.stride[0]
    top, count = (
        band.start * stride - window.padding[0],
        (band.stop - band.start - 1) * stride + tall,
    )
    copied = np.empty((members, steps, count, wide, channels, window.small[1], rows), large.dtype)
    first, last = (min(max(line, 0), count) for line in (-top, height - top))
    copied[:, :, :first] = copied[:, :, last:] = 0
    source = large[:, :, :, max(top + first, 0) : max(top + last, 0)].swapaxes(2, 3)
    for tap in range(wide):
        inside, under = window.reach(1, tap)
        target = copied[:, :, first:last, tap]
        target[..., : inside.start, :] = target[..., inside.stop :, :] = 0
        target[..., inside, :] = source[..., under, :]
    return _stacked(copied.reshape(members, steps, count, wide * channels, -1), tall, stride)


def _lines(maps: np.ndarray) -> np.ndarray:
    """A view as [m, s, y, channels, x * rows]."""
    return maps.reshape(*maps.shape[:4], -1).swapaxes(2, 3)


def shrink(large: np.ndarray, weights: np.ndarray, small: np.ndarray, window: Window) -> None:
    """small = the convolution of large with weights [members, channels, ky, kx, maps]."""
    left = weights.transpose(0, 4, 2, 3, 1).reshape(len(weights), 1, 1, weights.shape[4], -1)

    def multiply(band: slice) -> None:
        np.matmul(left, _patches(large, window, band), out=_lines(small)[:, :, band])

    side_by_side(multiply, _small_bands(large, small, window))


def weight_gradient(large: np.ndarray, small: np.ndarray, window: Window) -> np.ndarray:
    """[members, channels, ky, kx, maps]: the sums of large under each tap times small."""

    def multiply(band: slice) -> np.ndarray:
        return (_patches(large, window, band) @ _lines(small)[:, :, band].mT).sum(axis=(1, 2))

    # Each thread adds up as it goes, since a sum for every band would outgrow the scratch.
    bands = _small_bands(large, small, window)
    runs = cuts(len(bands), len(bands) * PIECE_WORK)
    total = sum(side_by_side(lambda run: sum(map(multiply, bands[run])), runs))
    shaped = np.reshape(total, (-1, *window.kernel, large.shape[2], small.shape[2]))
    return shaped.transpose(0, 3, 1, 2, 4)


def _spread_phase(
    small: np.ndarray, weights: np.ndarray, large: np.ndarray, window: Window, phase: int
) -> None:
    """The lines of one phase meet only every stride-th tap, each on the next line of `small`."""
    members, steps, channels, _, _, rows = large.shape
    wide, stride, maps = window.kernel[1], window.stride[0], small.shape[2]
    width, taps = window.small[1] * rows, weights[:, :, phase::stride][:, :, ::-1]
    depth = taps.shape[2]
    left = taps.transpose(0, 3, 1, 2, 4).reshape(len(weights), 1, 1, wide * channels, -1)
    first_line = (phase - window.padding[0]) % stride
    lines = large[:, :, :, first_line::stride].swapaxes(2, 3)
    origin = (first_line + window.padding[0] - phase) // stride - depth + 1

    def multiply(band: slice) -> None:
        top, count = origin + band.start, band.stop - band.start + depth - 1
        padded = np.zeros((len(small), steps, count, maps, width), small.dtype)
        first, last = (min(max(line, 0), count) for line in (-top, window.small[0] - top))
        padded[:, :, first:last] = _lines(small)[:, :, max(top + first, 0) : max(top + last, 0)]
        parts = left @ _stacked(padded, depth, 1)
        parts = parts.reshape(*parts.shape[:3], wide, channels, -1, rows)
        for tap in range(wide):
            inside, under = window.reach(1, tap)
            lines[:, :, band, :, under] += parts[:, :, :, tap, :, inside]

    fewer, more = sorted([wide * channels, maps])
    side_by_side(multiply, _bands(lines.shape[2], members * steps * more * width, depth * fewer))


def spread(small: np.ndarray, weights: np.ndarray, large: np.ndarray, window: Window) -> None:
    """large += the transposed convolution of small."""
    for phase in range(min(window.stride[0], window.kernel[0])):
        _spread_phase(small, weights, large, window, phase)
