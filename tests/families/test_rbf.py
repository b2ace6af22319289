import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge

import accel
from accel import AccelError, Model, Net
from accel.data import Rows
from accel.families.rbf import centres
from accel.families.rbf.least_squares import fit_outputs
from accel.layers import Rbf
from support import EXACT, normal, same


def units(x, points, widths):
    gaps = np.square(x[:, None].astype(float) - points).sum(axis=2)
    return np.exp(-gaps / (2 * np.square(widths)))


def wave(rows=200, inputs=1, seed=0):
    x = np.random.default_rng(seed).uniform(-1, 1, (rows, inputs))
    return x, np.sin(9 / inputs * x.sum(axis=1))


@pytest.mark.parametrize("inputs", [2, 17])
def test_units_keep_their_digits_far_from_the_origin(inputs, device):
    x, points = normal(19, inputs) + 1000, normal(3, inputs, seed=1) + 1000
    model = Model(Net(inputs, [Rbf(3)]), backend=device)
    model.set_parameter("rbf1.centres", points.T)
    model.set_parameter("rbf1.log_widths", np.log([3, 4, 5]))
    same(model.predict(x), units(x, points, [3, 4, 5]), 1e-3)


def test_kmeans_is_lloyds_algorithm(monkeypatch):
    monkeypatch.setattr(centres, "CHUNK_VALUES", 1)
    x, weight = normal(601, 11), np.linspace(0, 1, 601, dtype=np.float32)
    peer = KMeans(7, init=x[:7], n_init=1, max_iter=3, tol=0).fit(x, sample_weight=weight)
    same(centres.lloyd(Rows(x, weight=weight), x[:7], 9, 3, EXACT), peer.cluster_centers_)


def test_ridge_in_chunks_honours_weights_and_missing_targets(monkeypatch):
    monkeypatch.setattr(centres, "CHUNK_VALUES", 1)
    x, y, weight = normal(601, 3), normal(601, 2, seed=1), np.linspace(0, 2, 601, dtype=np.float32)
    y[::3, 1] = np.nan
    found = fit_outputs(x[:9], np.zeros(9), Rows(x, y, weight), 0.5, EXACT)
    for target, known in enumerate(~np.isnan(y.T)):
        peer = Ridge(0.5).fit(units(x[known], x[:9], 1), y[known, target], weight[known])
        same(found.weights[:, target], peer.coef_)
        same(found.bias[target], peer.intercept_)


def test_a_curve_is_fitted_saved_and_loaded(device, tmp_path):
    x, y = wave(inputs=2)
    accel.fit(x, y + 5000, model="rbf", backend=device).model.save(tmp_path / "m")
    x, y = wave(inputs=2, seed=1)
    assert np.std(accel.load(tmp_path / "m").predict(x) - 5000 - y) < 0.1


@pytest.mark.parametrize("placing", ["kmeans", "random"])
@pytest.mark.parametrize("inputs", [1, 3, 784])
def test_the_default_width_suits_any_number_of_inputs(inputs, placing):
    x = wave(600, min(inputs, 3))[0]
    y = np.sin(9 / x.shape[1] * x[:, 0]) + x[:, -1] ** 2
    x = x if inputs <= 3 else x @ normal(3, inputs) + normal(600, inputs, seed=1) / 4
    fitted = accel.fit(x, y, model="rbf", centres=placing, validation=0.2)
    assert fitted.summary["validation"]["rmse"] < 0.2 * y.std()


def test_given_centres_are_in_the_users_units_and_the_textbook_width_is_an_option():
    x, y = wave()
    model = accel.fit(100 * x, y, model="rbf", centres=[[-50], [0], [70]], width="textbook").model
    points = model.parameter("rbf.centres")[0].T
    same(model.codec.decode_inputs(points), [[-50], [0], [70]])
    same(np.exp(model.parameter("rbf.log_widths")), np.full((1, 3), np.ptp(points) / np.sqrt(6)))


@pytest.mark.parametrize(
    "options",
    [
        {"centres": "pooled"},
        {"width": "nearest"},
        {"output": "softmax", "members": 2},
        {"output": "softmax", "solver": "gradient", "epochs": 30},
    ],
    ids=str,
)
def test_each_way_of_fitting_reads_digits(options):
    fitted = accel.fit("digits", model="rbf", hidden=(80,), validation=0.2, **options)
    assert fitted.summary["validation"]["accuracy"] > 0.9
    assert fitted.summary["validation"]["loss"] < 0.4
    assert list(fitted.history.table()) == [
        "epoch",
        "train_loss",
        "validation_loss",
        "validation_accuracy",
        "seconds",
    ]


def test_tuning_moves_centres_and_widths_for_the_better():
    fixed, tuned = (
        accel.fit(*wave(), model="rbf", hidden=(5,), width=0.2, **more)
        for more in ({}, {"tune": True, "epochs": 200, "lr": 0.02})
    )
    assert tuned.summary["train_loss"] < fixed.summary["train_loss"] / 2
    assert np.ptp(tuned.model.parameter("rbf.log_widths")) > 0.01


def test_centres_come_from_a_file_and_each_class_gets_its_share(accel_command, tmp_path):
    (tmp_path / "d.csv").write_text("a,b,kind\n0,0,no\n0,9,yes\n9,0,yes\n9,9,no\n")
    (tmp_path / "c.csv").write_text("b,a\n9,0\n0,9\n")
    summary = accel_command("train", "d.csv", "--model", "rbf", "--centres", "c.csv", "--json").json
    assert summary["centres"] == 2 and summary["train"]["accuracy"] == 1
    rare = np.arange(200) < 2
    model = accel.fit(normal(200, 2) + 9 * rare[:, None], rare, model="rbf", hidden=8).model
    assert (model.codec.decode_inputs(model.parameter("rbf.centres")[0].T)[:, 0] > 5).sum() == 1


def test_duplicate_rows_give_no_duplicate_centres():
    x, y = np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (25, 1)), np.tile(list("abba"), 25)
    assert accel.fit(x, y, model="rbf").summary["train"]["accuracy"] == 1
    assert accel.fit(x, y, model="rbf", hidden=1).summary["centres"] == 1
    with pytest.raises(AccelError, match="there are 4; give `hidden=4`"):
        accel.fit(x, y, model="rbf", hidden=(5,))


def test_a_ridge_too_small_for_float32_is_raised_aloud(caplog):
    fitted = accel.fit(*wave(), model="rbf", ridge=0)
    assert "lost in the rounding" in caplog.text and fitted.summary["train"]["rmse"] < 0.02


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--hidden 5,5", "one hidden layer"),
        ("--hidden 20000", "limited to 10,000"),
        ("--epochs 3", "add --solver gradient"),
        ("--checkpoint c", "no epochs"),
        ("--width 0", "width must be"),
        ("--centres kmean", "choose from kmeans"),
        ("--output sigmoid", "linear or softmax"),
        ("--solver gradient --ridge 1", "--weight-decay"),
        ("--pretrain", "does not apply"),
    ],
)
def test_a_mistake_is_refused(words, message, accel_command):
    assert message in accel_command("train", "iris", "--model", "rbf", *words.split(), status=1).err
