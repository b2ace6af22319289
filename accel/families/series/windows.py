"""Windows over a series, and recognising them again in another file."""

import numpy as np

from accel.randomness import fold

MAX_MARKS = 4096


def windows(values: np.ndarray, window: int) -> np.ndarray:
    """A view of [time, columns] as [time - window + 1, window, columns]."""
    return np.lib.stride_tricks.sliding_window_view(values, window, axis=0).swapaxes(1, 2)


def _digests(values: np.ndarray, window: int) -> np.ndarray:
    """A hash of each row that has `window` rows before it, with those rows."""
    rows = np.zeros(len(values), np.uint32)
    for column in values.astype(np.float32).view(np.uint32).T:
        rows = fold(rows, column)
    digests = np.zeros(len(values) - window, np.uint32)
    for back in range(window + 1):
        digests = fold(digests, rows[back : back + len(digests)])
    return digests


def marks(values: np.ndarray, window: int) -> list[list[int]]:
    """[place, hash] of evenly spread windows, the first and last among them."""
    digests = _digests(values, window)
    places = np.unique(np.linspace(0, len(digests) - 1, MAX_MARKS).round().astype(int))
    return np.stack([places, digests[places]], axis=1).tolist()


def marked(values: np.ndarray, window: int, known: list[list[int]]) -> np.ndarray:
    """Which windows of `values` belong to the stretch from which `known` was taken."""
    digests = _digests(values, window)
    found = np.zeros(len(digests), bool)
    if not known:
        return found
    places, hashes = np.array(known, np.int64).T
    # The stretch may start anywhere in this file, or before it. Each matching pair votes.
    unique, first_mark = np.unique(hashes, return_index=True)
    _, in_marks, in_file = np.intersect1d(unique, digests, return_indices=True)
    starts, votes = np.unique(in_file - places[first_mark[in_marks]], return_counts=True)
    for start in starts[np.argsort(-votes, kind="stable")[:8]].tolist():
        inside = (places + start >= 0) & (places + start < len(digests))
        if np.mean(digests[places[inside] + start] == hashes[inside]) > 0.5:
            found[max(start, 0) : start + places[-1] + 1] = True
            break
    return found
