import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import Contest, rows, split
from workflow_helpers import RIDGE, finish, mixed, read, saved, train_scripts, write

import foldstack
from foldstack import InputError
from foldstack.core.folder import Folder
from foldstack.parallel.options import ComputeOptions
from foldstack.training.prediction import NewRows, Predictor
from foldstack.training.saved_models import saved_models

# Both functions depend on the other rows, and the second on the target too.
FEATURES = """
import pandas as pd

def add_features(rows):
    return rows.assign(shop_mean=rows.groupby("shop")["x1"].transform("mean"), before=rows["x1"].shift())

def add_target_features(known, y, rows):
    return pd.DataFrame({"shop_y": rows["shop"].map(y.groupby(known["shop"]).median())})
"""
STACK = """
from foldstack import stack

def doubled(table, rows):
    return table.assign(y=2 * table["y"] + rows["x1"])

stack(trials=0, postprocess=doubled)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    contest = Contest(tmp_path_factory.mktemp("trained") / "my contest")
    table = mixed()
    contest.write(*split(table.assign(y=table["y"] * 30_000), 50))
    write(contest, "competition.toml", 'metric = "rmse"\nfolds = 3\nexclude = ["first"]\n')
    write(contest, "src/features.py", FEATURES)
    write(contest, "src/02_first.py", f"{RIDGE}train(model, seeds=2, refit=True, drop=['note'])")
    own = "lambda rows: rows.assign(rank=rows['x1'].rank())"
    write(contest, "src/03_second.py", f"{RIDGE}train(model, stack_on=['first'], features={own})")
    write(contest, "src/90_stack.py", STACK)
    train_scripts(contest)
    finish(contest)
    return contest


@pytest.fixture
def copy(trained, contest):
    shutil.copytree(trained.folder, contest.folder)
    return contest


def predicted(contest, table):
    table.to_csv(contest.folder / "new.csv", index=False)
    return foldstack.predict(contest.folder / "new.csv", folder=contest.folder, jobs=1)


def assert_as_submitted(contest, found):
    wanted = read(contest.folder / "submissions/submission.csv").set_index("id").loc[found["id"]]
    np.testing.assert_allclose(found["y"], wanted["y"].astype(float), rtol=0, atol=1e-6)


def files_of(contest):
    return {path for path in contest.folder.rglob("*") if path.is_file() and ".cache" not in path.parts}


def test_the_test_file_gives_the_submission_and_changes_nothing_else(copy):
    before = files_of(copy)
    done = copy.cli("predict", "input/test.csv", "--out", "again.csv", "--jobs", 1)
    assert done.returncode == 0, done.stderr
    assert (copy.folder / "again.csv").read_bytes() == (copy.folder / "submissions/submission.csv").read_bytes()
    assert files_of(copy) - before == {copy.folder / "again.csv"}
    assert not list((copy.folder / "oof/.cache/folds").glob("predict-*"))


@pytest.mark.parametrize("count", [50, 1])
def test_shuffled_rows_and_a_single_row_get_the_same_predictions(copy, count):
    shuffled = read(copy.folder / "input/test.csv").sample(count, random_state=0)
    found = predicted(copy, shuffled)
    assert list(found["id"]) == list(shuffled["id"])
    assert_as_submitted(copy, found)


def test_rows_without_their_ids_are_recognised_by_their_content(copy):
    shuffled = read(copy.folder / "input/test.csv").sample(20, random_state=0)
    assert_as_submitted(copy, predicted(copy, shuffled.drop(columns="id")).assign(id=list(shuffled["id"])))


def test_a_swapped_test_file_is_predicted_and_outdates_nothing(copy):
    hidden = mixed(80, seed=1).assign(id=range(5000, 5080), x2=np.nan)
    hidden.loc[0, "shop"] = "a new shop"
    hidden.drop(columns="y").to_csv(copy.folder / "input/test.csv", index=False)
    hidden[["id", "y"]][::-1].to_csv(copy.folder / "input/sample_submission.csv", index=False)
    before = files_of(copy)
    found = foldstack.predict(copy.folder / "input/test.csv", folder=copy.folder, jobs=1)
    assert list(found["id"]) == list(map(str, hidden["id"][::-1]))
    assert np.corrcoef(found["y"], hidden["y"][::-1])[0, 1] > 0.7
    assert files_of(copy) == before


def test_deleted_features_are_built_again_only_from_the_same_data(copy):
    shutil.rmtree(copy.folder / "oof/.features")
    test = read(copy.folder / "input/test.csv")
    assert_as_submitted(copy, predicted(copy, test[:5]))
    shutil.rmtree(copy.folder / "oof/.features")
    test.assign(x1="0.5").to_csv(copy.folder / "input/test.csv", index=False)
    with pytest.raises(InputError, match="the data has changed"):
        predicted(copy, test[:5])


@pytest.mark.parametrize("name", ["features.py", "02_first.py", "03_second.py"])
def test_edited_code_is_refused_and_nothing_moves(copy, name):
    path = copy.folder / "src" / name
    path.write_text(f"limit = 3\n{path.read_text()}")
    before = files_of(copy)
    with pytest.raises(InputError, match="was edited"):
        foldstack.predict(copy.folder / "input/test.csv", folder=copy.folder)
    assert files_of(copy) == before


def test_an_edit_that_outdates_every_model_is_reported_once(copy):
    path = copy.folder / "src/features.py"
    path.write_text(f"limit = 3\n{path.read_text()}")
    records = {name: json.loads((copy.folder / "oof" / name / "run.json").read_text()) for name in ("first", "second")}
    with pytest.raises(InputError, match="first .* second") as raised:
        saved_models(Folder(copy.folder), {name: record["fingerprint"] for name, record in records.items()})
    assert str(raised.value).count("features.py") == 1 and "exclude" not in str(raised.value)


def test_a_model_that_cannot_predict_is_named_with_the_way_out(copy):
    test = copy.folder / "input/test.csv"
    (copy.folder / "oof/second/models/001.bin").unlink()
    with pytest.raises(InputError, match=r'second lacks its models.*exclude = \["second"\]'):
        foldstack.predict(test, folder=copy.folder)

    shutil.rmtree(copy.folder / "oof/second/models")
    (copy.folder / "oof/second/run.json").unlink()
    (copy.folder / "oof/second").rename(copy.folder / "oof/teammate")
    finish(copy)
    with pytest.raises(InputError, match=r'teammate is external.*exclude = \["teammate"\]'):
        foldstack.predict(test, folder=copy.folder)

    write(copy, "competition.toml", 'metric = "rmse"\nfolds = 3\nexclude = ["teammate"]\n')
    finish(copy)
    assert_as_submitted(copy, foldstack.predict(test, folder=copy.folder, jobs=1))


def test_a_model_from_other_versions_that_does_not_load_names_them(copy):
    path = copy.folder / "oof/first/run.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"versions": record["versions"] | {"numpy": "1.0"}}))
    (copy.folder / "oof/first/models/000.bin").write_bytes(bytes(40))
    with pytest.raises(InputError, match=r"first cannot predict.*numpy 1\.0"):
        foldstack.predict(copy.folder / "input/test.csv", folder=copy.folder, jobs=1)


@pytest.mark.parametrize("out", ["input/train.csv", "input/other.csv", "new.csv", "src"])
def test_an_input_is_never_overwritten(copy, out):
    new = shutil.copy(copy.folder / "input/test.csv", copy.folder / "new.csv")
    with pytest.raises(InputError, match="--out"):
        foldstack.predict(new, copy.folder / out, copy.folder)


def test_mistakes_get_one_message(copy):
    with pytest.raises(InputError, match="lacks the feature 'x1'"):
        predicted(copy, read(copy.folder / "input/test.csv").drop(columns="x1"))
    write(copy, "competition.toml", 'metric = "mae"\n')
    with pytest.raises(InputError, match="metric has changed"):
        foldstack.predict(copy.folder / "input/test.csv", folder=copy.folder)
    shutil.rmtree(copy.folder / "submissions")
    with pytest.raises(InputError, match="no stack"):
        foldstack.predict(copy.folder / "input/test.csv", folder=copy.folder)


def test_labels_come_back_through_the_decision_rule(contest):
    table = rows(200).assign(y=lambda table: np.where(table["x1"] + table["x2"] ** 2 > 1.5, "yes", "no"))
    contest.write(*split(table, 40))
    write(contest, "competition.toml", 'metric = "f1"\nfolds = 2\n')
    write(contest, "src/02_net.py", "from foldstack.models import MLP, View\nmodel = MLP(View.PLAIN, hidden=(8,))")
    train_scripts(contest)
    finish(contest)
    found = predicted(contest, read(contest.folder / "input/test.csv")[::-1])
    assert list(found["y"]) == list(read(contest.folder / "submissions/submission.csv")["y"][::-1])


def test_every_family_repeats_its_test_predictions(contest, tmp_path):
    """On three classes, with text and time folds."""
    table = mixed(200).sort_values("day")
    train, test = split(table.assign(y=pd.cut(table["y"], [-9, -0.5, 0.5, 9], labels=list("abc"))), 30)
    contest.write(train, test, test[["id"]].assign(a=0.3, b=0.3, c=0.4))
    write(contest, "competition.toml", 'time = "day"\nfolds = 2\n')
    few = "n_estimators=8"
    families = {"LightGBM": few, "XGBoost": few, "CatBoost": few, "ExtraTrees": few, "RandomForest": few}
    families |= {"AdaBoost": few, "GradientBoosting": "max_iter=8", "MLP": "hidden=(8,)"}
    for family, settings in (families | dict.fromkeys(["Linear", "KNN", "SVM", "Tree"], "")).items():
        write(contest, f"src/20_{family}.py", f"from foldstack import models\nmodel = models.{family}({settings})")
    needs = {name: record["fingerprint"] for name, record in train_scripts(contest).items()}

    competition, chosen = foldstack.load_competition(contest.folder), [17, 3, 29]
    read(contest.folder / "input/test.csv").iloc[chosen].to_csv(tmp_path / "new.csv", index=False)
    new, queue = (
        NewRows.read(competition, tmp_path / "new.csv", competition.schema),
        ComputeOptions(1).open_scheduler(tmp_path, []),
    )
    try:
        found = Predictor(competition, tmp_path).predict(saved_models(Folder(contest.folder), needs), new, queue)
    finally:
        queue.pool.close()
    assert len(found) == 12
    for name, predictions in found.items():
        np.testing.assert_allclose(predictions, saved(contest, name, "test")[chosen], atol=1e-6, err_msg=name)


def test_a_refit_gives_its_share_of_the_test_prediction_and_leaves_the_cv_score_alone(contest, tmp_path):
    contest.write(*split(mixed().drop(columns="note"), 50))
    write(contest, "competition.toml", 'metric = "rmse"\nfolds = 3\nexclude = ["none", "all"]\n')
    for name, refit in {"none": False, "all": True, "some": 0.25}.items():
        write(contest, f"src/02_{name}.py", f"{RIDGE}train(model, refit={refit})")
    train_scripts(contest, "none", "all", "some")
    none, whole, some = (saved(contest, name, "test") for name in ("none", "all", "some"))
    assert np.allclose(some, 0.75 * none + 0.25 * whole) and not np.allclose(none, whole, atol=0.01)
    assert np.array_equal(saved(contest, "some"), saved(contest, "none"))
    finish(contest)
    foldstack.predict(contest.folder / "input/test.csv", out=tmp_path / "again.csv", folder=contest.folder)
    submitted = pd.read_csv(contest.folder / "submissions/submission.csv")
    assert np.allclose(pd.read_csv(tmp_path / "again.csv").y, submitted.y, atol=1e-5)
