from pathlib import Path

import numpy as np
import pytest

import accel
from support import same

TIME = np.arange(240)
WAVE = 1000 + 50 * np.sin(TIME / 3) + np.random.default_rng(0).normal(size=240)
MONTHS = np.datetime64("2000-01") + TIME
QUICK = ("--window", 8, "--members", 3, "--epochs", 40, "--out", "m")


def written(name, start=0, stop=240):
    lines = [f"{MONTHS[t]},{np.cos(t / 3)},{WAVE[t]}\n" for t in range(start, stop)]
    Path(name).write_text("month,phase,level\n" + "".join(lines))
    return name


@pytest.mark.parametrize("model", ["gru", "mlp"])
def test_a_series_is_learnt_scored_and_continued(accel_command, model):
    run = accel_command
    run("train", written("past.csv", stop=200), "--model", model, *QUICK, "--validation", 0)
    score = run("evaluate", "m", written("all.csv"), "--json", "--plot", "e.png").json
    assert (score["rows"], score["trained"]["rows"]) == (40, 192)
    same(score["last_value_rmse"], np.sqrt(np.mean(np.diff(WAVE)[-40:] ** 2)), 1e-4)
    assert score["rmse"] < score["last_value_rmse"] / 3

    header, *rows = (
        line.split(",")
        for line in run("forecast", "m", "past.csv", "--steps", 6, "--plot", "f.png").out.split()
    )
    assert header == ["level", "low(level)", "high(level)", "date"] and rows[0][3] == "2016-09"
    mean, low, high = np.float64([row[:3] for row in rows]).T
    assert (low < mean).all() and (mean < high).all() and np.abs(mean - WAVE[200:206]).max() < 15
    predicted = run("predict", "m", "all.csv").out.splitlines()
    assert len(predicted) == 241 and set(predicted[1:9]) == {'""'}
    same(float(predicted[201]), mean[0], 1e-6)


@pytest.mark.parametrize(
    ("start", "stop", "trained"), [(0, 240, 112), (100, 240, 72), (70, 120, 42), (180, 240, 0)]
)
def test_rows_trained_on_are_found_wherever_the_file_starts(accel_command, start, stop, trained):
    accel_command("train", written("past.csv", 60, 180), *QUICK, "--epochs", 1, "--validation", 0)
    score = accel_command("evaluate", "m", written("other.csv", start, stop), "--json").json
    assert score.get("trained", {"rows": 0})["rows"] == trained
    assert score["new_rows"] == stop - start - 8 - trained


def test_validation_is_the_latest_rows_and_scaling_sees_only_the_past():
    fitted = accel.fit(np.append(WAVE[:180], WAVE[180:] + 500), window=8, validation=0.25, epochs=1)
    same(fitted.model.codec.columns[0].offset, WAVE[:180].mean())
    assert (fitted.summary["rows"], fitted.summary["validation"]["rows"], fitted.model.members) == (
        172,
        60,
        8,
    )


def test_a_seasonal_series_is_followed_past_the_levels_that_it_trained_on(tmp_path):
    noise = np.random.default_rng(1).normal(size=240)
    level = 0.3 * TIME + 8 * np.sin(TIME * np.pi / 6)
    fitted = accel.fit((level + noise)[:180], window=24, members=2, epochs=20)
    fitted.model.save(tmp_path / "m")
    model = accel.load(tmp_path / "m")
    assert model.evaluate(level + noise)["rmse"] < 1.4
    same(model.forecast((level + noise)[:180], 36).mean(axis=0)[:, 0], level[180:216], 0.05)
    same(
        fitted.history.best_losses,
        [model.copy([m]).evaluate(fitted.problem.validation)["loss"] for m in (0, 1)],
        1e-3,
    )


@pytest.mark.parametrize("rows", [4, 9, 60])
def test_a_straight_line_and_a_constant_go_on_as_they_are(rows):
    table = np.stack([np.full(rows, 7.0), 5 + 2.0 * np.arange(rows)], axis=1)
    model = accel.fit(table, window=3, members=1, epochs=100).model
    same(model.forecast(table, 3)[0, :, 0], 5 + 2 * (rows + np.arange(3)), 0.01)


def test_a_forecast_that_would_overflow_is_refused():
    doubling = 2.0 ** np.arange(16)
    model = accel.fit(doubling, window=2, members=1, epochs=1).model
    with pytest.raises(accel.AccelError, match=r"grows without bound; forecast \d+ steps"):
        model.forecast(doubling, 1000)


def test_a_series_shorter_than_the_window_is_refused(accel_command):
    assert (
        "a window of 8 needs 9"
        in accel_command("train", written("s.csv", stop=8), *QUICK, status=1).err
    )


def test_sunspots_are_foreseen_better_than_by_the_last_value(data_folder, tmp_path):
    whole = data_folder / "series/monthly-sunspots.csv"
    (tmp_path / "past.csv").write_bytes(b"".join(whole.read_bytes().splitlines(True)[: 1 + 2256]))
    model = accel.fit(tmp_path / "past.csv", window=24, members=4).model
    score = model.evaluate(model.read([whole]))
    assert (score["rows"], score["validation"]["rows"]) == (564, 338)
    assert score["rmse"] < 19.4 < score["last_value_rmse"]
