"""Choosing a device, with stand-ins for drivers that misbehave."""

import json
import time

import pytest

from accel.backends import trials
from accel.backends.choice import candidates
from support import finished, open_device, python

LISTS_A_GPU = """
from types import SimpleNamespace as Fake
gpu = {"name": b"Broken GPU", "multiProcessorCount": 1, "sharedMemPerBlock": 1}
gpu |= {"totalGlobalMem": 1 << 30}
def refuse(*_, **__): raise RuntimeError("libnvrtc is missing")
runtime = Fake(getDeviceCount=lambda: 1, getDeviceProperties=lambda _: gpu)
runtime.driverGetVersion = lambda: 1
cuda = Fake(runtime=runtime, Device=refuse)
"""
DRIVERS = {
    "crashed": "import os; os.abort()",
    "did not answer": "import time; time.sleep(600)",
    "libnvrtc is missing": LISTS_A_GPU,
}


@pytest.fixture
def with_cupy(tmp_path):
    """Runs a command where CuPy is `source`, the only other backend is cpu, and loads count."""

    def run(source, *arguments, status=0, seconds="60"):
        counted = f"open({str(tmp_path / 'loads')!r}, 'a').write('x')\n"
        for name, text in (
            ("cupy", counted + source),
            ("pyopencl", counted + "raise OSError('no platform')"),
        ):
            path = tmp_path / "drivers" / f"{name}.py"
            path.parent.mkdir(exist_ok=True)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
        start = f"import sys; sys.path.insert(0, {str(path.parent)!r})"
        start += "; sys.modules['ziglang'] = None; import accel.__main__"
        env = {"ACCEL_CACHE": str(tmp_path), "ACCEL_BACKEND": "", "ACCEL_TRIAL_SECONDS": seconds}
        (tmp_path / "t.csv").write_text("0,0\n1,1\n")
        return finished(python("-B", "-c", start, *arguments, env=env, cwd=tmp_path), status=status)

    run.loads = lambda: (
        len((tmp_path / "loads").read_text()) if (tmp_path / "loads").exists() else 0
    )
    return run


TRAIN = ("train", "t.csv", "--epochs", "1", "--json")


@pytest.mark.parametrize("fault", DRIVERS)
def test_auto_goes_past_a_bad_driver_says_why_and_remembers(with_cupy, fault):
    seconds = "3" if fault == "did not answer" else "60"
    out, err = with_cupy(DRIVERS[fault], *TRAIN, seconds=seconds)
    assert json.loads(out)["backend"] == "cpu"
    assert "not using cuda" in err and fault in err and "using cpu" in err
    if fault == "did not answer":  # it gets a second chance at once, and then a pause
        loads = with_cupy.loads()
        with_cupy(DRIVERS[fault], "devices", seconds=seconds)
        assert with_cupy.loads() == loads + 1
    loads = with_cupy.loads()
    listed = json.loads(with_cupy(DRIVERS[fault], "devices", "--json")[0])
    assert with_cupy.loads() == loads
    assert listed["auto"] == "cpu"
    assert [d["usable"] for d in listed["devices"]] == [False, False, False, True]
    assert fault in listed["devices"][0]["reason"]


def test_a_busy_device_is_tried_again(with_cupy, tmp_path):
    driver = f"raise OSError(open({str(tmp_path / 'state')!r}).read())"
    for state in ("CUDA-capable device(s) is/are busy or unavailable", "out of memory", "mended"):
        (tmp_path / "state").write_text(state)
        assert (
            state in json.loads(with_cupy(driver, "devices", "--json")[0])["devices"][0]["reason"]
        )


def test_no_failure_is_remembered_for_good(monkeypatch, tmp_path):
    monkeypatch.setenv("ACCEL_CACHE", str(tmp_path))
    answers = iter([{"problem": "it crashed"}, {}])
    monkeypatch.setattr(trials, "_ask_child", lambda *_: next(answers))
    assert [trials.trial("native", 0).get("problem") for _ in range(2)] == ["it crashed"] * 2
    later = time.time() + trials.FAILURE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert "problem" not in trials.trial("native", 0)


def test_auto_takes_gpus_then_native_then_opencl_on_a_cpu(monkeypatch):
    def trial(backend, index=None, refresh=False):
        gpus = {"cuda": [True], "opencl": [False, True], "native": [False]}[backend]
        return {"devices": [{"name": "", "gpu": gpu} for gpu in gpus]}

    monkeypatch.setattr(trials, "trial", trial)
    monkeypatch.setattr(trials, "is_installed", lambda _: True)
    order = [(c.backend, c.index) for c in candidates()]
    assert order == [("cuda", 0), ("opencl", 1), ("native", 0), ("opencl", 0), ("cpu", 0)]


def test_a_changed_driver_is_tried_again(with_cupy):
    assert "first" in with_cupy("raise OSError('first')", "devices")[0]
    assert "second" in with_cupy("raise OSError('second')", "devices")[0]


def test_a_named_backend_never_falls_back(with_cupy, tmp_path):
    out, err = with_cupy(LISTS_A_GPU, *TRAIN, "--backend", "cuda", status=1)
    assert not out and not list(tmp_path.glob("*.safetensors"))
    assert "libnvrtc is missing" in err and "[cuda12]" in err and "Traceback" not in err


def test_the_cpu_backend_loads_no_driver(with_cupy):
    with_cupy("", *TRAIN, "--backend", "cpu")
    assert with_cupy.loads() == 0


def test_a_device_that_computes_wrongly_fails_its_trial(monkeypatch):
    from accel import selftest
    from accel.backends.cpu import CpuDevice

    class Forgetful(CpuDevice):
        def record(self, operations):
            return super().record(operations[:-1])

    monkeypatch.setattr(selftest, "open_unchecked", lambda *_: Forgetful())
    assert "other weights than numpy" in selftest._trial("opencl", "0")["problem"]


def test_auto_takes_a_kernel_backend_that_works(accel_command):
    open_device("native")
    assert accel_command("devices", "--json").json["auto"] != "cpu"
    assert (
        "no device 99"
        in accel_command("train", "iris", "--backend", "native", "--device", 99, status=1).err
    )
