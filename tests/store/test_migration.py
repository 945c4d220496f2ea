"""Folders that the first release trained give the same predictions with this one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Contest, rows, split

import foldstack
from foldstack.core import serialization
from foldstack.store.migration import fitted_state

RELEASE = "b70aef6"
ROOT = Path(__file__).parents[2]
HEADER = """
import numpy as np
from foldstack import View, read_input, train
from foldstack.models import *
"""
EVERY_FAMILY = {
    "lgbm": "LightGBM(n_estimators=25)",
    "xgb": "XGBoost(n_estimators=25, view=View.PLAIN)",
    "catboost": "CatBoost(iterations=20)",
    "linear": "Linear()",
    "one_hot": "Linear(view=View.ONE_HOT)",
    "mlp": "MLP(view=View.BINNED | View.NEIGHBOURS, epochs=3)",
    "forest": "ExtraTrees(n_estimators=5)",
    "knn": "KNN()",
    "svm": "SVM()",
    "gbm": "GradientBoosting(max_iter=15)",
    "process": "GaussianProcess()",
}
OWN_MODELS = {
    "pipeline": """
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["shop"]), ("passthrough", ["x1", "rate"]))
model = make_pipeline(columns, Ridge())
train(model)
""",
    "estimator": "from sklearn.linear_model import Ridge\nmodel = Ridge()\ntrain(model, refit=True, drop=['note'])",
    "function": """
def model(x, y, x_new):
    return y.mean() + x_new["x1"] + x_new["city#1"] + x_new["doubled"]
def doubled(rows):
    return rows.assign(doubled=rows["x1"] * len(read_input("sample_submission.csv")))
train(model, features=doubled)
""",
    "top": "model = Linear()\ntrain(model, stack_on=['lgbm'], seeds=2)",
}
FEATURES = """
def add_features(rows):
    return rows.assign(product=rows["x1"] * rows["x2"])
def add_target_features(known, y, rows):
    return rows["shop"].map(y.groupby(known["shop"]).mean()).fillna(0).to_frame("rate")
"""
OWN_SUBCLASS = """
from foldstack.models.links import chances
class Signal(Fitted):
    def predict(self, x):
        return BODY
class Mine(Model):
    def fit(self, lesson):
        fitted = Signal()
        fitted.kept = KEPT
        return fitted
model = Mine(view=View.PLAIN)
train(model)
"""


def table(count=500):
    rng = np.random.default_rng(0)
    shop, item = rng.integers(0, 40, (2, count))
    made = rows(count).assign(
        city=np.resize(["Bern", "Oslo", "", "Rome", "Rome"], count),
        shop=[f"S/{number}" for number in shop],
        item=item * 3,
        price=np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(2, 1, count)),
        note=[f"word{a} and w{b}" for a, b in rng.integers(0, 40, (count, 2))],
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 200, count), "D"),
        **{f"flag{number}": rng.integers(0, 2, count) for number in range(4)},
    )
    signal = made.x1 * made.x2 + made.x1 + rng.normal(size=40)[shop] + rng.normal(size=40)[item]
    return made.assign(y=signal + rng.normal(size=count))


def lay_out(folder, rows, settings, scripts, sample=None):
    contest = Contest(folder)
    train, test = split(rows)
    contest.write(train, test, sample)
    new = test.drop(columns="y").assign(
        id=test.id + 5000, x1=test.x2, x2=test.x1, city=test.city.replace("Bern", "Ulm")
    )
    new.to_csv(folder / "new.csv", index=False)
    (folder / "competition.toml").write_text(f"folds = 3\n{settings}")
    (folder / "src").mkdir()
    for number, (name, code) in enumerate(scripts.items()):
        body = code if "\n" in code else f"model = {code}\ntrain(model)"
        (folder / f"src/{20 + number}_{name}.py").write_text(HEADER + body)


@pytest.fixture(scope="module")
def old_folders(tmp_path_factory):
    home = tmp_path_factory.mktemp("format1")
    archive = (
        subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True) if shutil.which("git") else None
    )
    if archive is None or archive.returncode:
        pytest.skip("needs the project's git history")
    (home / "release").mkdir()
    subprocess.run(["tar", "-x", "-C", home / "release"], input=archive.stdout, check=True)

    values = table()
    lay_out(home / "regression", values, 'metric = "rmse"\nextra = "more.csv"', EVERY_FAMILY | OWN_MODELS)
    table(600)[500:].drop(columns="id").to_csv(home / "regression/input/more.csv", index=False)
    (home / "regression/src/features.py").write_text(FEATURES)

    classes = values.assign(y=pd.qcut(values.y, 3, labels=["low", "mid", "top"]))
    sample = values[-100:][["id"]].assign(low=0.3, mid=0.3, top=0.4)
    lay_out(home / "grouped", classes, 'metric = "logloss"\ngroup = "shop"', EVERY_FAMILY, sample)

    two = {name: EVERY_FAMILY[name] for name in ("lgbm", "linear")}
    amounts = values.assign(y=np.exp(values.y / 3))
    lay_out(home / "time", amounts, 'metric = "rmsle"\ntime = "day"', two)
    (home / "time/src/90_stack.py").write_text(
        "from foldstack import stack\nstack(postprocess=lambda table, rows: table.assign(y=table.y + rows.flag0))"
    )

    labels = values.assign(y=np.where(values.y > 0.5, "yes", "no"))
    for name, body, kept in [
        ("subclass", "chances(x[:, 3] + len(self.kept.y) / 999, 2)", "lesson.train"),
        ("lost", "chances(x[:, 3], 2)", "type(lesson)"),
    ]:
        code = OWN_SUBCLASS.replace("BODY", body).replace("KEPT", kept)
        lay_out(home / name, labels, 'metric = "f1"', {"mine": code})

    lay_out(home / "tuned", labels, 'metric = "auc"', {"knn": EVERY_FAMILY["knn"]})

    # The plain mean gives every model a part in the result. The booster holds a linear blend.
    code = """
