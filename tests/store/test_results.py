"""Saved work is never stale, lost, or executed because it was copied in."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import time

import pandas as pd
import pytest
from helpers import Contest, rows, split

import foldstack
from foldstack.core import serialization
from foldstack.core.folder import Folder, shipped_scripts
from foldstack.store.cleanup import clean_up
from foldstack.store.results import list_results

MODEL = """
from foldstack import View, train
def model(x, y, x_new):
    return 0.5 + 0.4 * (x_new[{column!r}] > 0) - 0.3 * (x_new["x2"] > 1)
train(model, view=View.RAW, {options})
"""


def write(contest, name, text):
    (contest.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (contest.folder / name).write_text(text)


def add_model(contest, name, column="x1", options=""):
    write(contest, f"src/20_{name}.py", MODEL.format(column=column, options=options))


def run(contest, **options):
    assert foldstack.run(contest.folder, jobs=1, **options) == 0
    return json.loads((contest.folder / "submissions/submission.json").read_text())


def written(contest, name):
    return (contest.folder / "oof" / name / "oof.parquet").stat().st_mtime_ns


def score(contest, name):
    return json.loads((contest.folder / "oof" / name / "run.json").read_text())["cv_score"]


def new_contest(path):
    contest = Contest(path)
    contest.write(*split(rows(200), 40))
    write(contest, "competition.toml", 'metric = "auc"\nfolds = 3\n')
    write(contest, "src/90_stack.py", "from foldstack import stack\nstack(trials=0)\n")
    add_model(contest, "first")
    return contest


@pytest.fixture
def ready(tmp_path):
    return new_contest(tmp_path / "ours")


def test_a_deleted_script_goes_to_the_history_and_comes_back_with_it(ready):
    add_model(ready, "second", "x2")
    run(ready)
    before = written(ready, "second")
    (ready.folder / "src/20_second.py").unlink()
    assert run(ready)["models"] == ["first"] and list(ready.folder.glob("oof/.history/second/*/run.json"))
    write(ready, "src/55_second.py", MODEL.format(column="x2", options=""))
    assert run(ready)["models"] == ["first", "second"] and written(ready, "second") == before


def test_deleting_a_result_rebuilds_features_from_a_source_that_nothing_can_watch(ready, monkeypatch):
    write(ready, "src/features.py", "import os\ndef add_features(r):\n    return r.assign(z=r[os.environ['COLUMN']])\n")
    add_model(ready, "first", "z")
    monkeypatch.setenv("COLUMN", "x2")
    run(ready)
    monkeypatch.setenv("COLUMN", "x1")
    run(ready)
    assert score(ready, "first") < 0.7
    shutil.rmtree(ready.folder / "oof/first")
    run(ready)
    assert score(ready, "first") > 0.9


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("src/20_first.py", "model = lambda x, y, new: new[open(PATH).read()].rank(pct=True)"),
        (
            "src/features.py",
            "def add_target_features(known, y, rows):\n    return rows[[open(PATH).read()]].set_axis(['z'], axis=1)",
        ),
    ],
)
def test_a_file_that_is_read_in_a_worker_counts(ready, file, code):
    add_model(ready, "first", "z")
    write(ready, file, f"PATH = {str(ready.folder / 'column.txt')!r}\n{code}")
    for column, is_good in (("x2", False), ("x1", True)):
        write(ready, "column.txt", column)
        run(ready)
        assert (score(ready, "first") > 0.9) == is_good


def test_a_script_alone_and_in_a_run_share_their_result_and_notice_the_same_files(ready):
    write(ready, "column.txt", "x1")
    write(ready, "src/choice.py", "from pathlib import Path\nFILE = Path(__file__).parent.parent / 'column.txt'\n")
    text = MODEL.format(column="x1", options="").replace("'x1'", "COLUMN")
    write(ready, "src/20_first.py", f"import choice, foldstack\nCOLUMN = choice.FILE.read_text()\n{text}")
    subprocess.run([sys.executable, ready.folder / "src/20_first.py", "--jobs=1"], check=True)
    before = written(ready, "first")
    run(ready)
    assert written(ready, "first") == before
    write(ready, "column.txt", "x2")
    assert [result.stale for result in list_results(Folder(ready.folder))] == ["column.txt has changed"]


def test_a_script_goes_on_after_train_with_its_record(ready):
    text = MODEL.format(column="x1", options="name='a'").replace("train(model,", "record = train(model,")
    after = "open('score.txt', 'w').write(str(record['cv_score']))\ntrain(model, view=View.RAW, name='b', stack_on='a')"
    write(ready, "src/20_first.py", f"from foldstack import make_folds\nmake_folds()\n{text}{after}")
    assert {"a", "b"} <= set(run(ready, budget=60)["models"])
    assert float((ready.folder / "score.txt").read_text()) == score(ready, "a")


def test_a_blending_script_runs_again_only_when_the_predictions_change(ready):
    blend = "from foldstack import *\np = load_predictions()\nsave_predictions('blend', p.oof[-1], p.test[-1])"
    write(ready, "src/50_blend.py", blend)
    run(ready)
    before = written(ready, "blend")
    run(ready)
    assert written(ready, "blend") == before
    add_model(ready, "first", "x2")
    run(ready)
    assert written(ready, "blend") != before


@pytest.mark.parametrize("other", [{"seed": 1}, {"folds": 4}])
def test_going_back_to_earlier_settings_brings_everything_back(ready, other):
    add_model(ready, "top", options="stack_on='first'")
    first = run(ready)
    before = written(ready, "first"), written(ready, "top")
    run(ready, **other)
    assert run(ready, seed=0, folds=3, models=["first"])["id"] == first["id"]
    assert (written(ready, "first"), written(ready, "top")) == before


def test_any_damaged_file_of_ours_is_rebuilt(ready):
    add_model(ready, "top", options="stack_on='first'")
    submission = run(ready)["id"]
    kinds = ["oof/first/run.json", "oof/first/oof.parquet", "oof/top/models/*", "oof/folds.csv", "oof/folds.json"]
    for pattern in [*kinds, "oof/.*/**/*", "submissions/s*"]:
        for path in filter(lambda path: path.is_file(), list(ready.folder.glob(pattern))):
            path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert run(ready)["id"] == submission, pattern
    found = foldstack.predict(ready.folder / "input/test.csv", folder=ready.folder, jobs=1)
    assert found.y.to_numpy() == pytest.approx(pd.read_csv(ready.folder / "submissions/submission.csv").y.to_numpy())


def test_a_teammates_result_is_stacked_as_external_whatever_their_code(ready, tmp_path):
    theirs = new_contest(tmp_path / "theirs")
    write(theirs, "src/features.py", "def add_features(rows):\n    return rows.assign(z=-rows.x2)\n")
    add_model(theirs, "mate", "z")
    run(theirs)
    shutil.copytree(theirs.folder / "oof/mate", ready.folder / "oof/mate")
    for _ in range(2):
        assert run(ready)["models"] == ["first", "mate"]
        write(ready, "src/features.py", "def add_features(rows):\n    return rows.assign(w=rows.x2)\n")
    assert [result.is_external for result in list_results(Folder(ready.folder))] == [False, True]


class Trap:
    """Unpickling it makes a directory."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("form", ["plain", "inside our format", "as a saved model's specification"])
