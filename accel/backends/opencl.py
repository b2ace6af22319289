"""The `opencl` backend, through PyOpenCL."""

import warnings
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyopencl as cl

from accel.backends.device import DriverDevice, Operation, Program
from accel.backends.host import host_memory_bytes
from accel.backends.launch import GPU_LANES, KernelShape, Launch
from accel.errors import BackendError

BUILD_OPTIONS = ["-cl-std=CL1.2", "-cl-denorms-are-zero", "-w"]
# Some drivers log a line for every build, which is nothing that a user can act on.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def _all_devices() -> list[cl.Device]:
    devices: list[cl.Device] = []
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        if error.code != cl.status_code.PLATFORM_NOT_FOUND_KHR:
            raise
        platforms = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:  # a driver without hardware must not hide the other drivers
            continue
    return devices


def list_devices() -> list[dict[str, object]]:
    """The name, driver version and kind of each device, in the order of their numbers."""
    return [
        {"name": d.name.strip(), "driver": d.driver_version, "gpu": not d.type & cl.device_type.CPU}
        for d in _all_devices()
    ]


class OpenCLDevice(DriverDevice):
    """An OpenCL device. `lanes` overrides its kernel shape: 4, 8 or 16 for a CPU's, 32 a GPU's."""

    backend = "opencl"

    def __init__(self, index: int = 0, lanes: int | None = None) -> None:
        super().__init__()
        device = _all_devices()[index]
        if lanes is None:
            # A device that emulates local memory gains nothing from tiles in it.
            tiles = device.local_mem_type == cl.device_local_mem_type.LOCAL
            width = device.native_vector_width_float
            lanes = GPU_LANES if tiles else 16 if width >= 16 else 8 if width >= 8 else 4
        self.index, self.name = index, device.name.strip()
        self.shape: KernelShape = KernelShape(
            lanes == GPU_LANES, lanes, device.max_compute_units, min(device.local_mem_size, 49152)
        )
        self.memory_bytes = device.global_mem_size * 9 // 10
        if device.type & cl.device_type.CPU:
            self.memory_bytes = min(self.memory_bytes, host_memory_bytes() * 3 // 4)
        self.largest_buffer_bytes = device.max_mem_alloc_size
        self._context = cl.Context([device])
        self._own_queue = cl.CommandQueue(self._context)
        self._is_cpu = device.type == cl.device_type.CPU and not self.shape.gpu
        self._compile = lru_cache(maxsize=1024)(self._build)

    @property
    def _queue(self) -> cl.CommandQueue:
        self.refuse_if_forked()
        return self._own_queue

    def allocate(self, count: int, dtype: np.dtype) -> cl.Buffer:
        size = count * dtype.itemsize
        try:
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
            cl.enqueue_fill_buffer(self._queue, buffer, np.zeros(1, np.uint32), 0, size).wait()
        except cl.MemoryError as error:
            raise BackendError(f"{self} is out of memory; use a smaller net or batch") from error
        return buffer

    def share(self, values: np.ndarray) -> cl.Buffer | None:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
        return cl.Buffer(self._context, flags, hostbuf=values) if self._is_cpu else None

    def upload(self, buffer: cl.Buffer, start: int, values: np.ndarray) -> None:
        cl.enqueue_copy(self._queue, buffer, values, dst_offset=start * values.itemsize)

    def download(self, buffer: cl.Buffer, start: int, count: int, dtype: np.dtype) -> np.ndarray:
        values = np.empty(count, dtype)
        cl.enqueue_copy(self._queue, values, buffer, src_offset=start * dtype.itemsize)
        return values

    def _build(self, source: str) -> cl.Program:
        self.refuse_if_forked()
        return cl.Program(self._context, source).build(BUILD_OPTIONS)

    def _bind(self, launch: Launch) -> tuple[cl.Kernel, tuple[int], tuple[int], list[object]]:
        kernel = cl.Kernel(self._compile(launch.source()), launch.kernel)
        values = launch.values()
        for position, value in enumerate(values):
            kernel.set_arg(position, value)
        # A kernel does not keep its buffers alive; `values` does.
        return kernel, (launch.groups * launch.group_size,), (launch.group_size,), values

    def record(self, operations: Sequence[Operation]) -> Program:
        bound = [self._bind(launch) for op in operations for launch in op.launches(self.shape)]

        def program() -> None:
            queue = self._queue
            for kernel, total, group, _ in bound:
                cl.enqueue_nd_range_kernel(queue, kernel, total, group)

        return program

    def synchronize(self) -> None:
        self._queue.finish()
