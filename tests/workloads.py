"""Small jobs that between them launch every kernel, on awkward sizes and with several members.

Each takes a device and gives arrays. They are held to float64 numpy on every device, run under
Oclgrind, and compiled with NVRTC. A new kernel needs a job here.
"""

from functools import partial

import numpy as np

from accel import Model, Net, Node, Recipe, train
from accel import layers as L
from accel.data import Rows
from accel.ops.descent import Descent
from accel.ops.rprop import Rprop
from accel.search.job import Job
from accel.search.runner import Runner
from accel.training.centres import lloyd
from accel.training.gradient_check import Probe
from accel.training.least_squares import moments
from support import normal


def graph_with_a_cycle():
    nodes = [
        Node("before", L.Delay(3), "state"),
        Node("both", L.Concatenate(), ["input", "before"]),
        Node("gate", L.Dense(3, "sigmoid")),
        Node("rest", L.OneMinus()),
        Node("kept", L.Multiply(), ["rest", "before"]),
        Node("some", L.Select([1, 0, 0]), "input"),
        Node("state", L.Sum("tanh"), ["kept", "gate", "some"]),
        L.Last(),
    ]
    return Net(2, nodes, sequence=True)


# name: (net, rows)
NETS = {
    "dense": (Net(67, [L.Dense(33, "relu"), L.Dropout(0.3), L.Dense(5, "softmax")]), 35),
    "tied": (
        Net(
            7,
            [
                L.GaussianNoise(0.2),
                Node("code", L.Dense(3, "softmax", bias=False)),
                L.Dense(7, tied_to="code"),
                L.Outputs([(3, "softmax"), (2, "linear"), (2, "sigmoid")]),
            ],
        ),
        1,
    ),
    "conv": (
        Net(
            (2, 7, 9),
            [
                L.RandomShift(1),
                L.Conv(3, (2, 3), padding="same", bias=False),
                L.BatchNorm("leaky_relu"),
                L.MaxPool(3, 2),
                L.Conv(5, 2, stride=(1, 2), padding=(1, 0, 2, 1)),
                L.Softmax(per_map=True),
            ],
        ),
        17,
    ),
    "deconv": (
        Net(
            (1, 4, 5),
            [
                L.Conv(2, 1),
                L.Pad((1, 0, 0, 2)),
                L.AveragePool(2),
                L.ConvTranspose(2, 3, stride=2, padding="same", activation="softplus"),
            ],
        ),
        3,
    ),
    "recurrent": (
        Net(2, [L.LSTM(3, True), L.Clockwork(5, True, 3), L.GRU(3)], sequence=True),
        19,
    ),
    "large recurrent": (Net(2, [L.GRU(33, True), L.LSTM(2)], sequence=True), 2),
    "cycle": (graph_with_a_cycle(), 5),
    "rbf": (Net(2, [L.Rbf(17), L.GaussianNoise(0.2, clipped=True), L.Rbf(3)]), 19),
}
STEPS = 4


def model_and_rows(net, rows, members=2, loss=None, steps=STEPS):
    """A model away from its starting zeros, and weighted rows with a missing target."""
    model = Model(net, loss, members=members, seed=3)
    model.weights += 0.1 * np.tanh(normal(*model.weights.shape))
    random = np.random.default_rng(1)
    x = normal(rows, *[steps] * net.sequence, *net.input_shape, seed=2)
    y = random.random((rows, *[steps] * net.timed[net.output], net.outputs), np.float32)
    y[1:2] = np.nan
    lengths = random.integers(1, steps + 1, rows) if net.sequence else None
    return model, Rows(x, y, random.random(rows, np.float32) + 0.5, lengths)


def gradients(net, rows, device, **options):
    model, rows = model_and_rows(net, rows, **options)
    probe = Probe(model, rows, device)
    return [probe.gradients(model.weights), probe.losses(model.weights)]


def trained(device, **settings):
    model = Model(Net(17, [L.Dense(3, "softmax")]), members=2, backend=device)
    pixels = np.random.default_rng(0).integers(0, 256, (37, 17), dtype=np.uint8)
    rows = Rows(pixels, np.eye(3, dtype=np.float32)[pixels[:, 0] % 3])
    history = train(model, rows, recipe=Recipe(epochs=3, weight_decay=(0, 0.1), **settings))
    return [model.weights, history.train_losses, model.outputs(rows)]


def descended(job, device, restarts, **options):
    """The outcomes of a range of restarts."""
    runner = Runner(job, device, restarts, **options)
    outcomes = runner.poll()
    while len(outcomes) < len(restarts):
        outcomes += runner.poll()
    return outcomes


def searched(net, rows, device, **options):
    model, data = model_and_rows(net, rows)
    descent = Descent(Rprop("irprop+"), first_step=0.1, epochs=4)
    job = Job(net, model.loss, data, descent, cells=[(0.01, 1), (0, -1)], folds=np.arange(rows) % 3)
    outcomes = descended(job, device, range(3), slots=2, **options)
    return [outcomes.errors, outcomes.weights]


def mostly_zeros(device):
    model = Model(Net(40, [L.Dense(101, "tanh"), L.Dense(1)]), backend=device)
    x = normal(70, 40) * (normal(70, 40, seed=1) > 1.8)
    train(model, x, x[:, 0], optimizer="sgd", lr=0.1, epochs=1)
    return [model.weights]


def clustered(device):
    rows = Rows(normal(35, 2), normal(35, 1, seed=1), np.linspace(0, 2, 35, dtype=np.float32))
    points = lloyd(rows, rows.x[:3], 4, 2, device)
    sums = moments(points, np.zeros(3), rows, rows.weight.astype(float), device)
    return [points, sums.uu, sums.ut]


WORKLOADS = {name: partial(gradients, *case) for name, case in NETS.items()} | {
    "wide": partial(gradients, Net(3, [L.Dense(1030)]), 2, members=1),
    "sparse": mostly_zeros,
    "thin": partial(gradients, Net(2, [L.Dense(19, "tanh"), L.Dense(67)]), 1),
    "long sequence": partial(gradients, Net(1, [L.GRU(2)], sequence=True), 2, steps=27),
    "split sums": partial(gradients, Net(2, [L.Dense(1)]), 530),
    "fused": partial(searched, Net(3, [L.Dense(5, "tanh"), L.Dense(3, "softmax")]), 37),
    "fused, larger": partial(searched, Net(9, [L.Dense(13, "sigmoid"), L.Dense(1)]), 33),
    "fused, by rows": partial(searched, Net(2, [L.Dense(5, "tanh"), L.Dense(2)]), 101),
    "fused, few rows": partial(searched, Net(2, [L.Dense(2, "sigmoid")]), 5),
    "layered search": partial(searched, Net(2, [L.Dense(1)]), 5, layered=True),
    "k-means and moments": clustered,
    "adam": partial(trained, batch=10, lr=(0.01, 0.1), clip=0.3),
    "sgd": partial(trained, optimizer="sgd", batch=19, schedule="constant"),
    "adagrad": partial(trained, optimizer="adagrad", batch=19),
    "irprop+": partial(trained, optimizer="irprop+", lr=0.5),
}
