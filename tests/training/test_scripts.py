"""Where a script runs, and the public names that it can use."""

import inspect
import os
import subprocess
import sys

import pytest

import foldstack
from foldstack.core.folder import TEMPLATE
from foldstack.core.scripts import reads_command_line
from foldstack.training.model_script import trains_inside_a_run


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("from foldstack import train\ntrain(f())", True),
        ("import foldstack as fs\ndef main():\n    fs.train(f())\nmain()", True),
        ("from foldstack import train as fit\nfor n in 1, 2: fit(f(), name=str(n))", True),
        ("from foldstack import *\ntrain(f())", True),
        ("model = Ridge()\ndef space(trial): ...", True),
        ("model = Ridge()\nmodel.fit(x, y)", False),
        ("from foldstack import save_predictions, train\ntrain(f())\nsave_predictions('a', 1, 2)", False),
        ("import foldstack, lightgbm\nprint(lightgbm.train({}, foldstack.load_competition().train))", False),
        ("# from foldstack import train\nprint('train(model)')", False),
    ],
)
def test_scripts_that_leave_training_to_us_share_the_workers(tmp_path, text, expected):
    (tmp_path / "20_a.py").write_text(text)
    assert trains_inside_a_run(tmp_path / "20_a.py") is expected


def test_only_code_counts_as_reading_the_command_line():
    assert reads_command_line(b"import sys\nprint(sys.argv)") and reads_command_line(b"from argparse import Action")
    assert not reads_command_line(b"# no argparse here\nnote = 'argv'")


@pytest.mark.parametrize("name", foldstack.__all__)
def test_every_public_name_is_listed_and_documents_its_arguments(name):
    public = getattr(foldstack, name)
    assert name in dir(foldstack) and public.__doc__
    if inspect.isfunction(public):
        assert [argument for argument in inspect.signature(public).parameters if argument not in public.__doc__] == []


def test_a_type_checker_sees_the_public_names(tmp_path):
    names = "; ".join(f"foldstack.{name}" for name in foldstack.__all__)
    lines = ["import foldstack", "from foldstack.models import LightGBM", names]
    lines += [
        "foldstack.train(LightGBM(), view=foldstack.View.RAW)",
        "foldstack.train(1, seeds='3')",
        "foldstack.trian",
    ]
    (tmp_path / "script.py").write_text("\n".join(lines))
    line = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "script.py"]
    said = subprocess.run(
        line, cwd=TEMPLATE, env=os.environ | {"MYPYPATH": "src"}, capture_output=True, text=True
    ).stdout
    assert [line.split(":")[1] for line in said.splitlines() if ": error:" in line] == ["5", "6"], said
