"""Naming a submission, and going back to it."""

import shutil

import pytest
from test_results import add_model, new_contest, run, write, written

import foldstack
from foldstack import InputError
from foldstack.core.folder import Folder
from foldstack.store.results import list_results
from foldstack.store.submissions import find_submission


@pytest.fixture
def ready(tmp_path):
    contest = new_contest(tmp_path / "ours")
    write(contest, "src/tools/scale.py", "FACTOR = 2\n")
    write(contest, "column.txt", "x2")
    features = (
        "from tools.scale import FACTOR\ndef add_features(r):\n    return r.assign(z=FACTOR * r[open(PATH).read()])"
    )
    write(contest, "src/features.py", f"PATH = {str(contest.folder / 'column.txt')!r}\n{features}")
    add_model(contest, "second", "z")
    run(contest)
    return contest


def state(contest):
    paths = [
        *contest.folder.glob("src/**/*.py"),
        *contest.folder.glob("*.t*"),
        *contest.folder.glob("oof/[!.]*/*.parquet"),
    ]
    paths += [contest.folder / "submissions/submission.csv", contest.folder / "oof/folds.csv"]
    return {str(path.relative_to(contest.folder)): path.read_bytes() for path in paths}


def test_a_named_submission_comes_back_byte_for_byte_and_no_edit_is_lost(ready):
    assert ready.cli("stack", "--name", "good").returncode == 0
    assert [each["names"] for each in foldstack.status(ready.folder)["submissions"]] == [["good"]]
    then = state(ready)
    add_model(ready, "first", "x2")
    add_model(ready, "later")
    (ready.folder / "src/20_second.py").unlink()
    write(ready, "src/tools/scale.py", "FACTOR = -1\n")
    write(ready, "column.txt", "x1")
    run(ready, seed=1, metric="logloss")
    shutil.rmtree(ready.folder / "oof/.history")
    write(ready, "src/30_draft.py", "# never run\n")
    now = state(ready)

    backup = foldstack.restore("good", ready.folder)
    assert state(ready) == then
    trained = written(ready, "first")
    (ready.folder / "submissions/submission.csv").unlink()
    run(ready)
    assert state(ready) == then and written(ready, "first") == trained
    assert len(foldstack.predict(ready.folder / "input/test.csv", folder=ready.folder, jobs=1)) == 40
    foldstack.restore(backup, ready.folder)
    assert state(ready) == now


def test_any_submission_comes_back_by_its_id_without_what_was_added_since(ready, tmp_path):
    theirs = new_contest(tmp_path / "theirs")
    add_model(theirs, "mate", "x2")
    run(theirs)
    shutil.copytree(theirs.folder / "oof/mate", ready.folder / "oof/mate")
    first, then = run(ready), state(ready)
    competition = foldstack.load_competition(ready.folder)
    foldstack.train(lambda x, y, new: new.x1.rank(pct=True), name="notebook", folder=ready.folder, jobs=1)
    foldstack.save_predictions(
        "guess", competition.train.x2.rank(pct=True), competition.test.x2.rank(pct=True), ready.folder
    )
    assert run(ready)["id"] != first["id"]
    foldstack.restore(first["id"][:6], ready.folder)
    assert run(ready)["id"] == first["id"] and state(ready) == then
    assert [result.is_external for result in list_results(Folder(ready.folder))] == [False, True, False]


def test_chosen_models_make_a_submission_whose_name_is_never_overwritten(ready):
    record = foldstack.stack(trials=0, folder=ready.folder, name="alone", models=["second"])
    saved = find_submission(Folder(ready.folder), "alone")
    assert record["models"] == saved.record.models == ["second"] and saved.oof_path.exists()
    with pytest.raises(InputError, match="belongs to another"):
        foldstack.stack(trials=0, folder=ready.folder, name="alone")
    assert find_submission(Folder(ready.folder), "alone").record.id == record["id"]
    for wrong, message in (({"name": "../up"}, "cannot name"), ({"models": ["secnod"]}, "mean 'second'")):
        with pytest.raises(InputError, match=message):
            foldstack.stack(folder=ready.folder, **wrong)
    with pytest.raises(InputError, match="mean 'alone'"):
        foldstack.restore("alnoe", ready.folder)


def test_a_restore_brings_back_deleted_models_and_a_fold_file_of_ones_own(ready):
    def write_folds(count):
        write(ready, "mine.csv", "id,fold\n" + "".join(f"{row},{row % count}\n" for row in range(160)))

    write_folds(3)
    good = run(ready, folds="mine.csv")
    foldstack.stack(trials=0, folder=ready.folder, name="good")
    for name in ("first", "second"):
        shutil.rmtree(ready.folder / "oof" / name / "models")
    write_folds(2)
    write(ready, "src/01_folds.py", "1 / 0")
    write(ready, "oof/folds.csv", "id")
    foldstack.restore("good", ready.folder)
    assert len(foldstack.predict(ready.folder / "input/test.csv", folder=ready.folder, jobs=1)) == 40
    assert run(ready)["id"] == good["id"]
