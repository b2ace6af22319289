import tracemalloc

import numpy as np
import pytest

from accel import AccelError, Model, Net, Node, Recipe, Stream, Workbench, train
from accel import layers as L
from support import blobs, normal, same

X, Y = blobs(12)


def classifier(device=None):
    return Model(
        Net(3, [Node("hidden", L.Dense(8, "tanh")), L.Dense(3, "softmax")]),
        members=2,
        backend=device,
    )


def test_steps_by_hand_equal_the_trainers(device):
    model, by_hand = classifier(device), classifier(device)
    history = train(model, X, Y, epochs=3, schedule="constant")
    bench = Workbench(by_hand)
    for losses in history.train_losses:
        outputs = bench.forward(X)
        same(bench.backward(Y), losses)
        same(bench.activation("dense1"), outputs)
        bench.apply()
    same(by_hand.weights, model.weights)


def test_gradients_add_up_and_a_users_own_can_stand_for_the_loss():
    bench = Workbench(classifier())
    bench.forward(X)
    bench.backward(Y)
    whole = bench.gradient()
    bench.zero_gradients()
    for part in (slice(0, 5), slice(5, 12)):
        outputs = bench.forward(X[part])
        bench.backward(gradient=-np.eye(3)[Y[part]] / outputs / 12)
    same(bench.gradient(), whole)


def test_weights_and_activations_can_be_read_and_set():
    model = classifier()
    bench = Workbench(model)
    model.set_parameter("hidden.weights", np.ones((3, 8)))
    model.set_parameter("dense1.bias", np.log([1, 2, 5]))
    bench.forward(X)
    same(bench.activation("hidden")[1, :, 4], np.tanh(X.sum(axis=1)))
    bench.set_activation("hidden", np.zeros((12, 8)))
    same(bench.forward_from("hidden"), np.broadcast_to([1 / 8, 2 / 8, 5 / 8], (2, 12, 3)))
    with pytest.raises(AccelError, match="3x8, not 8x3"):
        model.set_parameter("hidden.weights", np.ones((8, 3)))


def test_step_by_step_equals_the_whole_sequence(device):
    layers = [L.LSTM(3, True), L.Clockwork(5, True, 3), Node("g", L.GRU(3, True))]
    layers += [Node("old", L.Delay(3), "sum"), Node("sum", L.Sum(), ["g", "old"])]
    model, x = Model(Net(2, layers, sequence=True), members=2, backend=device), normal(1, 7, 2)
    stream = Stream(model)
    for _ in range(2):
        same([stream.step(step) for step in x[0]], model.predict(x)[0])
        stream.reset()


def test_a_stream_is_learnt_as_it_arrives_in_constant_memory():
    model = Model(Net(1, [L.GRU(8, True), L.Dense(1)], sequence=True))
    stream, x = Stream(model, Recipe(lr=0.02, truncate=8)), normal(2000)
    errors, used = np.zeros(2000), []
    for now in range(1, 2000):
        errors[now] = stream.step(x[now], x[now - 1])[0] - x[now - 1]
        if now == 1600:
            tracemalloc.start()
        if now in (1700, 1996):
            used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert errors[-200:].std() < 0.25 < errors[:100].std()
    assert used[1] - used[0] < 20_000
    assert (model.predict(x[None, :50, None])[0, 1:, 0] - x[:49]).std() < 0.3
