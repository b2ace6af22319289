"""A graph with a product merge learns (ax + b)(cx + d), here (2x + 1)(x - 3)."""

import numpy as np

import accel
from accel import Node
from accel.layers import Dense, Multiply

net = accel.Net(
    1,
    [
        Node("left", Dense(1), ["input"]),
        Node("right", Dense(1), ["input"]),
        Node("product", Multiply(), ["left", "right"]),
    ],
)
x = np.linspace(-4, 4, 33)
design = accel.Model(net)
rows = design.rows(x, (2 * x + 1) * (x - 3))
model = accel.search_net(
    design, rows, accel.Search(restarts=16, epochs=300), cross_validate=False
).model

a, b, c, d = (model.parameter(name).item() for name in net.slots)
print(f"{a * c:.2f} x^2 {a * d + b * c:+.2f} x {b * d:+.2f}")