def test_nothing_in_a_copied_folder_is_unpickled(ready, tmp_path, form):
    add_model(ready, "first", options="features=lambda rows: rows.assign(z=rows.x1)")
    run(ready)
    copy, trap = Contest(shutil.copytree(ready.folder, tmp_path / "copy")), Trap(tmp_path / "executed")
    for path in [*copy.folder.glob("oof/**/*.bin"), copy.folder / "submissions/stack.bin"]:
        if form == "plain":
            path.write_bytes(pickle.dumps(trap))
        elif form == "inside our format":
            serialization.dump(trap, path, allow_pickle=True)
        elif path.name in ("unfitted.bin", "functions.bin"):
            serialization.dump((*serialization.load(path)[:2], pickle.dumps(trap)), path)
    add_model(copy, "top", options="stack_on='first'")
    assert list_results(Folder(copy.folder))
    assert run(copy, models=["top"])["models"] == ["first", "top"]
    assert not (tmp_path / "executed").exists()


def test_the_clean_up_deletes_only_what_is_old_and_can_be_rebuilt(ready, tmp_path):
    run(ready)
    add_model(ready, "first", options="features=lambda rows: rows.assign(z=1)")
    run(ready)
    folder, precious = Folder(ready.folder), tmp_path / "elsewhere/precious"
    write(ready, "oof/.unfinished/abandoned/fold0.bin", "")
    write(ready, "oof/.cache/folds/unused-encoded.bin", "")
    precious.parent.mkdir()
    precious.touch()
    (folder.unfinished / "link").symlink_to(precious.parent)

    def files_after(days):
        for path in ready.folder.rglob("*"):
            os.utime(path, (time.time() - days * 86400,) * 2, follow_symlinks=False)
        clean_up(folder, list_results(folder))
        return {path.relative_to(ready.folder).as_posix() for path in ready.folder.rglob("*") if path.is_file()}

    def datasets(names):
        return [name for name in names if name.startswith("oof/.features") and name.endswith(".bin")]

    needed = f"oof/.features/{list_results(folder)[0].record.features_key}.bin"
    fresh, day_old, month_old = files_after(0), files_after(1), files_after(30)
    assert len(datasets(fresh)) == 2 and datasets(month_old) == [needed] and precious.exists()
    assert "oof/.cache/folds/unused-encoded.bin" in fresh - day_old
    assert "oof/.unfinished/abandoned/fold0.bin" in day_old - month_old
    assert all(name.startswith(("oof/.features/", "oof/.cache/", "oof/.unfinished/")) for name in fresh - month_old)


