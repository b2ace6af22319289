"""Every kernel compiles as CUDA. NVRTC needs no GPU."""

import re

import pytest

from support import H100, launches_of
from workloads import WORKLOADS


def compiled(source):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="install accel's extra [test]")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"-ftz=true"])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    ptx = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return ptx.decode()


@pytest.mark.parametrize("name", WORKLOADS)
def test_kernels_compile_and_take_the_arguments_that_they_are_given(name):
    for source, launch in {x.source(): x for x in launches_of(WORKLOADS[name], H100)}.items():
        # CUDA, unlike OpenCL, does not check a launch's arguments.
        signature = re.search(rf"\.entry {launch.kernel}\((.*?)\)", compiled(source), re.S)[1]
        given = [
            "u64"
            if value.ndim
            else {"int64": "u64", "int32": "u32", "float32": "f32"}[value.dtype.name]
            for value in launch.values()
        ]
        assert re.findall(r"\.param \.(\w+)", signature) == given
        assert 0 < launch.group_size <= 1024
