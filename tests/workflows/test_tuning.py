import ast
import json
import subprocess
import sys
import time

import pytest
from helpers import rows, split
from hypothesis import given
from hypothesis import strategies as st
from workflow_helpers import RIDGE, train_scripts, write

import foldstack
from foldstack import InputError
from foldstack.budget.policy import search_effort
from foldstack.core.folder import TEMPLATE, Folder
from foldstack.models import MLP, LightGBM
from foldstack.models.base import FoldSize
from foldstack.training.model_script import read_spec, trains_inside_a_run
from foldstack.tuning.script_writer import tuned_text, write_tuned_script
from foldstack.tuning.study import Study, Trial
from foldstack.tuning.tuner import Tuner

# Far too much shrinkage as it is written. Every fit leaves a line in fits.txt.
SCRIPT = f"""{RIDGE}
import pathlib, time
from foldstack import View

ridge, log = model, pathlib.Path(__file__).with_name("fits.txt")

def model(x, y, x_new, alpha=5000.0):
    with log.open("a") as file:
        print(alpha, file=file)
    time.sleep(PAUSE)
    return ridge(x, y, x_new, alpha=alpha).clip(0, 1)

def space(trial):
    return {{"alpha": trial.suggest_float("alpha", 0.01, 3000, log=True)}}

PAUSE = 0

if __name__ == "__main__":
    train(model, view=View.PLAIN)  # keep me
"""


@pytest.fixture
def ridge(contest):
    contest.write(*split(rows(300)))
    write(contest, "competition.toml", 'metric = "accuracy"\nfolds = 3\n')
    write(contest, "src/02_ridge.py", SCRIPT)
    return contest


def study_of(contest):
    (path,) = (contest.folder / "oof/.tuning").glob("[!.]*.json")
    return json.loads(path.read_text())


def fits(contest):
    return (contest.folder / "src/fits.txt").read_text().split()


def start(contest, *options):
    line = [sys.executable, "-m", "foldstack", "tune", "ridge", "--jobs=1", *options]
    return subprocess.Popen(line, cwd=contest.folder, stdout=subprocess.DEVNULL)


def test_scores_from_quicker_trials_say_so_in_the_new_script(contest, monkeypatch):
    contest.write(*split(rows(300)))
    write(contest, "competition.toml", 'metric = "logloss"\nfolds = 2\n')
    script = """
    from foldstack.models import LightGBM

    model = LightGBM(learning_rate=0.1, lambda_l2=1e6, n_estimators=10)

    def space(trial):
        return {"lambda_l2": trial.suggest_float("lambda_l2", 0, 1)}
    """
    write(contest, "src/02_stiff.py", script)
    monkeypatch.setattr("foldstack.commands.tune.search_effort", lambda *_: 0.5)
    text = foldstack.tune("stiff", contest.folder, trials=2, jobs=1)["script"].read_text()
    assert "both with learning_rate=0.2" in text and "LightGBM(learning_rate=0.1," in text


def test_the_command_that_tune_ends_on_stacks_the_new_script(ridge):
    said = ridge.cli("tune", "ridge", "--trials", 4, "--jobs", 1).stdout
    assert ridge.cli(*said.rpartition(": foldstack ")[2].split(), "--jobs", 1).returncode == 0
    assert json.loads((ridge.folder / "submissions/submission.json").read_text())["models"] == ["ridge_tuned"]


def test_the_script_is_not_said_to_win_when_it_had_no_rival(ridge, monkeypatch, capsys):
    in_full = Tuner.run
    monkeypatch.setattr(Tuner, "run", lambda self, queue, _, deadline: in_full(self, queue, 1, deadline))
    assert foldstack.tune("ridge", ridge.folder, jobs=1)["script"] is None
    assert "Too few trials" in capsys.readouterr().out


def test_the_winner_becomes_a_script_that_scores_as_it_did(ridge):
    record = foldstack.tune("ridge", ridge.folder, trials=16, jobs=1)
    trials = record["trials"]
    complete = [trial for trial in trials if trial["state"] == "COMPLETE"]
    assert [trial["number"] for trial in trials] == list(range(16))
    assert len(fits(ridge)) == 3 * len(complete) + (16 - len(complete)) < 3 * 16
    # Accuracy is too coarse to search by, so a smooth loss chooses.
    assert record["parameters"] == min(complete, key=lambda trial: trial["loss"])["parameters"]
    assert record["script"].name == "20_ridge_tuned.py" and "# keep me" in record["script"].read_text()
    assert (ridge.folder / "src/02_ridge.py").read_text() == SCRIPT
    assert not (ridge.folder / "oof/ridge").exists()

    tuned = train_scripts(ridge, "ridge_tuned")["ridge_tuned"]
    assert tuned["tuned"] and tuned["cv_score"] == record["cv_score"]
    assert foldstack.tune("ridge", ridge.folder, trials=16, jobs=1)["script"] == record["script"]


