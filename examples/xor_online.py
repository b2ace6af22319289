"""XOR by online gradient descent: one update for each row."""

import accel
from accel.layers import Dense

x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]

model = accel.Model(accel.Net(2, [Dense(4, "tanh"), Dense(1, "sigmoid")]), loss="mse")
accel.train(model, x, y, optimizer="sgd", lr=0.4, schedule="constant", batch=1, epochs=300)
print("XOR:", model.predict(x).ravel().round().astype(int))
