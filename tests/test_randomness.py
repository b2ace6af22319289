import numpy as np
import pytest

from accel import randomness


@pytest.mark.parametrize("count", [1, 2, 17, 64, 1000, 4097])
def test_a_shuffle_has_every_row_once(count):
    assert sorted(randomness.permutation(5, count)) == list(range(count))


def test_shuffles_put_a_row_anywhere_alike():
    places = [randomness.permutation(randomness.fold(1, key), 10).argmin() for key in range(2000)]
    assert np.bincount(places).min() > 150


def test_numbers_have_their_distributions():
    bits = randomness.fold(3, np.arange(200_000))
    uniform, normal = randomness.unit(bits), randomness.gaussian(bits)
    assert uniform.min() > 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.003
    assert abs(normal.mean()) < 0.01 and abs(normal.std() - 1) < 0.01
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.01


def test_no_two_restarts_share_a_key():
    assert len(np.unique(randomness.restart_keys(2**40 + 1, np.arange(500_000)))) == 500_000
