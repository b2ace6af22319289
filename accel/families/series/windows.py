"""Windows over a series, and recognising them again in another file."""

import numpy as np

from accel.randomness import fold

MAX_MARKS = 4096

Marks = list[list[int]]
"""The place and the hash of some of a series' windows."""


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


def marks(values: np.ndarray, window: int, most: int = MAX_MARKS) -> Marks:
    """Of evenly spread windows, the first and last among them."""
    if len(values) <= window:
        return []
    digests = _digests(values, window)
    places = np.unique(np.linspace(0, len(digests) - 1, most).round().astype(int))
    return np.stack([places, digests[places]], axis=1).tolist()


def start_of(values: np.ndarray, window: int, known: Marks) -> int | None:
    """The row of `values` at which the marked stretch starts, which may be before the first."""
    if not known or len(values) <= window:
        return None
    digests = _digests(values, window)
    places, hashes = np.array(known, np.int64).T
    # Each matching pair votes.
    unique, first_mark = np.unique(hashes, return_index=True)
    _, in_marks, in_file = np.intersect1d(unique, digests, return_indices=True)
    starts, votes = np.unique(in_file - places[first_mark[in_marks]], return_counts=True)
    for start in starts[np.argsort(-votes, kind="stable")[:8]].tolist():
        inside = (places + start >= 0) & (places + start < len(digests))
        if np.mean(digests[places[inside] + start] == hashes[inside]) > 0.5:
            return int(start)
    return None


def marked(values: np.ndarray, window: int, known: Marks) -> np.ndarray:
    """[time]: which rows were predicted in the stretch from which `known` was taken."""
    found = np.zeros(len(values), bool)
    if (start := start_of(values, window, known)) is not None:
        found[window + max(start, 0) : window + start + known[-1][0] + 1] = True
    return found
