"""Scores against scikit-learn's, and intervals against their promise."""

import numpy as np
import pytest
from sklearn import metrics

import accel
from accel import AccelError
from support import normal, same


@pytest.mark.parametrize("classes", [2, 4])
def test_class_scores_are_scikit_learn_s(classes):
    x = normal(200, 2).round(1)  # so that some probabilities tie
    y = np.digitize(x[:, 0] + normal(200, seed=1), [-1, 0.5, 2][: classes - 1])
    model = accel.fit(x, y, hidden=[], epochs=50, task="classify").model
    score, shares = model.evaluate(x, y), model.predict_proba(x)
    two = classes == 2
    auc = metrics.roc_auc_score(y, shares[:, 1] if two else shares, multi_class="ovr")
    f1 = metrics.f1_score(y, model.predict(x), average="binary" if two else "macro")
    commonest = np.bincount(y).max() / 200
    same([score[key] for key in ("auc", "f1", "baseline_accuracy")], [auc, f1, commonest], 1e-4)


def test_number_scores_are_scikit_learn_s_and_skip_missing_targets():
    x = normal(200, 2)
    y = 1e6 + x[:, 0].astype(float) + normal(200, seed=1)
    model = accel.fit(x, y, hidden=[], epochs=50).model
    score = model.evaluate(x, np.where(np.arange(200) < 20, np.nan, y))
    pair = y[20:], model.predict(x)[20:]
    wanted = metrics.mean_absolute_error(*pair), metrics.r2_score(*pair), y[20:].std()
    same([score[key] for key in ("mae", "r2", "baseline_rmse")], wanted, 1e-4)
    assert (score["rows"], score["scored"]) == (200, 180)


def noisier_to_the_right(rows, seed):
    x = normal(rows, 2, seed=seed)
    return x, x[:, 1] + np.exp(0.7 * x[:, 0]) * 0.3 * normal(rows, seed=seed + 1)


@pytest.mark.parametrize(
    "fit",
    [
        lambda x, y: accel.fit(x, y, epochs=10, members=8),
        lambda x, y: accel.fit(x, y, hidden=[8], epochs=30, validation=0.5),
        lambda x, y: accel.search_table(
            x, y, hidden=[2], restarts=8, epochs=100, weight_decay=1e-4
        ),
    ],
    ids=["tabular", "validated", "searched"],
)
def test_intervals_hold_their_share_and_widen_with_the_noise(fit):
    model, (x, y) = fit(*noisier_to_the_right(1000, 0)).model, noisier_to_the_right(4000, 5)
    for level in (0.5, 0.9):
        low, high = model.predict_interval(x, level)
        assert abs(np.mean((low <= y) & (y <= high)) - level) < 0.05
    widths = high - low
    assert widths[x[:, 0] > 1].mean() > 2 * widths[x[:, 0] < -1].mean()


def test_an_interval_needs_held_out_rows_numbers_and_a_share():
    x, y = noisier_to_the_right(50, 0)
    with pytest.raises(AccelError, match="validation"):
        accel.fit(x, y, hidden=[2], epochs=1).model.predict_interval(x)
    with pytest.raises(AccelError, match="class"):
        accel.fit(x, y > 0, epochs=1).model.predict_interval(x)
    with pytest.raises(AccelError, match="interval"):
        accel.fit(x, y, epochs=1).model.predict_interval(x, 90)
