"""The `cuda` backend, through CuPy. A program is replayed as one CUDA graph."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike

from accel.backends.device import DriverDevice, Operation, Program
from accel.backends.launch import GPU_LANES, KernelShape
from accel.errors import BackendError

OLDEST_FOR_CUDA_13 = (7, 5)


def _describe(index: int) -> dict[str, Any]:
    name = cupy.cuda.runtime.getDeviceProperties(index)["name"].decode()
    return {"name": name, "driver": f"CUDA {cupy.cuda.runtime.driverGetVersion()}", "gpu": True}


def list_devices() -> list[dict[str, Any]]:
    """The name, driver version and kind of each device, in the order of their numbers."""
    return [_describe(index) for index in range(cupy.cuda.runtime.getDeviceCount())]


class _GpuArray:
    """As much of CuPy's array as rows need. CuPy computes on the current device, and each of
    these methods first makes that the array's own.
    """

    def __init__(self, values: Any) -> None:
        self.values = values
        self.shape, self.dtype = values.shape, values.dtype
        self.ndim, self.size = values.ndim, values.size

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.values.__dlpack_device__()

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "_GpuArray":
        with self.values.device:
            return _GpuArray(self.values[index])

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "_GpuArray":
        with self.values.device:
            return _GpuArray(self.values.astype(dtype, copy=copy))

    def min(self) -> float:
        with self.values.device:
            return float(self.values.min())

    def max(self) -> float:
        with self.values.device:
            return float(self.values.max())

    def get(self) -> np.ndarray:
        with self.values.device:
            return self.values.get()


class CudaDevice(DriverDevice):
    """An NVIDIA GPU."""

    backend = "cuda"

    def __init__(self, index: int = 0) -> None:
        super().__init__()
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.index, self.name = index, properties["name"].decode()
        capability = properties["major"], properties["minor"]
        if capability < OLDEST_FOR_CUDA_13 and cupy.cuda.nvrtc.getVersion()[0] >= 13:
            raise BackendError(
                f"{self.name} is sm_{capability[0]}{capability[1]}, and CUDA 13 starts at sm_75; "
                "uninstall cupy-cuda13x, and install accel's extra [cuda12]"
            )
        self.shape: KernelShape = KernelShape(
            True, GPU_LANES, properties["multiProcessorCount"], properties["sharedMemPerBlock"]
        )
        self.memory_bytes = self.largest_buffer_bytes = properties["totalGlobalMem"] * 9 // 10
        self._compile = lru_cache(maxsize=1024)(self._build)
        with self._current():
            self._stream = cupy.cuda.Stream(non_blocking=True)

    def _current(self) -> Any:
        self.refuse_if_forked()
        # CuPy's context manager keeps the device to return to, so threads cannot share one.
        return cupy.cuda.Device(self.index)

    def available_bytes(self) -> int:
        """Another job may hold most of the card. What CuPy's pool has kept is ours to use again."""
        with self._current():
            free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
        return int(free) * 9 // 10

    def allocate(self, count: int, dtype: np.dtype) -> Any:
        try:
            with self._current(), self._stream:
                return cupy.zeros(count, dtype)
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise BackendError(f"{self} is out of memory; use a smaller net or batch") from error

    def upload(self, buffer: Any, start: int, values: np.ndarray) -> None:
        with self._current(), self._stream:
            buffer[start : start + len(values)].set(values, stream=self._stream)
        self._stream.synchronize()

    def adopt(self, array: Any) -> _GpuArray:
        """Another library's array on a GPU, in the same memory."""
        if isinstance(array, _GpuArray):
            return array
        if isinstance(array, cupy.ndarray):
            return _GpuArray(array)
        with cupy.cuda.Device(array.__dlpack_device__()[1]):
            return _GpuArray(
                cupy.from_dlpack(array.detach() if hasattr(array, "detach") else array)
            )

    def copy_in(self, buffer: Any, start: int, values: _GpuArray) -> None:
        """`upload`, for an array of any shape, order and type. It stays off the host."""
        # The caller's stream may still be writing the values, and ours does not wait for it.
        with values.values.device:
            cupy.cuda.get_current_stream().synchronize()
        with self._current(), self._stream:
            place = buffer[start : start + values.size].reshape(values.shape)
            cupy.copyto(place, values.values, casting="unsafe")
        self._stream.synchronize()

    def download(self, buffer: Any, start: int, count: int, dtype: np.dtype) -> np.ndarray:
        with self._current(), self._stream:
            return buffer[start : start + count].get(stream=self._stream, blocking=True)

    def _build(self, source: str, name: str) -> Any:
        return cupy.RawModule(code=source).get_function(name)

    def record(self, operations: Sequence[Operation]) -> Program:
        launches = self.lower(operations)
        if not launches:
            return lambda: None
        with self._current():
            # Nothing may compile or allocate during capture.
            bound = [(self._compile(x.source(), x.kernel), tuple(x.values())) for x in launches]
            # A stream of its own keeps other threads' work out of the graph.
            with cupy.cuda.Stream(non_blocking=True) as recorder:
                recorder.begin_capture()
                try:
                    for launch, (kernel, values) in zip(launches, bound, strict=True):
                        kernel((launch.groups,), (launch.group_size,), values)
                finally:
                    graph = recorder.end_capture()
        return _Replay(self, graph, bound)

    def launch_graph(self, graph: Any) -> None:
        """Queue a captured graph."""
        with self._current():
            graph.launch(self._stream)

    def synchronize(self) -> None:
        self.refuse_if_forked()
        self._stream.synchronize()


class _Replay:
    """A graph, with the kernels and buffers that it points to but does not keep alive."""

    def __init__(self, device: CudaDevice, graph: Any, bound: object) -> None:
        self._device, self._graph, self._bound = device, graph, bound

    def __call__(self) -> None:
        self._device.launch_graph(self._graph)
