import pytest

from support import EXACT, open_device, same
from workloads import WORKLOADS


def agrees_with_float64(name, device):
    found, expected = WORKLOADS[name](device), WORKLOADS[name](EXACT)
    for one, other in zip(found, expected, strict=True):
        same(one, other)


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_device_agrees_with_float64(name, any_shape):
    agrees_with_float64(name, any_shape)


@pytest.mark.parametrize(("name", "lanes"), [("dense", 8), ("conv", 8), ("sgd", 4)])
def test_narrower_vectors_agree(name, lanes):
    agrees_with_float64(name, open_device(f"opencl-{lanes}-lanes"))
