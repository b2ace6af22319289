"""`fit` on a real cluster of worker processes, on loopback."""

import logging
import os
import signal
import time
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np
import pytest

import accel
from accel import AccelError, Checkpointing, DivergedError, Hooks, Net, select_device
from accel.backends.choice import fastest_devices
from accel.layers import Dense, Layer
from accel.training import cluster, shares
from accel.training.interrupts import Interrupted
from support import blobs, normal, slow

distributed = pytest.importorskip("distributed", reason="install accel's extra [cluster]")

DATA = blobs()
SMALL = {"hidden": [4], "members": 5, "epochs": 4}
ENDLESS = SMALL | {"epochs": 10**7}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def remote(client):
    client.wait_for_workers(2)
    return {"scheduler": client.scheduler.address, "backend": select_device().backend}


def assert_identical(shared, alone):
    files = [fitted.model.to_file() for fitted in (shared, alone)]
    assert files[0].metadata == files[1].metadata
    assert np.array_equal(shared.model.weights, alone.model.weights)
    assert shared.sweep == alone.sweep and shared.scores == alone.scores
    assert shared.history.kept_epochs == alone.history.kept_epochs


@pytest.mark.parametrize(
    "options",
    [
        SMALL | {"dropout": 0.2, "bootstrap": True},
        SMALL | {"epochs": 200, "patience": 1, "keep": 3, "lr": 0.3},
        {"sweep": {"hidden": [[2], [3]], "lr": [0.1, 1e9]}, "optimizer": "sgd", "members": 2},
        slow({"sweep": {"label_smoothing": [0, 0.1], "dropout": [0, 0.3]}, "hidden": [4]}),
        slow(SMALL | {"optimizer": "lm", "folds": 2}),
        slow(SMALL | {"model": "autoencoder"}),
        slow(SMALL | {"pretrain": 1}),
        slow({"model": "tabular"}),
        slow({"model": "rbf", "members": 2, "epochs": None}),
    ],
    ids=lambda options: " ".join(options),
)
def test_workers_give_the_model_of_one_device(remote, options):
    options = {"epochs": 4} | options
    shared, alone = accel.fit(*DATA, **options, **remote), accel.fit(*DATA, **options)
    assert shared.summary["device"].startswith("2 worker")
    assert_identical(shared, alone)
    if "patience" not in options:
        assert shared.history.curves() == alone.history.curves()


@pytest.mark.slow
def test_a_forecaster_and_a_tuned_model_train_on_workers(remote):
    series, options = np.sin(np.arange(300) / 3) + 0.1 * normal(300), {"members": 2, "epochs": 2}
    assert_identical(*(accel.fit(series, window=4, **options, **at) for at in (remote, {})))
    start = accel.fit(*DATA, hidden=[4], epochs=2).model
    assert_identical(*(accel.fit(*DATA, init=start, **options, **at) for at in (remote, {})))


def test_a_users_layer_comes_back_as_itself(remote):
    @dataclass(frozen=True)
    class Cube(Layer):
        def apply(self, x):
            return x * x * x

    net = Net(DATA[0].shape[1], [Dense(4), Cube(), Dense(len(set(DATA[1])), "softmax")])
    shared = accel.fit(*DATA, model=net, members=2, epochs=2, **remote).model
    assert any(type(node.layer) is Cube for node in shared.net.nodes.values())


@pytest.mark.slow
def test_a_killed_workers_share_runs_again(client, remote, tmp_path):
    (last_life := tmp_path / "life").touch()

    def kill_the_first_to_report():
        report = shares.report

        def fatal(*given):
            shares.report = report
            with suppress(FileNotFoundError):
                last_life.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            report(*given)

        shares.report = fatal

    client.run(kill_the_first_to_report)
    shared = accel.fit(*DATA, **SMALL, **remote)
    assert not last_life.exists()
    assert_identical(shared, accel.fit(*DATA, **SMALL))


@pytest.mark.slow
def test_groups_are_shared_out_and_a_stopped_run_resumes_anywhere(remote, tmp_path, monkeypatch):
    x = normal(1200, 2)
    x[:, 1] = np.sqrt(np.arange(1200)) // 3
    data = x, np.sin(x[:, 0] * x[:, 1])
    options = {"per": 2, "hidden": [4], "epochs": 300, "batch": 20, "validation": 0.2}
    alone = accel.fit(*data, **options)
    where = Checkpointing(tmp_path / "c", resume=True)

    def stopped_after_one(*given):
        with closing(shares.run_shares(*given)) as ended:
            yield next(ended)
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr("accel.families.grouped.training.run_shares", stopped_after_one)
        accel.fit(*data, **options, **remote, hooks=Hooks(where))
    assert 0 < accel.load(where.path).members < alone.model.members == 12
    for more in (remote, {"hooks": Hooks(where)}):
        shared = accel.fit(*data, **options, **more)
        assert np.array_equal(shared.model.predict(x), alone.model.predict(x))
        assert shared.findings == alone.findings


def test_ctrl_c_stops_the_workers_too(client, remote):
    with pytest.raises(Interrupted) as stop:
        hooks = Hooks(on_progress=lambda _: signal.raise_signal(signal.SIGINT))
        accel.fit(*DATA, **ENDLESS, **remote, hooks=hooks)
    assert stop.value.checkpoint is None
    # Each worker has one thread, so these wait for the endless shares.
    for address in client.nthreads():
        client.submit(time.time, workers=[address], pure=False).result(timeout=60)


def test_a_time_limit_reaches_the_workers(remote):
    assert accel.fit(*DATA, **ENDLESS, **remote, time=0.2).history.stopped_by == "time"


def test_the_command_hears_of_divergence_and_of_mistakes(accel_command, remote, caplog):
    at = [f"--{name}={value}" for name, value in remote.items()]
    refused = accel_command(
        "train", "iris", "--hidden=3", "--batch=9", "--optimizer=rprop", *at, status=1
    )
    assert "leave --batch out" in refused.err
    options = SMALL | remote | {"optimizer": "sgd"}
    with caplog.at_level(logging.WARNING, "accel"):
        fitted = accel.fit(*DATA, **options, lr=[1e9, 1e9, 1e9, 0.1, 1e9])
    assert fitted.model.restarts == (3,) and "4 of 5 members diverged" in caplog.text
    with pytest.raises(DivergedError):
        accel.fit(*DATA, **options, lr=1e9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hooks": Hooks(Checkpointing("c"))}, "`checkpoint` needs the training on one device"),
        ({"hooks": Hooks(Checkpointing("c", False, True))}, "`resume=True` needs"),
        ({"hooks": print}, "a hook or callback"),
        ({"profile": True}, "`profile=True` needs"),
        ({"device": "all"}, "start a worker for each GPU"),
        ({"device": "some"}, "`device` must be a whole number"),
    ],
)
def test_what_workers_cannot_do_is_refused(remote, options, message):
    with pytest.raises(AccelError, match=message):
        accel.fit(*DATA, **SMALL, **remote, **options)


@pytest.mark.filterwarnings("error:Port .* is already in use")
@pytest.mark.parametrize("devices", [1, slow(2)])
def test_device_all_starts_a_worker_for_each_of_several(monkeypatch, devices):
    monkeypatch.setattr(
        cluster, "fastest_devices", lambda name: fastest_devices(name)[:1] * devices
    )
    shared = accel.fit(*DATA, **SMALL, device="all")
    assert shared.summary["device"].startswith("2 worker") == (devices == 2)
    assert_identical(shared, accel.fit(*DATA, **SMALL))
