"""Whole commands, as a competitor gives them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import rows, split

import foldstack
from foldstack.core.folder import TEMPLATE
from foldstack.training.trainer import COSTLY_FEATURES

FUNCTION = """
import os, time
from pathlib import Path
from foldstack import train

def fit_and_predict(x, y, x_new):
    {body}
    return (x_new["x1"] > 0) * 0.8 + 0.1

model = fit_and_predict

if __name__ == "__main__":
    train(model)
"""


@pytest.fixture
def ready(contest):
    contest.write(*split(rows().assign(y=lambda t: (t.x1 + np.sin(t.id * 77) > 0).astype(int))))
    (contest.folder / "competition.toml").write_text('metric = "auc"\n')
    (contest.folder / "src").mkdir()
    shutil.copy(TEMPLATE / "src/02_lgbm.py", contest.folder / "src")
    return contest


def script(contest, name, text):
    (contest.folder / "src" / name).write_text(text)
    return contest.folder / "src" / name


def run(contest, *options, status=0):
    done = contest.cli("run", *options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def stacked(contest):
    return json.loads((contest.folder / "submissions/submission.json").read_text())["models"]


def written(contest, name):
    return (contest.folder / "oof" / name / "oof.parquet").stat().st_mtime_ns


def wait_for(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.02)
    raise AssertionError("it never happened")


def test_new_scripts_of_every_kind_are_trained_and_nothing_else_is(ready):
    run(ready)
    before, lgbm = written(ready, "lgbm"), (ready.folder / "src/02_lgbm.py").read_text()
    script(ready, "20_deep.py", lgbm.replace("num_leaves=32", "num_leaves=90"))
    script(ready, "21_ratio.py", lgbm.replace("refit=0.5", "features=lambda r: r.assign(z=r.x1 * 2)"))
    script(ready, "22_function.py", FUNCTION.format(body="pass"))
    script(
        ready,
        "23_pipeline.py",
        "from sklearn.naive_bayes import GaussianNB\nfrom sklearn.pipeline import make_pipeline\n"
        "from sklearn.decomposition import PCA\nmodel = make_pipeline(PCA(2), GaussianNB())\n",
    )
    script(
        ready,
        "24_alone.py",
        "import foldstack\nc = foldstack.load_competition()\n"
        "foldstack.save_predictions('alone', (c.train.x1 > 0) * 0.5 + 0.2, (c.test.x1 > 0) * 0.5 + 0.2)\n",
    )
    run(ready)
    assert stacked(ready) == ["alone", "deep", "function", "lgbm", "pipeline", "ratio"]
    assert written(ready, "lgbm") == before
    assert "z" in json.loads((ready.folder / "oof/ratio/importances.json").read_text())["importances"]
    assert "Running 24_alone.py" not in run(ready)


def test_one_script_may_train_several_models_each_with_its_own_features(ready):
    loop = "for n in 'ab': train(LightGBM(), name=n, features=lambda rows: rows.assign(**{n: rows.x1 + rows.x2}))"
    script(ready, "20_both.py", f"from foldstack import train\nfrom foldstack.models import LightGBM\n{loop}")
    run(ready, "--models", "both")
    assert all(f'"{n}"' in (ready.folder / f"oof/{n}/importances.json").read_text() for n in "ab")


def test_an_edit_retires_a_result_and_undoing_it_restores_it(ready):
    run(ready)
    before, lgbm = written(ready, "lgbm"), (ready.folder / "src/02_lgbm.py").read_text()
    script(ready, "02_lgbm.py", f"{lgbm}\n# only a comment\n")
    run(ready)
    assert written(ready, "lgbm") == before
    script(ready, "02_lgbm.py", lgbm.replace("num_leaves=32", "num_leaves=4"))
    run(ready)
    assert written(ready, "lgbm") != before and len(list(ready.folder.glob("oof/.history/lgbm/*/run.json"))) == 1
    script(ready, "02_lgbm.py", lgbm)
    assert "restored" in run(ready) and written(ready, "lgbm") == before


def test_an_edit_of_features_that_fails_retires_nothing(ready):
    run(ready)
    script(ready, "features.py", "def add_features(rows):\n    return rows['typo']\n")
    assert "typo" in run(ready, status=1)
    assert (ready.folder / "oof/lgbm/run.json").exists() and not list(ready.folder.glob("oof/.history/*"))


def test_two_scripts_at_once_from_any_directory_agree_with_the_command(ready, tmp_path):
    paths = [ready.folder / "src/02_lgbm.py", script(ready, "20_function.py", FUNCTION.format(body="pass"))]
    both = [subprocess.Popen([sys.executable, path], cwd=tmp_path) for path in paths]
    assert [process.wait() for process in both] == [0, 0]
    before = written(ready, "lgbm"), written(ready, "function")
    run(ready)
    assert (written(ready, "lgbm"), written(ready, "function")) == before


def test_a_crash_or_a_dead_worker_costs_only_that_model(ready):
    script(ready, "20_raises.py", FUNCTION.format(body="raise RuntimeError('no luck')"))
    script(ready, "21_dies.py", FUNCTION.format(body="os._exit(9)"))
    script(ready, "22_broken.py", "model = (")
    once = f"flag = Path({str(ready.folder / 'died')!r}); flag.exists() or (flag.touch(), os._exit(9))"
    script(ready, "23_dies_once.py", FUNCTION.format(body=once))
    said = run(ready, status=1)
    assert "no luck" in said and "FAILED: broken, raises, dies." in said
    assert stacked(ready) == ["dies_once", "lgbm"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_stopping_only_the_parent_leaves_no_process_and_keeps_finished_folds(ready, how):
    log, gate = ready.folder / "fits", ready.folder / "gate"
    body = (
        f"log = Path({str(log)!r}); log.open('a').write('x')\n"
        f"    while len(log.read_text()) > 2 and not Path({str(gate)!r}).exists(): sum(range(10**12))"
    )
    script(ready, "20_slow.py", FUNCTION.format(body=body))
    line = [sys.executable, "-m", "foldstack", "run", "--models", "slow", "--jobs", "1", "--folds", "5"]
    parent = psutil.Popen(line, cwd=ready.folder, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: log.exists() and len(log.read_text()) == 3)
    children = parent.children(recursive=True)
    os.kill(parent.pid, how)
    parent.wait()
    wait_for(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    gate.touch()
    run(ready, "--models", "slow")
    assert children and len(log.read_text()) == 3 + 3


def test_when_no_model_finishes_the_run_fails_and_the_submission_stays(ready):
    run(ready)
    submission = (ready.folder / "submissions/submission.csv").read_bytes()
    script(ready, "features.py", "def add_features(rows):\n    return rows.assign(z=rows.x1)\n")
    script(ready, "20_endless.py", FUNCTION.format(body="time.sleep(10_000)"))
    script(ready, "21_endless_script.py", "import time\ntime.sleep(10_000)\n")
    script(ready, "22_endless_start.py", "import time, foldstack\ntime.sleep(10_000)\nfoldstack.train(1)\n")
    said = run(ready, "--budget", "3", "--models", "endless", "endless_script", "endless_start", status=1)
    assert "No model finished" in said and "budget of 3 s is too short" in said
    assert (ready.folder / "submissions/submission.csv").read_bytes() == submission


def test_when_the_best_model_cannot_take_all_rows_it_takes_some_before_a_weak_one_runs(ready):
    slow = (
        "from foldstack.budget.costs import cost_model, costs_of\n"
        "class Slow(LightGBM): pass\n"
        "@costs_of(Slow)\n"
        "class SlowCost(type(cost_model(LightGBM()))):\n"
        "    def seconds(self, size): return size.rows / 800\n"
        "model = Slow("
    )
    ready.write(*split(rows(40_000).assign(y=lambda t: (t.x1 * t.x2 > 0).astype(int))))
    script(ready, "02_lgbm.py", (TEMPLATE / "src/02_lgbm.py").read_text().replace("model = LightGBM(", slow))
    shutil.copy(TEMPLATE / "src/13_tree.py", ready.folder / "src")
    run(ready, "--budget", "30", "--jobs", "1")
    assert any(name.startswith("lgbm") and "-rows" in name for name in stacked(ready))


def test_costly_features_that_do_not_fit_leave_the_next_model_its_effort(ready, monkeypatch):
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 60))).add_prefix("x")
    ready.write(*split(wide.assign(id=range(400), y=[f"c{n % 5}" for n in range(400)])))
    (ready.folder / "src/02_lgbm.py").unlink()
    for name in ("06_mlp.py", "34_mlp_neighbours.py"):
        shutil.copy(TEMPLATE / "src" / name, ready.folder / "src")
    monkeypatch.setitem(COSTLY_FEATURES, foldstack.View.NEIGHBOURS, lambda data: 1e6)
    foldstack.run(ready.folder, metric="accuracy", budget=120, folds=3)
    assert "mlp" in stacked(ready) and "mlp_neighbours" not in stacked(ready)


def test_what_the_clock_decided_repeats_exactly(ready):
    run(ready, "--budget", "11")
    submission, models = (ready.folder / "submissions/submission.csv").read_bytes(), stacked(ready)
    assert "already spent" in run(ready, "--budget", "11") and stacked(ready) == models
    for name in models:
        shutil.rmtree(ready.folder / "oof" / name)
    run(ready, "--repeat")
    assert (ready.folder / "submissions/submission.csv").read_bytes() == submission


def test_a_full_disk_is_one_message_and_the_rerun_finishes(ready):
    limited = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); runpy.run_module('foldstack')"
    )
    done = subprocess.run([sys.executable, "-c", limited, "run"], cwd=ready.folder, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    run(ready)
    assert stacked(ready) == ["lgbm"] and not list(ready.folder.rglob("*.tmp"))


def test_another_metric_rescores_without_retraining(ready):
    run(ready)
    before = written(ready, "lgbm")
    run(ready, "--metric", "logloss")
    assert written(ready, "lgbm") == before
    assert json.loads((ready.folder / "oof/lgbm/run.json").read_text())["metric"] == "logloss"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--models", "lgmb"), "'lgbm'"),
        (("--models", "lgbm-lr0.035-seed1"), "mean 'lgbm'"),
        (("--jobs", "0"), "--jobs"),
        (("--budget", "-1"), "--budget"),
    ],
)
def test_a_wrong_option_is_one_message(ready, options, message):
    said = run(ready, *options, status=2)
    assert message in said and "Traceback" not in said


def test_help_imports_no_data_library():
    code = "import sys; from foldstack.commands.cli import build_parser; build_parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pandas", "lightgbm", "mlflow"} & set(loaded)
