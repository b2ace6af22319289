"""One linear neuron learns y = 3x."""

import numpy as np

import accel
from accel.layers import Dense

x = np.linspace(-1, 1, 21)

model = accel.Model(accel.Net(1, [Dense(1)]))
accel.train(model, x, 3 * x, optimizer="rprop", epochs=100)
print(f"slope: {model.parameter('dense1.weights').item():.3f}")
print(f"at 10: {model.predict([10]).item():.2f}")
