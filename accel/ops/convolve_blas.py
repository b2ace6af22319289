"""Convolution as matrix products, for numpy. Maps are [members, steps, channels, y, x, rows].

Only the horizontal taps are copied out. The vertical ones are overlapping views of that copy,
so a 5x5 kernel copies a map 5 times and not 25. Tall maps go in bands, to bound the scratch.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from accel.ops.window import Window

SCRATCH_ELEMENTS = 1 << 20


def _bands(lines: int, line_elements: int) -> Iterator[tuple[int, int]]:
    height = max(1, SCRATCH_ELEMENTS // line_elements)
    return ((start, min(start + height, lines)) for start in range(0, lines, height))


def _stacked(lines: np.ndarray, height: int, stride: int) -> np.ndarray:
    """[m, s, lines, k, n] as [m, s, windows, height * k, n]: each window's lines as one matrix."""
    members, steps, count, depth, width = lines.shape
    shape = members, steps, (count - height) // stride + 1, height * depth, width
    member, step, line, row, item = lines.strides
    return as_strided(lines, shape, (member, step, line * stride, row, item), writeable=False)


def _patches(large: np.ndarray, window: Window) -> Iterator[tuple[slice, np.ndarray]]:
    """Each band of the small map's lines, with [m, s, lines, ky * kx * channels, x * rows]."""
    members, steps, channels, height, _, rows = large.shape
    (tall, wide), stride = window.kernel, window.stride[0]
    line = wide, channels, window.small[1], rows
    for start, stop in _bands(window.small[0], members * steps * stride * int(np.prod(line))):
        top, count = start * stride - window.padding[0], (stop - start - 1) * stride + tall
        copied = np.empty((members, steps, count, *line), large.dtype)
        first, last = np.clip([-top, height - top], 0, count)
        copied[:, :, :first] = copied[:, :, last:] = 0
        source = large[:, :, :, max(top + first, 0) : max(top + last, 0)].swapaxes(2, 3)
        for tap in range(wide):
            inside, under = window.reach(1, tap)
            target = copied[:, :, first:last, tap]
            target[..., : inside.start, :] = target[..., inside.stop :, :] = 0
            target[..., inside, :] = source[..., under, :]
        flat = copied.reshape(members, steps, count, wide * channels, -1)
        yield slice(start, stop), _stacked(flat, tall, stride)


def _lines(maps: np.ndarray) -> np.ndarray:
    """A view as [m, s, y, channels, x * rows]."""
    return maps.reshape(*maps.shape[:4], -1).swapaxes(2, 3)


def shrink(large: np.ndarray, weights: np.ndarray, small: np.ndarray, window: Window) -> None:
    """small = the convolution of large with weights [members, channels, ky, kx, maps]."""
    left = weights.transpose(0, 4, 2, 3, 1).reshape(len(weights), 1, 1, weights.shape[4], -1)
    for band, patches in _patches(large, window):
        np.matmul(left, patches, out=_lines(small)[:, :, band])


def weight_gradient(large: np.ndarray, small: np.ndarray, window: Window) -> np.ndarray:
    """[members, channels, ky, kx, maps]: the sums of large under each tap times small."""
    total = sum(
        (patches @ _lines(small)[:, :, band].swapaxes(3, 4)).sum(axis=(1, 2))
        for band, patches in _patches(large, window)
    )
    shaped = np.reshape(total, (-1, *window.kernel, large.shape[2], small.shape[2]))
    return shaped.transpose(0, 3, 1, 2, 4)


def spread(small: np.ndarray, weights: np.ndarray, large: np.ndarray, window: Window) -> None:
    """large += the transposed convolution of small."""
    members, steps, channels, height, _, rows = large.shape
    (tall, wide), stride, maps = window.kernel, window.stride[0], small.shape[2]
    width = window.small[1] * rows
    for phase in range(min(stride, tall)):
        # Lines of this phase meet only every stride-th tap, each on the next line of `small`.
        taps = weights[:, :, phase::stride][:, :, ::-1]
        depth = taps.shape[2]
        left = taps.transpose(0, 3, 1, 2, 4).reshape(len(weights), 1, 1, wide * channels, -1)
        first_line = (phase - window.padding[0]) % stride
        lines = large[:, :, :, first_line::stride].swapaxes(2, 3)
        origin = (first_line + window.padding[0] - phase) // stride - depth + 1
        line_elements = members * steps * max(wide * channels, maps) * width
        for start, stop in _bands(len(range(first_line, height, stride)), line_elements):
            top, count = origin + start, stop - start + depth - 1
            padded = np.zeros((len(small), steps, count, maps, width), small.dtype)
            first, last = np.clip([-top, window.small[0] - top], 0, count)
            padded[:, :, first:last] = _lines(small)[:, :, max(top + first, 0) : max(top + last, 0)]
            parts = left @ _stacked(padded, depth, 1)
            parts = parts.reshape(*parts.shape[:3], wide, channels, -1, rows)
            for tap in range(wide):
                inside, under = window.reach(1, tap)
                lines[:, :, start:stop, :, under] += parts[:, :, :, tap, :, inside]