import sys, foldstack
assert "release" in foldstack.__file__
from foldstack.stacking.search import Search
from foldstack.stacking.space import Family, Settings
for folder in sys.argv[1:]:
    settings = Settings(Family.BOOSTER, passthrough=True) if folder.endswith("time") else Settings(Family.MEAN)
    Search.choose = lambda *arguments: settings
    assert foldstack.run(folder, jobs=1) == 0
    foldstack.predict(f"{folder}/new.csv", f"{folder}/then.csv", folder, jobs=1)
    if folder.endswith("tuned"):
        foldstack.tune("knn", folder, trials=3, jobs=1)
"""
    folders = [home / name for name in ("regression", "grouped", "time", "subclass", "lost", "tuned")]
    environment = os.environ | {"PYTHONPATH": str(home / "release/src")}
    done = subprocess.run([sys.executable, "-c", code, *folders], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return home


def assert_predicts_as_before(folder):
    now = foldstack.predict(folder / "new.csv", folder / "now.csv", folder, jobs=1)
    then = pd.read_csv(folder / "then.csv")
    assert len(now) == 100
    pd.testing.assert_frame_equal(pd.read_csv(folder / "now.csv"), then, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["regression", "grouped"])
def test_every_family_and_view_predicts_as_before(old_folders, name):
    folder = old_folders / name
    assert_predicts_as_before(folder)
    saved = {path.parents[1].name: path.read_bytes() for path in folder.glob("oof/*/models/000.bin")}
    assert saved.keys() >= EVERY_FAMILY.keys() and all(map(serialization.is_serialized, saved.values()))
    for family in ("lgbm", "xgb", "catboost", "linear", "mlp", "process"):
        serialization.loads(saved[family], allow_pickle=False)


def test_files_are_converted_once_and_a_folder_that_cannot_be_written_still_predicts(old_folders, monkeypatch):
    folder = old_folders / "time"
    files = [*folder.glob("oof/*/models/*.bin"), *folder.glob("oof/.features/*.bin"), folder / "submissions/stack.bin"]
    before, dump = [path.read_bytes() for path in files], serialization.dump

    def refuse(*arguments):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(fitted_state, "write_bytes", refuse)
        patch.setattr(serialization, "dump", lambda value, path: refuse() if path in files else dump(value, path))
        assert_predicts_as_before(folder)
    assert [path.read_bytes() for path in files] == before

    assert_predicts_as_before(folder)
    monkeypatch.setattr(fitted_state, "unpickle", None)
    assert_predicts_as_before(folder)


def test_a_study_goes_on_from_its_trials(old_folders, capsys):
    folder = old_folders / "tuned"
    (path,) = folder.glob("oof/.tuning/[!.]*.json")
    before = json.loads(path.read_text())["trials"]
    foldstack.tune("knn", folder, trials=4, jobs=1)
    after = json.loads(path.read_text())["trials"]
    assert after[:3] == before and len(after) == 4 and "after 3 saved trials" in capsys.readouterr().out


def test_a_competitors_own_fitted_class_is_kept(old_folders):
    assert_predicts_as_before(old_folders / "subclass")


def test_one_that_holds_a_part_of_the_old_library_is_refused_by_name(old_folders):
    folder = old_folders / "lost"
    before = (folder / "oof/mine/models/000.bin").read_bytes()
    with pytest.raises(foldstack.InputError, match=r"mine cannot predict .*models\.protocol\.Lesson"):
        foldstack.predict(folder / "new.csv", folder=folder, jobs=1)
    assert (folder / "oof/mine/models/000.bin").read_bytes() == before
