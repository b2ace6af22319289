import contextlib
import json
import pickle
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import accel
from accel import AccelError, Model
from accel.models.file import FORMAT
from accel.selftest.jobs import model_and_rows
from support import blobs, finished, normal, python, same
from workloads import NETS

WITH_NUMPY_ALONE = """
import sys, json, pickle
missing = "cupy pyopencl ziglang pandas sklearn scipy jinja2 tqdm platformdirs sympy PIL"
sys.modules.update(dict.fromkeys(missing.split()))
import accel
x = json.loads(sys.argv[1])
print(json.dumps([m.predict(x).tolist() for m in (accel.load("m"), pickle.load(open("p", "rb")))]))
"""


def test_a_model_opens_where_there_is_only_numpy(device, tmp_path):
    x = normal(40, 3)
    model = accel.fit(x, 5000 + x[:, 0].astype(float), backend=device, epochs=100, hidden=[8]).model
    model.save(tmp_path / "m")
    (tmp_path / "p").write_bytes(pickle.dumps(model))
    child = python(
        "-c", WITH_NUMPY_ALONE, json.dumps(x.tolist()), cwd=tmp_path, env={"ACCEL_BACKEND": "auto"}
    )
    for predictions in json.loads(finished(child)[0]):
        same(np.array(predictions) - 5000, model.predict(x) - 5000)
        assert np.abs(np.array(predictions) - 5000 - x[:, 0]).mean() < 0.3


@pytest.mark.parametrize("name", NETS)
def test_every_kind_of_net_comes_back_whole(tmp_path, name):
    model, rows = model_and_rows(*NETS[name])
    model.save(tmp_path / "m")
    assert np.array_equal(accel.load(tmp_path / "m").outputs(rows), model.outputs(rows))


def test_a_file_of_format_1_still_opens():
    model = accel.load(Path(__file__).parent / "format-1.safetensors")
    assert model.predict([[0, "off"], [0, "on"], [1, "off"], [1, "on"]]).tolist() == [
        "no",
        "yes",
        "yes",
        "no",
    ]


@pytest.fixture(scope="module")
def small_model():
    return accel.fit(*blobs(), hidden=[2], epochs=1).model


def test_a_cut_or_foreign_file_is_refused_by_name(tmp_path, small_model):
    small_model.save(path := tmp_path / "bad.model")
    whole = path.read_bytes()
    foreign = [safetensors.numpy.save({"w": np.zeros(3)}), pickle.dumps(small_model), b"\xff" * 99]
    for contents in [*(whole[:n] for n in (0, 7, 100, len(whole) - 1)), *foreign]:
        path.write_bytes(contents)
        with pytest.raises(AccelError, match=r"cannot load .*bad\.model"):
            accel.load(path)


def describe(model):
    return {"format": FORMAT} | model.to_file().metadata


def with_metadata(model, path, described):
    arrays = {name: model.parameter(name).copy() for name in model.net.slots}
    safetensors.numpy.save_file(arrays, path, {"accel": json.dumps(described)})
    return path


def test_a_newer_format_asks_for_an_upgrade(tmp_path, small_model):
    with pytest.raises(AccelError, match="upgrade accel"):
        accel.load(
            with_metadata(
                small_model, tmp_path / "m", describe(small_model) | {"format": FORMAT + 1}
            )
        )


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, 10**6),
    st.sampled_from([None, -1, 0, 7, 10**13, 10**400, 0.5, "", "x", [], [3], {}, True]),
)
def test_damaged_metadata_gives_a_model_or_a_refusal(tmp_path, small_model, place, value):
    described = json.loads(json.dumps(describe(small_model) | {"about": {}}))
    found = list(places(described))
    holder, key = found[place % len(found)]
    holder[key] = value
    with contextlib.suppress(AccelError):
        assert (
            len(
                accel.load(with_metadata(small_model, tmp_path / "m", described)).predict(
                    normal(2, 3)
                )
            )
            == 2
        )


def test_a_full_disk_leaves_the_old_file(tmp_path, small_model):
    resource = pytest.importorskip("resource")
    small_model.save(path := tmp_path / "m")
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(AccelError, match="cannot write"):
            Model(accel.Net(300, [accel.layers.Dense(300)])).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
