"""Rows of a net's own numbers, as the host needs to look at them."""

import numpy as np


def flat_values(x: np.ndarray) -> np.ndarray:
    """[rows, features] as the device sees them, which divides bytes by 255."""
    flat = x.reshape(len(x), -1)
    return flat * np.float32(1 / 255) if flat.dtype == np.uint8 else flat


def within_unit(x: np.ndarray) -> bool:
    """Whether the device sees only values from 0 to 1."""
    return x.dtype == np.uint8 or bool(x.min() >= 0 and x.max() <= 1)


def squared_errors(outputs: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[rows], from two arrays [rows, features]."""
    gaps = outputs - wanted
    return np.einsum("rf,rf->r", gaps, gaps, dtype=np.float64)
