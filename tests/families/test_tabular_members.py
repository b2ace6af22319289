"""The tabular model's variants, its linear member, and their shares."""

import exported
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, RidgeCV

import accel
from accel import AccelError, Hooks
from accel.data import Rows
from accel.families.tabular import linear
from accel.families.tabular.stretching import stretch
from accel.families.tabular.variants import plain_inputs, ramps_of
from accel.families.tabular.weighing import Candidates
from accel.training.member_validator import MemberValidator
from support import normal, same


def spectra(rows, seed=0):
    """A large baseline moves all the columns together, and a small peak is the signal."""
    random, place = np.random.default_rng(seed), np.linspace(0, 1, 40)
    y, x = random.normal(size=rows), random.normal(size=(rows, 3)) @ [place**0, place, place**2]
    peak = np.exp(-(((place - 0.6) / 0.08) ** 2))
    return x + random.normal(0, 1e-3, x.shape) + 0.02 * y[:, None] * peak, y


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


@pytest.fixture(scope="module")
def of_spectra():
    return accel.fit(*spectra(160), epochs=10)


@pytest.fixture(scope="module")
def mixed():
    """A model in which both the nets and the linear member count, and its inputs."""
    x = normal(100, 3)
    model = accel.fit(x, x[:, 0] + np.abs(x[:, 1]), epochs=15, members=3).model
    model.member_shares = np.array([0.6, 0.3, 0.1])
    return model, x[:9]


def test_on_spectra_it_is_as_good_as_ridge_regression(of_spectra):
    ridge, (x, y) = RidgeCV(np.logspace(-6, 2, 9)).fit(*spectra(160)), spectra(2000, seed=1)
    model = of_spectra.model
    assert rmse(model, x, y) < 1.15 * rmse(ridge, x, y) and model.members == 16
    assert of_spectra.summary["out_of_fold"]["rmse"] > 0.9 * rmse(model, x, y)
    low, high = model.predict_interval(x)
    assert 0.86 < np.mean((low < y) & (y < high)) < 0.95  # calibrated on only 160 rows


def test_classes_of_spectra_are_told_apart():
    (x, y), (new, wanted) = spectra(160), spectra(500, seed=1)
    model = accel.fit(x, y > 0, epochs=5, members=8).model
    assert model.evaluate(new, wanted > 0)["accuracy"] > 0.95


@pytest.mark.parametrize("options", [{}, {"freeze": "dense1"}])
def test_fine_tuning_on_a_few_rows_keeps_the_linear_member(of_spectra, options):
    before, new = of_spectra.model, spectra(500, seed=1)
    after = accel.fit(*spectra(24, seed=2), init=before, epochs=2, **options).model
    assert rmse(after, *new) < 1.3 * rmse(before, *new)


def test_the_linear_fits_are_those_of_scikit_learn(monkeypatch):
    x, weight = normal(60, 4).astype(float) + 1, 1.0 + np.arange(60) % 3
    y, learnt = x[:, :3] + normal(60, 3, seed=1), np.arange(60) % 2 != np.arange(2)[:, None]
    monkeypatch.setattr(linear, "PENALTIES", np.array([0.1]))
    monkeypatch.setattr(linear, "LOGISTIC_PENALTIES", np.array([0.1] * 4))
    alpha, labels = 0.1 * weight.sum(), y.argmax(axis=1)
    for peer, wanted, coded in (
        (RidgeCV([alpha]), y, y),
        (LogisticRegression(C=1 / alpha, tol=1e-8), labels, np.eye(3)[labels]),
    ):
        fits = linear.linear_fits(x, coded, weight, learnt, classes=wanted is labels)
        for fit, own in zip(fits, [*learnt, slice(None)], strict=True):
            same(fit[:-1].T, peer.fit(x[own], wanted[own], weight[own]).coef_, 2e-3)


def test_a_fold_has_no_say_in_the_shares_that_score_it(mixed):
    """Each of two candidates is right on one fold, and is trusted on the other."""
    rows, right, wrong = Rows(normal(50, 3), np.zeros((50, 1))), np.zeros((50, 1)), np.ones((50, 1))
    outputs = [np.array([right, wrong]), np.array([wrong, right])]
    candidates = Candidates(outputs, [rows, rows], np.ones(2))
    same(candidates.shares(mixed[0]), [0.5, 0.5])
    assert all(scored.min() > 0.9 for scored, _ in candidates.batches(mixed[0]))


