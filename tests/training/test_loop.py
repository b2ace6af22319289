import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import accel
from accel import (
    AccelError,
    BackendError,
    Checkpointing,
    DivergedError,
    Hooks,
    Model,
    Net,
    Node,
    Recipe,
    train,
)
from accel.layers import BatchNorm, Dense, Dropout
from accel.training.trainer import Trainer
from support import blobs, normal, open_device, same

X, Y = blobs()


def classifier(device=None, **options):
    return Model(
        Net(3, [Dense(8, "tanh"), Dropout(0.2), Dense(3, "softmax")]), backend=device, **options
    )


def trained(model, x=X, y=Y, **settings):
    train(model, x, y, **{"epochs": 6, "batch": 16} | settings)
    return model.weights


@pytest.mark.parametrize("batch", [1, 7, 0])
@pytest.mark.parametrize("optimizer", ["adam", "sgd", "adagrad"])
def test_any_batch_size_learns(optimizer, batch):
    model = classifier()
    trained(model, optimizer=optimizer, batch=batch, epochs=10 if batch == 1 else 60, lr=0.05)
    assert model.evaluate(X, Y)["accuracy"] > 0.9


def test_a_seed_repeats_and_each_member_trains_as_it_would_alone(device):
    together = trained(classifier(device, members=3), lr=(0.1, 0.01, 0.03))
    assert np.array_equal(together[2:], trained(classifier(device, members=[2]), lr=0.03))
    assert not np.array_equal(
        together[2:], trained(classifier(device, members=[2], seed=1), lr=0.03)
    )


@pytest.mark.parametrize("normalised", [False, True])
def test_the_last_of_33_rows_is_trained_on(normalised):
    x, y = normal(33, 2), np.zeros(33)
    results = []
    for y[-1] in (0, 1000):
        model = Model(Net(2, [Dense(3), *[BatchNorm()] * normalised, Dense(1)]))
        trained(
            model, x, y, batch=32, epochs=1, optimizer="sgd", schedule="constant", shuffle=False
        )
        results.append(model.parameter("dense1.weights"))
    assert np.abs(results[0] - results[1]).max() > 1e-4


@pytest.mark.parametrize("batch", [1, 5, 32, 33])
def test_the_loss_is_the_same_at_any_batch_size(batch):
    model, x, y = Model(Net(2, [Dense(1)])), normal(33, 2), np.append(np.zeros(32), 1000)
    losses = train(
        model.copy(), x, y, batch=batch, epochs=1, optimizer="sgd", lr=1e-20
    ).train_losses
    same(losses, [[model.evaluate(x, y)["loss"]]])


def test_any_array_layout_gives_the_same_and_is_left_alone(device):
    table = (X * 4).round()
    read_only = table.copy()
    read_only.flags.writeable = False
    forms = [
        np.asfortranarray(table),
        np.repeat(table, 2, axis=1)[:, ::2],
        read_only,
        table.astype(int),
    ]
    expected = trained(classifier(device), table.copy())
    for form in forms:
        assert np.array_equal(trained(classifier(device), form), expected)
        assert np.array_equal(form, table)


def test_streamed_rows_train_as_resident_ones_do(device):
    model, recipe = classifier(), Recipe(epochs=2, batch=7)
    trainers = [Trainer(model, model.rows(X, Y), recipe, device, limit) for limit in (None, 600)]
    assert [trainer.loader.streamed for trainer in trainers] == [False, True]
    for trainer in trainers * 2:
        trainer.run_epoch()
    assert np.array_equal(*(trainer.weights.read() for trainer in trainers))


def test_all_threads_together_give_what_one_alone_does(monkeypatch):
    device = open_device("native")
    together = trained(classifier(device, members=3))
    monkeypatch.setenv("ACCEL_THREADS", "1")
    assert np.array_equal(trained(classifier(device, members=3)), together)


def test_an_epoch_moves_only_its_loss_between_host_and_device(device, monkeypatch):
    model, moved = classifier(), []
    trainer = Trainer(model, model.rows(X, Y), Recipe(epochs=2, batch=16), device)
    trainer.run_epoch()
    download = device.download
    monkeypatch.setattr(device, "upload", lambda *_: moved.append("up"))
    monkeypatch.setattr(
        device, "download", lambda *given: moved.append(given[2]) or download(*given)
    )
    trainer.run_epoch()
    assert moved == [trainer.plan.totals.size]


def ctrl_c_at(step):
    def on_progress(now):
        if now.step >= step > -1 and not sent:
            sent.append(now.step)
            signal.raise_signal(signal.SIGINT)

    sent = []
    return on_progress


