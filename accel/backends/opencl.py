"""The `opencl` backend, through PyOpenCL."""

import os
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from accel.backends.chain import MOST_BUFFERS, MOST_PIECES, Chain
from accel.backends.cores import host_cores
from accel.backends.device import Device, Loop, Operation, Program, repeating
from accel.backends.launch import GPU_LANES, KernelShape, Launch
from accel.errors import BackendError

BUILD_OPTIONS = ["-cl-std=CL1.2", "-cl-denorms-are-zero", "-w"]
# Some drivers log a line for every build, which is nothing that a user can act on.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def _pin_threads() -> None:
    """Ask PoCL to keep each thread on a core, where it has the whole machine.

    Threads that wake together often land on one core, and stay there for longer than an epoch.
    """
    limits = {os.environ.get(name) for name in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")}
    if host_cores() == os.cpu_count() and limits <= {None, str(host_cores())}:
        os.environ.setdefault("POCL_AFFINITY", "1")


def _all_devices() -> list[cl.Device]:
    _pin_threads()
    devices: list[cl.Device] = []
    for platform in cl.get_platforms():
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


class OpenCLDevice(Device):
    """An OpenCL device. `lanes` overrides its kernel shape: 4, 8 or 16 for a CPU's, 32 a GPU's."""

    backend = "opencl"

    def __init__(self, index: int = 0, lanes: int | None = None) -> None:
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
        self.largest_buffer_bytes = device.max_mem_alloc_size
        self._context = cl.Context([device])
        self._queue = cl.CommandQueue(self._context)
        self._is_cpu = device.type == cl.device_type.CPU and not self.shape.gpu
        self._compile = lru_cache(maxsize=1024)(self._build)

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
        return cl.Program(self._context, source).build(BUILD_OPTIONS)

    def _bind(self, launch: Launch) -> tuple[cl.Kernel, tuple[int], tuple[int], list[object]]:
        kernel = cl.Kernel(self._compile(launch.source()), launch.kernel)
        values = launch.values()
        for position, value in enumerate(values):
            kernel.set_arg(position, value)
        # A kernel does not keep its buffers alive; `values` does.
        return kernel, (launch.groups * launch.group_size,), (launch.group_size,), values

    def _launches(self, operations: Sequence[Operation]) -> list[Launch]:
        return [launch for op in operations for launch in op.launches(self.shape)]

    def record(self, operations: Sequence[Operation]) -> Program:
        return self._one_by_one(self._launches(operations))

    def _one_by_one(self, launches: list[Launch]) -> Program:
        bound = [self._bind(launch) for launch in launches]
        queue, enqueue = self._queue, cl.enqueue_nd_range_kernel

        def program() -> None:
            for kernel, total, group, _ in bound:
                enqueue(queue, kernel, total, group)

        return program

    def record_loop(self, operations: Sequence[Operation]) -> Loop:
        launches = self._launches(operations)
        chain = Chain(launches) if self._is_cpu and launches else None
        if chain is None or len(chain.buffers) > MOST_BUFFERS:
            return repeating(self._one_by_one(launches))
        phases = self.allocate(chain.phases.size, chain.phases.dtype)
        self.upload(phases, 0, chain.phases.ravel())
        counters = self.allocate(16 * (1 + chain.pieces), np.dtype(np.int32))
        kernel = cl.Kernel(self._compile(chain.source), "chain")
        values: list[Any] = [*map(np.int32, chain.phases.shape), phases, counters, *chain.buffers]

        def loop(times: int) -> None:
            for start in range(0, times, most := MOST_PIECES // chain.pieces):
                for position, value in enumerate([np.int32(min(most, times - start)), *values]):
                    kernel.set_arg(position, value)
                cl.enqueue_fill_buffer(
                    self._queue, counters, np.zeros(1, np.int32), 0, counters.size
                )
                cl.enqueue_nd_range_kernel(self._queue, kernel, (chain.workers,), (1,))

        return loop

    def synchronize(self) -> None:
        self._queue.finish()
