"""The estimators that scale and code a table themselves."""

import numpy as np
import pandas as pd
import pytest

from accel import DataError
from accel.estimators import (
    Autoencoder,
    RBFClassifier,
    RBFRegressor,
    RpropClassifier,
    RpropRegressor,
)
from support import normal, same

SEARCH = {"restarts": 4, "members": 2, "alpha": 0.01, "max_iter": 100, "random_state": 0}


def messy(rows, seed):
    """A frame with a word, gaps and an awkward scale, and a number that depends on all three."""
    random = np.random.default_rng(seed)
    size, kind = random.uniform(-1, 1, rows), random.choice(["p", "q"], rows)
    gap = random.random(rows) < 0.3
    frame = pd.DataFrame({"size": 1.7e9 + size, "kind": kind, "gap": np.where(gap, np.nan, 1.0)})
    return frame, 5000 + size + (kind == "q") - gap


@pytest.mark.parametrize(
    "estimator", [RpropRegressor((4,), **SEARCH), RBFRegressor(random_state=0)]
)
def test_a_raw_frame_is_learnt_in_its_own_units(estimator):
    assert estimator.fit(*messy(200, 0)).score(*messy(100, 1)) > 0.97


@pytest.mark.parametrize(
    "estimator", [RpropClassifier((4,), **SEARCH), RBFClassifier(random_state=0)]
)
def test_probabilities_follow_classes_for_several_targets(estimator):
    x, number = messy(200, 0)
    y = np.c_[np.where(number > 5000, "10", "9"), np.where(x.kind == "p", "zebra", "Ant")]
    estimator.fit(x, y)
    assert (estimator.predict(x) == y).mean() > 0.95
    for classes, shares, wanted in zip(
        estimator.classes_, estimator.predict_proba(x), y.T, strict=True
    ):
        assert (
            list(classes) == sorted(set(wanted))
            and (classes[shares.argmax(1)] == wanted).mean() > 0.9
        )


def test_a_class_of_no_weight_has_no_probability():
    x, y = normal(60, 2), np.arange(60) % 3
    shares = RBFClassifier(class_weight={1: 0}, random_state=0).fit(x, y).predict_proba(x)
    same(shares[:, 0] + shares[:, 2], np.ones(60))


def test_cross_validation_prefers_a_heavy_penalty_on_noise():
    search = RpropRegressor((6,), **SEARCH | {"alpha": [1e-3, 30], "folds": 2})
    search.fit(normal(40, 3), normal(40, seed=1))
    assert search.alpha_ == pytest.approx(30) == search.cv_scores_[0]["alpha"]


def test_a_message_names_the_parameter_and_not_the_command_s_option():
    with pytest.raises(DataError, match="give `n_centers=9` or fewer"):
        RBFRegressor(20).fit(normal(9, 2), normal(9))


def test_an_autoencoder_finds_a_plane_and_the_row_that_is_off_it():
    x = 100 + normal(200, 2) @ normal(2, 5, seed=1)
    coder = Autoencoder(
        hidden_layer_sizes=(), max_iter=300, learning_rate_init=0.05, random_state=0
    )
    codes = coder.set_output(transform="pandas").fit_transform(x)
    assert list(codes.columns) == ["autoencoder0", "autoencoder1"]
    same(coder.inverse_transform(codes) - 100, x - 100, 0.01)
    x[7, 0] += 1
    assert coder.reconstruction_error(x).argmax() == 7
