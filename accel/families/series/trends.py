"""A linear autoregression for a series with a trend, which goes where a net has not been."""

import numpy as np

MIN_CORRELATION = 0.5
"""A column that is this well correlated with time has a trend."""
MAX_TERMS, MAX_ROWS = 256, 20_000
ROWS_A_TERM = 4
ROUNDING = 1e-10
"""Sums of squares that are smaller than this share of the whole are float32's noise."""


def has_trend(values: np.ndarray) -> bool:
    """Whether any column of [time, columns] rises or falls with time."""
    time = np.linspace(-1, 1, len(values))
    spread = np.std(values, axis=0, dtype=np.float64) * time.std() * len(values)
    return bool((np.abs(time @ values) > MIN_CORRELATION * spread)[spread > 0].any())


def autoregression(past: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Least squares from windows [rows, lags, columns] to targets [rows, columns].

    Gives [1 + terms, columns]: the bias, then a weight for each value of the window, newest row
    first. Each target uses as many lags as Schwarz's criterion (1978) chooses.
    """
    past, targets = past[-MAX_ROWS:], targets[-MAX_ROWS:].astype(np.float64)
    rows, window, columns = past.shape
    lags = min(window, min(MAX_TERMS, rows // ROWS_A_TERM) // columns)
    x = past[:, ::-1][:, :lags].reshape(rows, lags * columns).astype(np.float64)
    means, bias = x.mean(axis=0), targets.mean(axis=0)
    x -= means
    gram, cross = x.T @ x + ROUNDING * rows * np.eye(len(means)), x.T @ (targets - bias)
    # In an orthogonal basis each further term explains a part of its own.
    parts = np.square(np.linalg.solve(np.linalg.cholesky(gram), cross))
    explained = np.vstack([np.zeros(columns), parts]).cumsum(axis=0)[::columns]
    whole = np.square(targets - bias).sum(axis=0)
    left = np.maximum(whole - explained, ROUNDING * np.maximum(whole, 1))
    terms = columns * np.arange(lags + 1)
    chosen = terms[(rows * np.log(left) + np.log(rows) * terms[:, None]).argmin(axis=0)]
    weights = np.zeros((chosen.max(), columns))
    for column, count in enumerate(chosen):
        weights[:count, column] = np.linalg.solve(gram[:count, :count], cross[:count, column])
    return np.vstack([bias - means[: len(weights)] @ weights, weights]).astype(np.float32)
