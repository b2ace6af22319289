import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from accel.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "picture", "least", "most"),
    [
        ("rbf_curve", "curve.png", 0, 0.05),
        ("compress", "compressed.png", 0, 1.2),
        ("denoise", "denoised.png", 0, 1.6),
        ("generate_digits", "generated.png", 64, 64),
    ],
)
def test_an_example_prints_its_figure_and_draws(
    name, picture, least, most, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert least <= float(capsys.readouterr().out.split()[-1]) <= most
    assert np.asarray(Image.open(picture)).std() > 10


def test_the_pretraining_comparison_reports_each_way_and_seed(tmp_path, capsys):
    labels = np.arange(60, dtype=np.uint8) % 2
    images = (255 * np.eye(2, 4)[labels]).reshape(-1, 2, 2).astype(np.uint8)
    for part in ("train", "t10k"):
        for name, array in ((f"{part}-images-idx3", images), (f"{part}-labels-idx1", labels)):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            (tmp_path / f"{name}-ubyte").write_bytes(header + array.tobytes())
    options = ["--labels", "10", "--seeds", "2", "--hidden", "32", "--epochs", "100"]
    assert main(["bench", "pretraining", str(tmp_path), *options]) == 0
    lines = capsys.readouterr().out.splitlines()[2:]
    assert [line.split()[-4:] for line in lines] == [["0.00"] * 4] * 3


def test_a_simulation_becomes_a_c_function(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(EXAMPLES / "simulation_to_c.py", run_name="__main__")
    assert capsys.readouterr().out.endswith("True\n")
    assert "projectile_predict(const float" in Path("projectile.c").read_text()