def test_a_killed_study_goes_on_as_if_it_had_not_been(ridge):
    write(ridge, "src/02_ridge.py", SCRIPT.replace("PAUSE = 0", "PAUSE = 0.02"))
    killed = start(ridge, "--trials=14")
    while killed.poll() is None and not (list(ridge.folder.glob("oof/.tuning/*r*.json")) and len(fits(ridge)) > 12):
        time.sleep(0.02)
    killed.kill()
    killed.wait()
    before = study_of(ridge)["trials"]
    assert 0 < len(before) < 14
    (ridge.folder / "src/fits.txt").unlink()

    both = [start(ridge, "--trials=14"), start(ridge, "--trials=14")]
    assert [process.wait() for process in both] == [0, 0]
    resumed = study_of(ridge)["trials"]
    assert not {str(trial["parameters"].get("alpha")) for trial in before} & set(fits(ridge))
    assert max(map(fits(ridge).count, fits(ridge))) <= 3
    assert len(list(ridge.folder.glob("src/*tuned*"))) == 1

    next(ridge.folder.glob("oof/.tuning/[!.]*.json")).unlink()
    assert foldstack.tune("ridge", ridge.folder, trials=14, jobs=1)["trials"] == resumed


def test_the_budget_stops_a_trial_that_would_never_end(ridge):
    write(ridge, "src/02_ridge.py", SCRIPT.replace("PAUSE = 0", "PAUSE = 3600"))
    record = foldstack.tune("ridge", ridge.folder, budget=1.5, jobs=1)
    assert record["trials"] == [] and record["script"] is None


def test_a_small_space_is_tried_once_and_its_failures_are_survived(ridge):
    space = 'trial.suggest_categorical("alpha", [1.0, 100.0, "broken"])'
    write(ridge, "src/02_ridge.py", SCRIPT.replace('trial.suggest_float("alpha", 0.01, 3000, log=True)', space))
    trials = foldstack.tune("ridge", ridge.folder, jobs=1)["trials"]
    assert len(trials) == 4
    assert [trial["parameters"] for trial in trials if trial["state"] == "FAIL"] == [{"alpha": "broken"}]


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("def space", "def other", {}, "nothing to search"),
        ("PAUSE = 0", "space = {}", {}, "must be a function"),
        ('{"alpha": trial', '{"solver": print, "alpha": trial', {}, "cannot be written"),
        ("", "", {"name": "rigde"}, "Did you mean 'ridge'"),
        ("", "", {"budget": 0}, "--budget"),
        ("", "", {"trials": 1}, "--trials"),
    ],
)
def test_mistakes_are_refused_before_any_trial(ridge, old, new, options, message):
    write(ridge, "src/02_ridge.py", SCRIPT.replace(old, new))
    with pytest.raises(InputError, match=message):
        foldstack.tune(**{"name": "ridge", "folder": ridge.folder} | options)


def test_a_built_in_space_in_a_folder_without_scripts(contest):
    contest.write(*split(rows(300).assign(y=rows(300, seed=1)["y"])))
    record = foldstack.tune("lgbm", contest.folder, trials=6, jobs=1, metric="logloss", folds=2)
    shipped = Folder(TEMPLATE).scripts()
    assert set(Folder(contest.folder).scripts()) == {*shipped, "lgbm_tuned"}
    spec = read_spec(Folder(contest.folder), record["script"])
    assert spec.model.parameters == read_spec(Folder(TEMPLATE), shipped["lgbm"]).model.parameters | record["parameters"]


def test_a_lower_loss_does_not_win_at_the_cost_of_the_metric(tmp_path):
    about = {"greater_is_better": True}
    study = Study(tmp_path / "study.json", lambda trial: {"k": trial.suggest_int("k", 0, 9)}, 0, about)
    for number, (value, loss) in enumerate([(0.8, 0.5), (0.7, 0.1), (0.9, 0.4), (0.8, 0.3)]):
        study.add(Trial(number, f"{{'k': {number}}}", {}, "COMPLETE", value, loss))
    assert study.best.number == 3


FORMAT_1_STUDY = """{"name": "knn", "metric": "auc", "greater_is_better": true, "effort": 0.5, "format": 1, "trials": [
{"number": 0, "suggested": "{}", "parameters": {}, "state": "COMPLETE", "value": 0.7, "loss": -0.7, "first_loss": 1},
{"number": 1, "suggested": "{'k': 3}", "parameters": {}, "state": "COMPLETE", "value": 0.8, "loss": -0.8}]}"""


