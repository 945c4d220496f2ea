"""foldstack installed outside the checkout, with this environment's packages standing in for a download."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from helpers import Contest, rows, split
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import foldstack

ROOT = Path(__file__).parents[2]


def sh(*line, cwd=None):
    environment = os.environ | {"FOLDSTACK_MLFLOW": "0", "PYTHONPATH": ""}
    done = subprocess.run(list(map(str, line)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def project(tmp_path):
    """A copy in which someone has competed: one more script, and settings."""
    copy = tmp_path / "project"
    for name in ("src", "notebooks"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in ROOT.iterdir():
        if path.is_file() and not path.name.startswith(("mlflow.db", ".git")) or path.name == ".gitignore":
            shutil.copy(path, copy)
    shutil.copy(copy / "src/02_lgbm.py", copy / "src/20_deep.py")
    with (copy / "competition.toml").open("a") as file:
        file.write('target = "of another competition"\n')
    return copy


def as_wheel(project):
    sh(sys.executable, "-m", "build", "--no-isolation", project)  # through the sdist, which must be whole too
    [wheel] = project.glob("dist/*.whl")
    return wheel.as_uri()


def as_git_url(project):
    sh("git", "init", project)
    sh("git", "add", ".", cwd=project)
    sh("git", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "--no-gpg-sign", "-m.", cwd=project)
    return f"git+{project.as_uri()}@{sh('git', 'rev-parse', 'HEAD', cwd=project)}"


@pytest.mark.parametrize("source", [as_wheel, as_git_url])
def test_init_and_run_give_a_submission(project, tmp_path, source):
    url, venv, contest = source(project), tmp_path / "venv", Contest(tmp_path / "new cup")
    sh(sys.executable, "-m", "venv", "--without-pip", venv)
    [packages] = venv.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--ignore-installed"
    sh(venv / "bin/python", "-m", "pip", "install", *offline, url)

    sh(venv / "bin/foldstack", "init", contest.folder)
    for pattern in ("src/*.py", "notebooks/*.ipynb", "run.sh", ".gitignore"):
        there, here = (
            {path.name: path.read_bytes() for path in top.glob(pattern)} for top in (contest.folder, project)
        )
        assert there == here != {}
    assert os.access(contest.folder / "run.sh", os.X_OK)
    assert (contest.folder / "requirements.txt").read_text().splitlines()[-1] == f"foldstack @ {url}"

    contest.write(*split(rows(200), 50))
    sh(venv / "bin/foldstack", "run", "--metric", "auc", "--folds", "2", "--models", "deep", cwd=contest.folder)
    assert len((contest.folder / "submissions/submission.csv").read_text().splitlines()) == 51


def test_init_overwrites_nothing(contest):
    mine = {"src/02_lgbm.py": "# mine\n", "requirements.txt": "polars\n"}
    for name, text in mine.items():
        (contest.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (contest.folder / name).write_text(text)
    done = contest.cli("init", ".")
    assert done.returncode == 0 and f"add this line to yours: foldstack @ {ROOT.resolve().as_uri()}" in done.stdout
    assert {name: (contest.folder / name).read_text() for name in mine} == mine
    assert (contest.folder / "src/03_xgb.py").exists() and (contest.folder / "input").is_dir()
    assert contest.cli("init", "requirements.txt").returncode == 2


def test_git_keeps_a_new_folders_empty_input_but_not_its_data(tmp_path):
    foldstack.init(tmp_path)
    (tmp_path / "input/train.csv").write_text("private")
    sh("git", "init", tmp_path)
    assert sh("git", "ls-files", "--others", "--exclude-standard", "input", cwd=tmp_path) == "input/.gitkeep"


def test_init_saves_a_notebooks_frames_and_replaces_only_its_own(contest):
    table = rows(60).set_index("id").sample(frac=1, random_state=0)
    table = table.assign(mixed=[1, "a", None] * 20, band=pd.cut(table.x1, 3), day=pd.date_range("2020", periods=60))
    table[7] = pd.Categorical(["u", None, "v"] * 20)
    train, test = table[:40], table[40:].drop(columns="y")
    for rows_used in (30, 40):  # as when a cell is edited and run again
        foldstack.init(contest.folder, train=train[:rows_used], test=test)
        competition = foldstack.load_competition(contest.folder, metric="auc")
        assert list(competition.y.ravel()) == list(train.y[:rows_used])
    assert list(map(int, competition.test_ids)) == list(test.index)
    assert set(competition.train.columns) >= {"x1", "x2", "mixed", "band", "day", "7"}
    assert competition.train["mixed"].isna().sum() == 13

    rows().to_parquet(contest.folder / "input/train.parquet")
    with pytest.raises(foldstack.InputError, match="already there"):
        foldstack.init(contest.folder, train=train)
    with pytest.raises(foldstack.InputError, match="must be a pandas DataFrame"):
        foldstack.init(contest.folder, test="test.csv")


def applies(requirement):
    return not requirement.marker or requirement.marker.evaluate()


def pins(name):
    lines = [Requirement(line) for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")]
    return {pin.name: str(pin.specifier).removeprefix("==") for pin in lines if applies(pin)}


def test_the_pins_satisfy_pyproject_and_bring_no_cuda():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    default, with_tests = pins("requirements.txt"), pins("requirements-test.txt")
    tools = [
        line for extra, lines in project["optional-dependencies"].items() if extra != "transformer" for line in lines
    ]
    for pinned, lines in ((default, project["dependencies"]), (with_tests, tools)):
        for wanted in filter(applies, map(Requirement, lines)):
            assert wanted.name == "foldstack" or pinned[canonicalize_name(wanted.name)] in wanted.specifier
    assert default.items() <= with_tests.items()
    assert not [name for name in with_tests if name.startswith(("nvidia", "torch", "foldstack"))]
