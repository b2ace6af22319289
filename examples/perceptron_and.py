"""A perceptron learns AND. No line separates XOR, and it says so."""

import accel

x = [[0, 0], [0, 1], [1, 0], [1, 1]]

for name, y in {"AND": [0, 0, 0, 1], "XOR": [0, 1, 1, 0]}.items():
    fitted = accel.fit(
        x, y, model="perceptron", epochs=100, reading=accel.ReadOptions(task="classify")
    )
    print(name, "separated:", fitted.summary["separated"], fitted.model.predict(x))
