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


@pytest.mark.parametrize(
    ("name", "lanes"), [("dense", 16), ("dense", 8), ("conv", 16), ("conv", 8), ("sgd", 4)]
)
def test_each_width_of_vector_agrees(name, lanes):
    agrees_with_float64(name, open_device(f"opencl-{lanes}-lanes"))
