"""The examples, and the code and commands in the manual, run as they stand."""

import io
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

from accel.cli import rpn
from accel.cli.main import parser

ROOT = Path(__file__).parents[1]
PRINTS = {
    "perceptron_and": ["AND separated: True [0 0 0 1]", "XOR separated: False"],
    "xor_online": ["XOR: [0 1 1 0]"],
    "three_gates": ["OR: [0 1 1 1]\nXOR: [0 1 1 0]\nAND: [0 0 0 1]"],
    "linear": ["slope: 3.000", "at 10: 30.00"],
    "hand_wired": ["XOR: [0 1 1 0]"],
    "product_merge": ["2.00 x^2 -5.00 x -3.00"],
    "gru_by_hand": ["the same outputs: True"],
}


def printed(name, capsys):
    runpy.run_path(ROOT / "examples" / f"{name}.py", run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("name", PRINTS)
def test_an_example_prints_its_result(name, capsys):
    out = printed(name, capsys)
    assert all(text in out for text in PRINTS[name]), out


def test_the_sunspot_example_forecasts_a_year(data_folder, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", str(data_folder / "series/monthly-sunspots.csv")])
    out = printed("sunspots", capsys)
    assert "last value: True" in out and "1984-12" in out


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, accel_command, monkeypatch):
    text, names = page.read_text(), {}
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M):
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "toml":
            Path("net.toml").write_text(block)
        for line in block.replace("\\\n", " ").splitlines() if language == "sh" else ():
            words = shlex.split(line, comments=True)
            if words[:1] == ["accel"]:
                accel_command(*words[1:])
            elif words[:1] == ["printf"] and words[2:4] == ["|", "rpn"]:
                monkeypatch.setattr("sys.stdin", io.StringIO(words[1].replace("\\n", "\n")))
                assert rpn.main(words[4:]) == 0


def test_the_notebook_s_commands_are_ones_that_accel_takes():
    cells = json.loads((ROOT / "examples" / "hosted_gpu.ipynb").read_text())["cells"]
    lines = [line for cell in cells for line in cell["source"] if line.startswith("!accel")]
    assert [parser().parse_args(shlex.split(line)[1:]).backend for line in lines] == [
        "cuda",
        ["cuda"],
        "cuda",
    ]


def test_the_reference_is_what_the_docstrings_say(capsys):
    runpy.run_path(ROOT / "docs" / "make_reference.py", run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs" / "reference.md").read_text(), "make reference"