@pytest.mark.parametrize("step", [1, 12], ids=["within an epoch", "after epoch 3"])
def test_a_resumed_run_equals_an_unbroken_one(device, tmp_path, step):
    path, held = tmp_path / "checkpoint", blobs(seed=1)
    unbroken, model = classifier(device), classifier(device)
    history = train(unbroken, X, Y, epochs=6, batch=16, validation=held)
    with pytest.raises(KeyboardInterrupt):
        trained(
            model, validation=held, hooks=Hooks(Checkpointing(path, regular=False), ctrl_c_at(step))
        )
    assert np.array_equal(model.weights, classifier().weights)
    assert accel.load(path).predict(X).shape == (60, 3)
    resumed = train(
        model,
        X,
        Y,
        epochs=6,
        batch=16,
        validation=held,
        hooks=Hooks(Checkpointing(path, resume=True)),
    )
    assert np.array_equal(model.weights, unbroken.weights)
    same(resumed.train_losses, history.train_losses)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"x": X + 1}, "the data"),
        ({"lr": 0.1}, "lr"),
        ({"epochs": 7}, "epochs"),
        ({"momentum": 0.5}, "beta1"),
    ],
)
def test_resume_refuses_changed_data_or_settings(tmp_path, change, named):
    trained(classifier(), hooks=Hooks(Checkpointing(tmp_path / "c")))
    with pytest.raises(AccelError, match=f"changed.*{named}"):
        trained(classifier(), hooks=Hooks(Checkpointing(tmp_path / "c", resume=True)), **change)


def test_an_outlier_is_not_divergence():
    y = np.append(np.zeros(32), 1e6)
    history = train(Model(Net(2, [Dense(1)])), normal(33, 2), y, batch=8, epochs=2, shuffle=False)
    same(history.train_losses, [[1e12 / 66]] * 2, 1e-3)


@pytest.mark.parametrize("lr", [30.0, 1e30])
def test_divergence_stops_with_advice_and_leaves_the_model(tmp_path, lr):
    model = Model(Net(3, [Dense(1)]))
    before = model.weights.copy()
    with pytest.raises(DivergedError, match="`lr`"):
        trained(model, optimizer="sgd", lr=lr, hooks=Hooks(Checkpointing(tmp_path / "c")))
    assert np.array_equal(model.weights, before) and not os.listdir(tmp_path)


def test_a_diverged_member_is_dropped_and_harms_no_other(device):
    model, alone = classifier(device, members=2), classifier(device, members=[1])
    model.weights[0] = np.nan
    assert np.array_equal(trained(model), trained(alone)) and model.restarts == (1,)


def test_validation_keeps_the_best_epoch():
    model, contrary = classifier(), (X, (Y + 1) % 3)
    history = train(model, X, Y, epochs=8, lr=0.05, validation=contrary)
    assert history.best_epochs[0] < 8
    same(model.evaluate(*contrary)["loss"], np.min(history.validation_losses))


def test_a_node_has_its_own_rate():
    def moved(rates):
        model = Model(
            Net(3, [Node(name, Dense(3), rate=r) for name, r in zip("abc", rates, strict=True)])
        )
        before = model.copy()
        trained(model, X, X, optimizer="sgd", lr=0.01, schedule="constant", batch=0, epochs=1)
        return np.array(
            [model.parameter(f"{n}.weights") - before.parameter(f"{n}.weights") for n in "abc"]
        )

    same(moved([2, 0, 1]), moved([1, 1, 1]) * np.reshape([2, 0, 1], (3, 1, 1, 1)), 1e-4)


def test_a_row_of_weight_two_counts_twice():
    twice = np.append(np.arange(60), 0)
    weight = np.bincount(twice)
    same(
        *(
            trained(Model(Net(3, [Dense(3, "softmax")])), *data, batch=0, **more)
            for data, more in [((X, Y), {"weight": weight}), ((X[twice], Y[twice]), {})]
        )
    )


def test_copies_train_and_predict_in_separate_threads(device):
    def work(model):
        trained(model)
        return model.predict(X)

    model = classifier(device)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [model.copy() for _ in range(8)]))
    assert all(np.array_equal(result, work(model.copy())) for result in results)


def test_a_net_too_large_is_refused_before_anything_is_allocated(device):
    with pytest.raises(BackendError, match="too large"):
        Model(Net(10**6, [Dense(10**6)]), backend=device)
    with pytest.raises(BackendError, match="too large"):
        train(
            Model(Net(1, [Dense(10**6), Dense(1)]), backend=device),
            np.zeros(10**6),
            np.zeros(10**6),
            batch=0,
        )


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "newton"},
        {"optimizer": "rprop"},
        {"optimizer": "adagrad", "momentum": 0.5},
        {"lr": 0},
        {"lr": float("nan")},
        {"epochs": 0},
        {"lr": (1, 2)},
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(settings):
    with pytest.raises(AccelError):
        trained(classifier(), **settings)