@pytest.mark.parametrize(
    ("old", "new"),
    [("", ""), ("]}", ""), ('"trials"', '"x"'), ("'k': 3", "'k"), ("'k'", "'j'"), ("0.7,", '"a",'), ('"state"', '"s"')],
)
def test_a_saved_study_is_resumed_and_a_damaged_one_starts_again(tmp_path, old, new):
    path = tmp_path / "study.json"
    path.write_text(FORMAT_1_STUDY.replace(old, new))
    about = {"greater_is_better": True, "effort": 1.0}
    study = Study(path, lambda trial: {"k": trial.suggest_int("k", 0, 9)}, 0, about)
    if old:
        assert not study.trials and study.about == about and path.with_suffix(".damaged").exists()
    else:
        assert study.best.parameters == {"k": 3} and study.about["effort"] == 0.5
    assert study.propose(2, list(study.trials.values()), lambda _: True).number == 2


def test_effort_drops_only_under_a_tight_budget_and_never_on_what_is_searched():
    size, booster = FoldSize(100_000, 0, 50, 1), LightGBM(learning_rate=0.05)
    assert search_effort(booster, size, {"num_leaves"}, float("inf")) == 1
    assert search_effort(booster, size, {"num_leaves"}, 1) < 1
    assert search_effort(booster, size, {"learning_rate"}, 1) == search_effort(MLP(), size, {"hidden"}, 1) == 1


HEAD = '"""Größe."""\nfrom foldstack import train\nfrom foldstack.models import LightGBM\n'
LAYOUTS = [
    "model = LightGBM()\ntrain(model)",
    "model = LightGBM(note='é', num_leaves=3)  # why\ntrain(model, name='mine', tuned=False)",
    "model: LightGBM = LightGBM(\n    num_leaves=(1 + 2),  # why\n    max_bin=(63)  # a, b\n)\ntrain(\n    model,\n)",
    "model = LightGBM(max_bin=63,)  # why",
    "shared = {'num_leaves': 3}  # why\nmodel = LightGBM(**shared)\ntrain(model=model)",
    "model = LightGBM()\nmodel = model.changed(num_leaves=3)\ndef main():\n    train(model)\nmain()",
    "model = LightGBM()\r\n\r\nif __name__ == '__main__':\r\n\ttrain(model)\r\n",
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_keeps_its_comments_and_gets_the_parameters(contest, layout):
    folder, script = Folder(contest.folder), write(contest, "src/30_gb.py", "")
    script.write_bytes(f"{HEAD}{layout}".encode())
    for name, parameters in (("gb_tuned", {"num_leaves": 7, "mode": 'a"b'}), ("gb_tuned2", {"hidden": (2, 1)})):
        spec = read_spec(folder, script)
        script, _ = write_tuned_script(folder, spec, parameters, "From\nhere")
        tuned = read_spec(folder, script)
        assert trains_inside_a_run(script) and tuned.tuned and tuned.name == name
        assert tuned.model.parameters == spec.model.parameters | parameters
        assert ("# why" in layout) == ("# why" in script.read_text())
    assert script.name == "32_gb_tuned2.py"


def test_a_call_that_grows_too_long_gets_a_line_for_each_argument():
    parameters = {f"parameter_number_{number}": number for number in range(6)}
    script = f"{HEAD}model = LightGBM(None, note='é', num_leaves=3)  # why\ntrain(model)\n"
    text = tuned_text(script, LightGBM(note="é", num_leaves=3), parameters, "x", "")
    added = "".join(f"    {name}={value},\n" for name, value in parameters.items())
    assert f"model = LightGBM(\n    None,\n    note='é',\n    num_leaves=3,\n{added})  # why\n" in text


def test_a_pipeline_gets_its_steps_parameters(contest):
    text = """
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    model = make_pipeline(Ridge())
    """
    folder = Folder(contest.folder)
    spec = read_spec(folder, write(contest, "src/02_pipe.py", text))
    script, _ = write_tuned_script(folder, spec, {"ridge__alpha": 3.0}, "")
    assert read_spec(folder, script).model.describe()["ridge__alpha"] == 3.0


@given(st.dictionaries(st.text(min_size=1), st.text() | st.integers() | st.floats(-1e9, 1e9), min_size=1, max_size=3))
def test_names_and_values_stay_data(parameters):
    text = tuned_text(f"{HEAD}model = LightGBM()\ntrain(model)\n", LightGBM(), parameters, "x", str(parameters))
    given_to_train = []
    code = ast.parse(text.replace("from foldstack import train\n", "", 1))
    exec(compile(code, "script", "exec"), {"train": lambda model, tuned: given_to_train.append(model)})
    assert given_to_train[0].parameters == parameters
