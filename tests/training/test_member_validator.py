"""Scoring each member on rows of its own."""

from dataclasses import replace

import numpy as np
import pytest

import accel
from accel import Model, Net
from accel.backends.memory import Memory
from accel.data import Rows
from accel.data.sparse import SparseInputs
from accel.layers import Dense, PiecewiseLinear, ScaledDense
from accel.training import member_validator
from accel.training.member_validator import MemberValidator
from accel.training.validator import Validator
from support import EXACT, blobs, normal, same, transfers

PLACES = [np.arange(0, 100, 3), np.arange(5, 75), np.array([98]), np.arange(5, 75)]


@pytest.mark.parametrize("last", ["softmax", "linear"])
@pytest.mark.parametrize(("batch", "sparse"), [(128, False), (32, False), (32, True)])
def test_each_member_scores_as_it_would_alone(any_shape, monkeypatch, last, batch, sparse):
    monkeypatch.setattr(member_validator, "forward_batch", lambda *_: batch)
    layers = [PiecewiseLinear([[-1, 0, 1], [], [0, 2]]), ScaledDense(5, "relu"), Dense(3, last)]
    model, (x, labels) = Model(Net(3, layers), members=4), blobs(100)
    y = np.eye(3, dtype=np.float32)[labels]
    y[6] = np.nan
    rows = Rows(SparseInputs(x) if sparse else x, y, np.abs(normal(100)))
    alone = [
        Validator(model, Memory(EXACT).holding(weights[None]), replace(rows, x=x).take(own))
        for weights, own in zip(model.weights, PLACES, strict=True)
    ]
    losses, scores = np.concatenate([validator.measure() for validator in alone], axis=1)
    together = MemberValidator(model, Memory(any_shape).holding(model.weights), rows, PLACES)
    assert together.score_name == alone[0].score_name
    for _ in range(2):
        found = together.measure()
        same(found[0], losses)
        same(found[1], scores)


def test_a_tabular_epoch_is_validated_with_one_read_and_no_upload(device, monkeypatch):
    counts, measure = [], MemberValidator.measure

    def counted(validator):
        with transfers(device) as sizes:
            result = measure(validator)
        counts.append((len(sizes.uploads), len(sizes.downloads)))
        return result

    monkeypatch.setattr(MemberValidator, "measure", counted)
    assert accel.fit(*blobs(300), epochs=3, backend=device).model.members == 32
    assert counts[1:] == [(0, 1), (0, 1)]  # the first also uploads the rows
