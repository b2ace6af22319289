"""Fit a noisy curve with an RBF net, and draw it in curve.png."""

import numpy as np

import accel
from accel.plots.canvas import figure


def curve(x: np.ndarray) -> np.ndarray:
    return np.sin(3 * x) * np.exp(-x * x / 8)


random = np.random.default_rng(0)
x = random.uniform(-4, 4, 300)
y = curve(x) + random.normal(0, 0.1, len(x))

model = accel.fit(x[:, None], y, model="rbf", hidden=(25,)).model

grid = np.linspace(-4, 4, 400)
fitted = model.predict(grid[:, None])
print(f"distance from the true curve: {np.sqrt(np.mean((fitted - curve(grid)) ** 2)):.3f}")

with figure("curve.png", 7, 4) as drawn:
    axes = drawn.subplots()
    axes.plot(x, y, ".", color="silver", label="samples")
    axes.plot(grid, curve(grid), "--", label="true curve")
    axes.plot(grid, fitted, label="RBF net")
    axes.legend()