def test_a_first_script_of_ones_own_keeps_the_shipped_models_until_a_copy_of_one_is_deleted(ready):
    shutil.rmtree(ready.folder / "src")
    run(ready, models=["linear"])
    write(ready, "src/90_stack.py", "from foldstack import stack\nstack(trials=0)\n")
    add_model(ready, "mine")
    assert run(ready)["models"] == ["linear", "mine"]
    shutil.copy(shipped_scripts()["linear"], ready.folder / "src")
    run(ready)
    (ready.folder / "src/05_linear.py").unlink()
    assert run(ready)["models"] == ["mine"]


def test_a_script_in_a_run_is_the_main_module_and_its_model_may_come_from_another_directory(ready, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    script = "import pickle, sys\nsys.path.append('lib')\nclass Own: ...\npickle.dumps(Own())\nfrom rules import rule\n"
    for name in ("first", "second"):
        write(ready, f"src/20_{name}.py", f"{script}model = rule")
    for column, is_good in (("x2", False), ("x1", True)):
        write(ready, "lib/rules.py", f"def rule(x, y, new):\n    return new.{column}.rank(pct=True)")
        run(ready)
        assert (score(ready, "first") > 0.9) == (score(ready, "second") > 0.9) == is_good


def test_a_directory_of_modules_is_forgotten_after_a_run(ready):
    write(ready, "src/parts/more/own.py", "")
    write(ready, "src/20_first.py", "import parts.more.own\n" + MODEL.format(column="x1", options=""))
    run(ready)
    assert not [name for name in sys.modules if name.partition(".")[0] == "parts"]


def test_a_script_keeps_the_modules_that_it_imported_while_it_waits_in_train(ready):
    write(ready, "src/tools.py", "class Own: ...")
    script = "import pickle, tools\n" + MODEL.format(column="x1", options="") + "pickle.dumps(tools.Own())"
    for name in ("first", "second"):
        write(ready, f"src/20_{name}.py", script)
    assert run(ready)["models"] == ["first", "second"]


@pytest.mark.parametrize("imported", ["20_first", "tools"])
def test_a_module_that_trains_when_it_is_imported_is_refused_until_its_call_is_guarded(ready, capsys, imported):
    unguarded = MODEL.format(column="x1", options="")
    write(ready, f"src/{imported}.py", unguarded)
    script = f"import foldstack, importlib\nfoldstack.train(importlib.import_module('{imported}').model)"
    for name in ("second", "third"):
        write(ready, f"src/21_{name}.py", script)
    assert foldstack.run(ready.folder, jobs=1) == 1
    assert f"{imported}.py calls train() while 21_second.py imports it" in capsys.readouterr().out
    assert not (ready.folder / "oof/second").exists()
    if imported == "20_first":
        alone = subprocess.run([sys.executable, ready.folder / "src/21_second.py"], capture_output=True, text=True)
        assert alone.returncode == 2 and "20_first.py calls train() while" in alone.stderr

    write(ready, f"src/{imported}.py", unguarded.replace("\ntrain(", "\nif __name__ == '__main__': train("))
    assert run(ready)["models"] == ["first", "second", "third"]


def test_results_that_one_edit_supersedes_share_a_line(ready, capsys):
    add_model(ready, "second", "x2")
    write(ready, "src/features.py", "def add_features(rows):\n    return rows")
    run(ready)
    write(ready, "src/features.py", "def add_features(rows):\n    return rows.assign(z=rows.x1)")
    run(ready)
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "oof/.history" in line]
    assert line.startswith("first, second: ") and "features.py" in line
    assert len(list(ready.folder.glob("oof/.history/*/*/run.json"))) == 2


def test_a_script_that_saves_predictions_mends_them_and_takes_them_along_when_deleted(ready):
    save = "save_predictions('own', c.train.x2.rank(pct=True), c.test.x2.rank(pct=True))"
    write(ready, "src/30_own.py", f"from foldstack import *\nc = load_competition()\n{save}")
    write(ready, "src/20_first.py", "import foldstack\nfoldstack.status()" + MODEL.format(column="x1", options=""))
    run(ready)
    (ready.folder / "oof/own/test.parquet").write_bytes(b"damaged")
    (model := ready.folder / "oof/first/models/001.bin").unlink()
    assert run(ready)["models"] == ["first", "own"] and model.exists()
    before = written(ready, "first")
    (ready.folder / "src/30_own.py").unlink()
    assert run(ready)["models"] == ["first"] and list(ready.folder.glob("oof/.history/own/*/oof.parquet"))
    (stack_oof := ready.folder / "submissions/stack_oof.parquet").write_bytes(b"damaged")
    run(ready)
    assert len(pd.read_parquet(stack_oof)) == 160 and written(ready, "first") == before