def test_variants_differ_are_weighed_and_resume(tmp_path):
    x = normal(64, 2)
    y, saving = np.sin(3 * x[:, 0]), accel.Checkpointing(tmp_path / "run", resume=True)
    options = {"epochs": 4, "members": 32}
    model = accel.fit(x, y, **options).model
    assert len(set(model.member_shares.round(9))) >= 4
    assert set(model.about["recipe"]["dropout"]) == {0, 0.07, 0.12}
    ramps = model.parameter("dense1.weights")[:, ~plain_inputs(model)]
    assert ramps[:7].any(axis=(1, 2)).all() and not ramps[24:].any()
    accel.fit(x, y, hooks=Hooks(saving, after_epoch=lambda h: h.epochs == 2), **options)
    same(accel.fit(x, y, hooks=Hooks(saving), **options).model.predict(x), model.predict(x), 0)


@pytest.mark.parametrize(("slope", "expected"), [(1.1, 1.1), (0.9, 1.0)])
def test_numbers_drawn_towards_their_mean_are_stretched(mixed, slope, expected):
    model, x = mixed[0].copy(), normal(900, 3)
    before = model.outputs(x)
    y = before.mean() + slope * (before - before.mean())
    y[5] = np.nan
    batches = [(before[fold::3].copy(), Rows(x[fold::3], y[fold::3])) for fold in range(3)]
    stretch(model, batches)
    wanted = before.mean() + expected * (before - before.mean())
    same(model.outputs(x), wanted, 0.01)
    same(batches[1][0], wanted[1::3], 0.01)


@pytest.mark.parametrize(("members", "kept"), [(8, 13), (4, 10)])
def test_an_average_of_nets_is_kept_after_their_least_loss(monkeypatch, members, kept):
    losses = iter(1 + np.abs(np.arange(1, 21) - 10.0))
    monkeypatch.setattr(MemberValidator, "measure", lambda _: (np.full(members, next(losses)),) * 2)
    history = accel.fit(normal(40, 2), normal(40), members=members, epochs=20).history
    assert history.best_epochs.tolist() == [kept] * members


def test_a_column_of_mostly_zeros_has_knots_among_its_other_values():
    x = np.abs(normal(2000, 1)) * (np.arange(2000) % 12 == 0)[:, None]
    model = accel.fit(x, x[:, 0] > 1, epochs=1, members=1).model
    assert len(ramps_of(model).knots[0]) > 15


def test_every_way_to_predict_heeds_the_shares(mixed, tmp_path):
    model, x = mixed
    alone = [model.copy([place]) for place in range(3)]
    each, shares = np.array([one.predict(x) for one in alone]), model.member_shares
    model.save(tmp_path / "m")
    for found in (
        model.predict(x),
        model.predict(np.tile(x, (9, 1)))[:9],
        model.compile()(x),
        model.table(x)[0][1],
        np.mean(model.predict_interval(x, 0.1), axis=0),
        accel.load(tmp_path / "m").predict(x),
        exported.run_c(tmp_path, model, x).prediction[:, 0],
        exported.run_onnx(tmp_path, model, x).prediction.ravel(),
    ):
        same(found, shares @ each)
    same(model.spread(x), np.sqrt(shares @ (each - shares @ each) ** 2), 1e-4)
    same(model.gradient(x), np.tensordot(shares, [one.gradient(x) for one in alone], 1))
    same(model.copy([1, 2]).member_shares, [0.75, 0.25])


def test_a_torch_module_heeds_the_shares(mixed):
    torch, (model, x) = pytest.importorskip("torch"), mixed
    same(model.to_torch()(torch.tensor(model.rows(x).x)).detach(), model.outputs(x))


@pytest.mark.parametrize("shares", [[0.5, 0.5], [1, 1, 1], [2, -0.5, -0.5]])
def test_damaged_shares_are_refused(mixed, shares):
    file = mixed[0].to_file()
    file.metadata["member_shares"] = shares
    with pytest.raises(AccelError, match="shares"):
        accel.Model.from_file(file)
