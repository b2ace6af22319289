"""Arrays that are on a GPU stay there if the backend can read them."""

import numpy as np
import pytest

from accel import DataError
from accel.backends.cpu import CpuDevice
from accel.estimators import MLPRegressor, RBFRegressor
from support import normal, open_device, same

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = normal(70, 3), normal(70, seed=1)
SETTINGS = {"hidden_layer_sizes": (5,), "max_iter": 3, "batch_size": 16, "random_state": 0}


class MockGpuArray:
    """As much of CuPy's array as we may use. Like it, it refuses to become numpy's unasked."""

    def __init__(self, values, downloads):
        self.values, self.downloads = values, downloads

    def __getattr__(self, name):
        if name not in ("shape", "ndim", "size", "dtype", "min", "max"):
            raise AttributeError(name)
        return getattr(self.values, name)

    def __dlpack_device__(self):
        return 2, 0

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return MockGpuArray(self.values[index], self.downloads)

    def astype(self, dtype, copy):
        return MockGpuArray(self.values.astype(dtype, copy=copy), self.downloads)

    def get(self):
        self.downloads.append(self.shape)
        return self.values


class MockGpu(CpuDevice):
    def adopt(self, array):
        return array

    def copy_in(self, buffer, start, values):
        self.upload(buffer, start, values.values.ravel())


@pytest.mark.parametrize("early_stopping", [False, True])
def test_inputs_reach_their_device_without_a_download(early_stopping):
    x, settings = MockGpuArray(X, []), SETTINGS | {"early_stopping": early_stopping}
    found = MLPRegressor(**settings, backend=MockGpu()).fit(x, MockGpuArray(Y, [])).predict(x)
    same(found, MLPRegressor(**settings).fit(X, Y).predict(X))
    assert not x.downloads


def test_a_gap_is_refused_on_the_gpu_too():
    with pytest.raises(DataError, match="NaN"):
        MLPRegressor(backend=MockGpu()).fit(MockGpuArray(np.where(X > 2, np.nan, X), []), Y)


@pytest.mark.parametrize("estimator", [MLPRegressor(**SETTINGS), RBFRegressor(random_state=0)])
def test_other_backends_take_a_copy(estimator):
    x = MockGpuArray(X, [])
    same(estimator.fit(x, Y).predict(x), estimator.fit(X, Y).predict(X), 0)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_real_arrays_train_as_the_host_s_do(library):
    open_device("cuda")
    module, wide = pytest.importorskip(library), np.asfortranarray(X, np.float64)
    if library == "torch" and not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    x = module.asarray(wide) if library == "cupy" else module.tensor(wide).cuda().requires_grad_()
    estimator = MLPRegressor(**SETTINGS, backend="cuda")
    same(estimator.fit(x, Y).predict(x), estimator.fit(X, Y).predict(X))
