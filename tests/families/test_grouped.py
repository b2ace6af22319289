"""`per`: a net for each value of a column."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import accel
from accel.data.options import DataWarning
from accel.families.catalogue import resolve
from accel.families.grouped.groups import divide
from accel.families.grouped.training import train_groups
from accel.families.problem import Sources

SIZES = {"a": 23, "b": 30, "c": 110, "d": 127, "e": 260}


def table(sizes=SIZES, seed=0):
    """Each machine has its own scale and its own curve, and their rows are mixed."""
    random, parts = np.random.default_rng(seed), []
    for number, (label, rows) in enumerate(sizes.items()):
        u, v = random.normal(size=(2, rows))
        y = 10.0 ** (number % 5) * (np.sin(u + number) + v / 2 + random.normal(size=rows) / 10)
        parts.append(pd.DataFrame({"u": u * (number + 1), "v": v + 9 * number, "y": y}))
        parts[-1]["machine"] = label
    return pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)


def classes(frame):
    return frame.assign(y=np.select([frame.u < -0.5, frame.u < 0.5], ["low", "mid"], "top"))


def own(frame, label):
    return frame[frame.machine == label].drop(columns="machine")


def assert_as_if_alone(frame, backend="cpu", **options):
    grouped = accel.fit(frame, per="machine", backend=backend, **options).model
    predicted = grouped.predict(frame)
    for label in frame.machine.unique():
        alone = accel.fit(own(frame, label), backend=backend, **{"model": "mlp"} | options).model
        taken = grouped.group(label)
        assert (taken.codec.columns, type(taken)) == (alone.codec.columns, type(alone))
        np.testing.assert_allclose(taken.weights, alone.weights, atol=2e-4, equal_nan=False)
        if alone.calibration:
            ends = np.array(grouped.predict_interval(frame))[:, frame.machine == label]
            wanted = np.array(alone.predict_interval(own(frame, label)))
            np.testing.assert_allclose(ends, wanted, atol=2e-3 * wanted.std(), equal_nan=False)
        ours, theirs = predicted[frame.machine == label], alone.predict(own(frame, label))
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, atol=2e-3 * theirs.std(), equal_nan=False)
        else:
            assert (ours == theirs).all()


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 4},
        {"epochs": 3, "dropout": 0.3, "clip": 0.1, "seed": 5},
        {"epochs": 3, "optimizer": "sgd", "batch": 16, "shuffle": False},
        {"epochs": 30, "patience": 2, "lr": 0.3, "schedule": "constant", "activation": "tanh"},
        {"epochs": 4, "optimizer": "lm", "activation": "tanh"},
        {"epochs": 4, "optimizer": "lbfgs", "activation": "tanh"},
        {"epochs": 3, "loss": accel.custom_cost(lambda y, t: abs(y - t) ** 1.5)},
        {"model": "rbf"},
        {"model": "rbf", "tune": True, "epochs": 2},
        {"model": "autoencoder", "epochs": 3, "noise": 0.1, "hidden": (4, 2)},
        {"model": "autoencoder", "epochs": 3, "variational": True, "hidden": (4, 2)},
    ],
    ids=lambda options: "-".join(options),
)
def test_each_net_is_that_of_its_rows_alone(options):
    assert_as_if_alone(table(), **{"hidden": 5} | options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"validation": 0.2}, {"optimizer": "lm"}, {"dropout": 0.2}])
def test_kernels_give_each_net_as_if_alone(options):
    sizes = {"a": 23, "b": 30, "c": 140, "d": 157, "e": 530, "f": 600}
    assert_as_if_alone(table(sizes), "native", hidden=5, epochs=3, activation="tanh", **options)


@pytest.mark.slow
def test_the_fused_step_serves_classes_and_autoencoders():
    frame = table({"a": 23, "b": 140, "c": 157, "d": 600})
    assert_as_if_alone(classes(frame), "native", hidden=(5, 3), epochs=3, label_smoothing=0.1)
    assert_as_if_alone(frame, "native", model="autoencoder", hidden=(4, 2), epochs=3, batch=0)


def test_groups_code_their_own_gaps_tails_constants_and_weights():
    frame = table().assign(w=lambda f: 1 + f.index % 3, kind=lambda f: np.where(f.u > 0, "p", "q"))
    frame.loc[frame.machine == "a", "v"] = 7.0
    frame.loc[(frame.machine == "b") & (frame.u > 1), "v"] = np.nan
    frame.loc[frame.machine == "d", "v"] = np.exp(frame.u)
    frame.loc[frame.machine == "e", "y"] = np.exp(frame.u / 3)
    assert_as_if_alone(frame, target="y", weight="w", hidden=4, epochs=3)


def quick(frame, **options):
    return accel.fit(
        frame, **{"per": "machine", "hidden": 4, "epochs": 5, "backend": "cpu"} | options
    )


def test_a_class_that_a_group_lacks_has_no_probability_and_is_scored_wrong():
    whole = classes(table())
    frame = whole[(whole.machine != "c") | (whole.y != "mid")]
    assert_as_if_alone(frame, hidden=4, epochs=3, label_smoothing=0.1, class_weight="balanced")
    model = quick(frame[(frame.machine != "a") | (frame.y == "top")]).model
    shares = model.predict_proba(whole)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert shares[whole.machine == "c", 1].max() < 1e-20 < shares[whole.machine == "d", 1].min()
    assert set(model.predict(whole[whole.machine == "a"])) == {"top"}
    right, score = model.predict(whole) == whole.y, model.evaluate(whole)
    assert score["accuracy"] == pytest.approx(right.mean())
    each = {row["group"]: row["accuracy"] for row in score["groups"]}
    assert each == pytest.approx(right.groupby(whole.machine).mean().to_dict())
    assert list(each.values()) == sorted(each.values())
    assert [name for name, _ in model.table(whole, proba=True)] == [
        "y",
        "p(low)",
        "p(mid)",
        "p(top)",
    ]


def test_tiny_groups_and_constant_targets_train():
    frame = table({"one": 1, "two": 2, "flat": 30, "zero": 30, "usual": 60})
    frame.loc[frame.machine == "flat", "y"], frame.loc[frame.machine == "zero", "y"] = 2.5, 0
    fitted = quick(frame, patience=2)
    exact = frame[frame.machine.isin(["one", "flat", "zero"])]
    np.testing.assert_allclose(fitted.model.predict(exact), exact.y, atol=1e-12)
    rows = {row["group"]: row for row in fitted.model.ranking()}
    assert (rows["one"]["on"], rows["usual"]["on"]) == ("training", "validation")
    loaded = accel.load(fitted.model.to_file().to_bytes(), "cpu")
    loaded.predict_interval(frame[frame.machine == "usual"])
    with pytest.raises(accel.AccelError, match="'one' has no errors on held-out rows"):
        loaded.predict_interval(frame[frame.machine == "one"])


@pytest.mark.parametrize("backend", ["cpu", pytest.param("native", marks=pytest.mark.slow)])
def test_a_group_that_diverges_is_named_and_spares_the_others(caplog, backend):
    frame = table({"a": 40, "b": 40})
    frame.loc[frame.machine == "a", "v"] = frame.u  # twice the curvature
    options = {
        "hidden": (),
        "optimizer": "sgd",
        "momentum": 0,
        "schedule": "constant",
        "epochs": 80,
        "backend": backend,
    }
    model = quick(frame, lr=1.3, **options).model
    assert model.groups == ["b"]
    assert "machine 'a' got no net: its training diverged" in caplog.text
    with pytest.raises(accel.DataError, match="machine 'a' has no net: its training diverged"):
        accel.load(model.to_file().to_bytes()).predict(frame)
    with pytest.raises(accel.DivergedError, match="every group"):
        quick(frame, lr=9, **options)


@pytest.fixture(scope="module")
def fitted():
    return quick(table(), validation=0.25, test=table(seed=1).query("machine > 'b'"))


def test_rows_are_routed_in_every_form(fitted):
    frame, model = table(), fitted.model
    predicted, (low, high) = model.predict(frame), model.predict_interval(frame)
    mine, taken = frame.machine == "d", model.group("d")
    np.testing.assert_array_equal(predicted[mine], taken.predict(frame[mine]))
    np.testing.assert_array_equal((low[mine], high[mine]), taken.predict_interval(frame[mine]))
    np.testing.assert_array_equal(model.gradient(frame)[mine, :, :2], taken.gradient(frame[mine]))
    compiled, row = model.compile(), frame.drop(columns="y").iloc[3].to_dict()
    np.testing.assert_allclose(compiled(row), predicted[3:4], rtol=1e-5)
    np.testing.assert_array_equal(compiled(frame), predicted)
    for twin in (accel.load(model.to_file().to_bytes(), "cpu"), pickle.loads(pickle.dumps(model))):
        twin.backend = "cpu"
        np.testing.assert_array_equal(twin.predict_interval(frame), (low, high))
        assert twin.ranking() == model.ranking()


def test_scores_are_those_of_the_predictions(fitted, monkeypatch):
    monkeypatch.setattr("accel.families.grouped.model.SCORED_ROWS", 7)
    frame = table()
    squares, score = (fitted.model.predict(frame) - frame.y) ** 2, fitted.model.evaluate(frame)
    assert score["rmse"] == pytest.approx(squares.mean() ** 0.5)
    each = {row["group"]: row["rmse"] for row in score["groups"]}
    assert each == pytest.approx((squares.groupby(frame.machine).mean() ** 0.5).to_dict())
    alone = accel.fit(own(frame, "e"), hidden=4, epochs=5, validation=0.25, backend="cpu").scores
    worst = fitted.model.ranking()[0]
    assert (worst["group"], worst["rows"]) == ("e", alone.train["rows"])
    assert worst["rmse"] == pytest.approx(alone.validation["rmse"], rel=1e-4)
    assert fitted.scores.train["rows"] + fitted.scores.validation["rows"] == len(frame)
    assert fitted.scores.test["rows"] == 110 + 127 + 260


def test_unseen_and_missing_values_are_refused(fitted):
    for predict in (fitted.model.predict, fitted.model.compile()):
        with pytest.raises(accel.DataError, match="'machine': training never saw 'z'"):
            predict({"u": 0.0, "v": 0.0, "machine": "z"})
    frame = table()
    frame.loc[4, "machine"] = None
    for call in (fitted.model.predict, quick):
        with pytest.raises(accel.DataError, match="row 5, column 'machine': the value is missing"):
            call(frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": 3}, "`members` does not combine with `per`"),
        ({"folds": 3}, "`folds` does not combine"),
        ({"sweep": {"lr": [1, 2]}}, "`sweep` does not combine"),
        ({"model": "gru"}, "mlp, rbf and autoencoder"),
        ({"per": "nope"}, "`per`: there is no column 'nope'"),
        ({"target": "machine"}, "is a target or is left out"),
        ({"group": "machine"}, "on one side of a split"),
        ({"validation": 1.5}, "between 0 and 1"),
        ({"hooks": print}, "share no epochs"),
    ],
)
def test_what_does_not_combine_is_refused(options, message):
    with pytest.raises(accel.AccelError, match=message):
        quick(table(), **options)


def test_a_column_that_differs_in_every_row_is_refused():
    with pytest.raises(accel.DataError, match=r"per='u'.* differs in every row"):
        accel.fit(table(), per="u")


def test_what_needs_one_net_says_how_to_take_one(fitted):
    with pytest.raises(accel.AccelError, match="take one out"):
        accel.fit(table(), init=fitted.model)
    with pytest.raises(accel.AccelError, match="take one out"):
        accel.train(fitted.model, table())


def test_many_groups_warn_only_a_few_times():
    frame = table(dict.fromkeys(range(9), 25))
    model = quick(frame).model
    with pytest.warns(DataWarning) as caught:
        model.predict(frame.assign(u=1e6))
    assert [str(one.message) for one in caught][5:] == ["and 4 more such warnings"]


@pytest.mark.parametrize("backend", ["cpu", pytest.param("native", marks=pytest.mark.slow)])
def test_subsets_train_as_the_whole_does(backend):
    groups = divide(
        Sources(table({"a": 20, "b": 25, "c": 30, "d": 110, "e": 150})), "machine", 0
    ).groups
    job, device = resolve("mlp", {"hidden": 3, "epochs": 3}), accel.select_device(backend)
    whole = train_groups(*job, groups, device)
    halves = train_groups(*job, groups[::2], device) | train_groups(*job, groups[1::2], device)
    for place, result in whole.items():
        np.testing.assert_array_equal(halves[place].model.weights, result.model.weights)


def test_an_interrupted_run_keeps_its_finished_groups(tmp_path):
    path, seen = tmp_path / "run.safetensors", []

    def interrupt(now):
        if now.step > 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick(table(), hooks=accel.Hooks(accel.Checkpointing(path, regular=False), interrupt))
    assert accel.load(path).groups == ["a", "b"]
    resume = accel.Checkpointing(path, resume=True)
    with pytest.raises(accel.AccelError, match="changed since it was written: the data"):
        quick(table(seed=1), hooks=accel.Hooks(resume))
    resumed, unbroken = quick(table(), hooks=accel.Hooks(resume, seen.append)), quick(table())
    assert {now.steps for now in seen} == {3}
    np.testing.assert_array_equal(resumed.model.weights, unbroken.model.weights)
    assert resumed.model.ranking() == unbroken.model.ranking()
    assert resumed.history.curves() == unbroken.history.curves()


@pytest.fixture
def command(accel_command, on_numpy):
    def run(line, status=0):
        result = accel_command(*line.split(), status=status)
        return result.err if status else result.out

    return run


def test_the_commands(command):
    table({"007": 30, "12": 40, "3": 50}).to_csv("t.csv", index=False)
    trained = command("train t.csv --per machine --epochs 5 --validation 0.3 --out m --history h")
    assert "the groups, worst first" in trained
    facts = json.loads(command("inspect m --json"))
    assert [str(row["group"]).lstrip("0") for row in facts["groups"]] == ["3", "12", "7"]
    assert "3 nets, one for each machine" in command("inspect m")
    assert "worst first" in command("evaluate m t.csv")
    assert "--group VALUE" in command("inspect m --importance t.csv", 1)
    lines = command("predict m t.csv --interval 0.8 --id machine").splitlines()
    assert (lines[0], len(lines)) == ("y,low(y),high(y),machine", 121)
    assert "--group VALUE" in command("export m --format c --out m.c", 1)
    command("export m --group 12 --format c --out m.c")
    command("export m --group 12 --format model --out one")
    frame = pd.read_csv("t.csv").query("machine == 12")
    np.testing.assert_array_equal(accel.load("one").predict(frame), accel.load("m").predict(frame))


def test_each_machine_has_its_own_outliers(command):
    frame = table({"a": 80, "b": 80})
    frame.to_csv("t.csv", index=False)
    command("train t.csv --per machine --model autoencoder --epochs 30 --out m")
    frame.loc[0, "machine"] = "a" if frame.machine[0] == "b" else "b"
    frame.to_csv("new.csv", index=False)
    command("reconstruct m new.csv --out errors.csv")
    errors = pd.read_csv("errors.csv")
    assert (errors.squared_error.idxmax(), list(errors)[1:]) == (0, ["u", "v", "y"])
    assert len(command("encode m t.csv").splitlines()) == 161


@pytest.mark.parametrize("inputs", [2, pytest.param(15, marks=pytest.mark.slow)])
def test_epochs_that_run_in_one_call_keep_their_own_losses(inputs):
    """Rows of 2 inputs are transposed in registers, and rows of 15 are too wide for that."""
    frame = table({"a": 23, "b": 140, "c": 158})
    for number in range(inputs - 2):
        frame[f"x{number}"] = np.sin(frame.index * (number + 1))
    options = {"target": "y", "hidden": 5, "epochs": 30, "activation": "tanh"}
    history = quick(frame, backend="native", **options).history
    alone = accel.fit(own(frame, "c"), backend="cpu", **options).history
    ours, theirs = np.array(history.train_losses)[:, 2], np.ravel(alone.train_losses)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, equal_nan=False)


def test_knowing_the_group_does_not_count_as_skill(caplog):
    frame = table({"a": 40, "b": 60}).assign(w=lambda f: 1 + f.index % 3)
    frame["y"] = np.sin(frame.index * 7.0) + 100 * (frame.machine == "a")
    fitted = quick(frame, target="y", weight="w", epochs=1)
    score = fitted.scores.train
    totals = frame.assign(y=frame.y * frame.w).groupby("machine")[["y", "w"]].transform("sum")
    variance = np.average((frame.y - totals.y / totals.w) ** 2, weights=frame.w)
    assert score["baseline_rmse"] == pytest.approx(variance**0.5, rel=1e-4)
    assert score["r2"] == pytest.approx(1 - score["rmse"] ** 2 / variance, rel=1e-3)
    assert fitted.scores.worse_than_constant and "worse than always predicting" in caplog.text
    assert not {"r2", "baseline_rmse"} & fitted.model.evaluate(frame[:4]).keys()
    frame["y"] = np.where((frame.machine == "a") == (frame.index % 5 > 0), "p", "q")
    score = quick(frame, target="y").model.evaluate(frame)
    assert score["baseline_accuracy"] == pytest.approx(0.8)


def test_validation_rows_without_targets_choose_no_epoch():
    frame = table({"a": 40, "b": 40})
    model = quick(frame, validation=frame.assign(y=frame.y.where(frame.machine == "a"))).model
    rows = {row["group"]: row for row in model.ranking()}
    assert (rows["b"]["on"], rows["b"]["kept_epoch"]) == ("training", 5)
    assert (rows["a"]["on"], rows["a"]["held_out"]) == ("validation", 40)


def test_the_test_score_says_what_it_leaves_out(caplog):
    frame = table({"a": 40, "b": 30, "c": 1}).assign(kind=lambda f: np.where(f.u > 0, "p", "q"))
    gappy = frame.assign(y=frame.y.where(frame.machine != "b"))
    fitted = quick(gappy, target="y", test=frame)
    assert fitted.scores.test["rows"] == 41
    assert "leaves out 30 rows of groups with no net" in caplog.text
    assert "1 of 3 groups have fewer than 10 rows" in caplog.text
    lone = frame[frame.machine == "c"]
    np.testing.assert_allclose(fitted.model.predict(lone), lone.y)


def test_inspect_describes_the_whole_table_and_a_wrong_column_is_blamed_on_per(command):
    table({"a": 1, "b": 40}).to_csv("t.csv", index=False)
    command("train t.csv --per machine --epochs 1 --out m")
    assert "u: numbers" in command("inspect m")
    assert "--per: there is no column 'nope'" in command("train t.csv --per nope", 1)
