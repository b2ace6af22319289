"""A GRU wired from nodes. With the same weights, it gives what the built-in layer gives."""

import numpy as np

import accel
from accel import Node
from accel.layers import GRU, Delay, Dense, Multiply, OneMinus, Sum

GATES = ("reset", "update", "candidate")


def wired_gru(inputs, size):
    nodes = [Node("before", Delay(size), ["state"])]
    for gate in GATES:
        nodes.append(Node(f"{gate} from input", Dense(size), ["input"]))
        nodes.append(Node(f"{gate} from state", Dense(size), ["before"]))
    nodes += [
        Node("reset", Sum("sigmoid"), ["reset from input", "reset from state"]),
        Node("update", Sum("sigmoid"), ["update from input", "update from state"]),
        Node("recalled", Multiply(), ["reset", "candidate from state"]),
        Node("candidate", Sum("tanh"), ["candidate from input", "recalled"]),
        Node("room", OneMinus(), ["update"]),
        Node("new", Multiply(), ["room", "candidate"]),
        Node("old", Multiply(), ["update", "before"]),
        Node("state", Sum(), ["new", "old"]),
    ]
    return accel.Model(accel.Net(inputs, nodes, sequence=True))


def counterparts(size):
    """Each wired parameter, with the built-in one and the columns of it that it stands for."""
    for place, gate in enumerate(GATES):
        columns = slice(place * size, (place + 1) * size)
        yield f"{gate} from input.weights", "gru1.input_weights", columns
        yield f"{gate} from input.bias", "gru1.bias", columns
        yield f"{gate} from state.weights", "gru1.state_weights", columns
        yield f"{gate} from state.bias", "gru1.state_bias", columns


def twins(inputs, size):
    random = np.random.default_rng(0)
    built_in = accel.Model(accel.Net(inputs, [GRU(size, sequences=True)], sequence=True))
    built_in.weights[:] = random.uniform(-1, 1, built_in.weights.shape)
    wired = wired_gru(inputs, size)
    for own, other, columns in counterparts(size):
        wired.set_parameter(own, built_in.parameter(other)[..., columns])
    return wired, built_in


if __name__ == "__main__":
    wired, built_in = twins(inputs=3, size=4)
    x = np.random.default_rng(1).normal(size=(5, 10, 3))  # rows, steps, inputs
    print("the same outputs:", np.allclose(wired.predict(x), built_in.predict(x), atol=1e-5))
