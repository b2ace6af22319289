"""The OpenCL backend, where real drivers differ from PoCL."""

from types import SimpleNamespace

import numpy as np
import pytest

from accel import BackendError
from accel.selftest.jobs import trained
from support import open_device

cl = pytest.importorskip("pyopencl", reason="install accel's extra [opencl]")


@pytest.mark.parametrize(
    ("kind", "local_memory", "lanes"),
    [("GPU", "LOCAL", 32), ("GPU", "GLOBAL", 32), ("CPU", "GLOBAL", 8), ("CPU", "LOCAL", 8)],
)
def test_a_gpu_gets_the_gpu_shape_whatever_it_says_of_its_local_memory(kind, local_memory, lanes):
    from accel.backends.opencl import _default_lanes

    device = SimpleNamespace(
        type=getattr(cl.device_type, kind),
        local_mem_type=getattr(cl.device_local_mem_type, local_memory),
        native_vector_width_float=8,
    )
    assert _default_lanes(device) == lanes


@pytest.mark.parametrize("call", ["Buffer", "enqueue_copy", "enqueue_nd_range_kernel"])
@pytest.mark.parametrize("status", ["OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY"])
def test_running_out_anywhere_is_a_clear_error(monkeypatch, call, status):
    def fail(*_, **__):
        raise cl.RuntimeError(cl._cl._ErrorRecord(call, getattr(cl.status_code, status), ""))

    device = open_device("opencl")
    monkeypatch.setattr(cl, call, fail)
    with pytest.raises(BackendError, match=f"{status}.*smaller"):
        trained(device)


def test_a_kernel_s_own_work_group_limit_is_checked(monkeypatch):
    device = open_device("opencl-gpu-shape")
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", lambda *_: 128)
    with pytest.raises(BackendError, match="at most 128, and it needs 256"):
        trained(device)


def test_buffers_start_as_zeros_without_the_driver_s_fill(monkeypatch):
    device, words = open_device("opencl"), np.dtype(np.int32)
    monkeypatch.delattr(cl, "enqueue_fill_buffer")
    monkeypatch.setattr("accel.backends.opencl.ZEROING_BYTES", 96)
    for _ in range(5):  # the driver may hand the same memory out again
        buffer = device.allocate(100, words)
        assert not device.download(buffer, 0, 100, words).any()
        device.upload(buffer, 0, np.ones(100, words))
