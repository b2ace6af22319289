"""From a table of simulation results to a C function, in projectile.c."""

import numpy as np
import pandas as pd

import accel
from accel.export import export


def distance(speed: np.ndarray, angle: np.ndarray, drag: np.ndarray) -> np.ndarray:
    """How far a projectile with air resistance has gone after two seconds."""
    velocity, travelled = speed * np.exp(1j * np.radians(angle)), 0
    for _ in range(200):
        velocity = velocity - 0.01 * (9.81j + drag * abs(velocity) * velocity)
        travelled = travelled + 0.01 * velocity.real
    return travelled


settings = np.random.default_rng(0).uniform([20, 20, 0.001], [50, 70, 0.02], (700, 3))
table = pd.DataFrame(settings, columns=["speed", "angle", "drag"])
table["distance"] = distance(*settings.T)

model = accel.search_table(
    table[:500], hidden=[12], optimizer="lm", restarts=8, epochs=200, weight_decay=0, keep=1
).model
print(f"within 5 cm on new rows: {model.evaluate(table[500:])['rmse'] < 0.05}")
export(model, "projectile.c", "c", "projectile", precision="float32")
