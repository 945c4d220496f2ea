import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import split

import foldstack
from foldstack import InputError
from foldstack.evaluation.verdicts import RetrainVerdicts
from foldstack.folds.fold_file import ensure_folds
from foldstack.store.records import Variant
from foldstack.store.results import read_run_record

WITHOUT_WEAK = 'def add_features(rows):\n    print("chatter")\n    return rows.drop(columns="weak")'


@pytest.fixture
def run(contest, capsys, monkeypatch):
    """Returns what a run prints. The report is left out: it takes longer than these tests."""
    monkeypatch.setattr("foldstack.report.report.write_report", lambda *args, **kwargs: None)

    def run(**options):
        capsys.readouterr()
        assert foldstack.run(contest.folder, jobs=1, **options) == 0
        return capsys.readouterr().out

    return run


def test_the_life_of_an_edit(contest, write, run, tmp_path):
    write("02_a.py")
    write("03_b.py", 'train(model, view=View.PLAIN, drop=["useless"])')
    assert "previous" not in run()
    foldstack.stack(folder=contest.folder, name="first")
    first_score = foldstack.compare("a", "b", folder=contest.folder)["score_a"]

    write("features.py", WITHOUT_WEAK)
    printed = run()
    assert f"\n  previous {first_score:.5f}, difference +0." in printed
    assert "Against their previous results: 0 better, 2 worse ('a', 'b'), 0 noise." in printed
    assert next(line for line in printed.splitlines() if line.startswith("Submission: previous")).endswith("worse")

    for names, verdict in {
        ("a",): "worse",
        ("a", "a~1"): "better",
        ("a", "b"): "noise",
        ("submission",): "worse",
        ("submission", "first"): "better",
        ("first", "a"): "worse",
    }.items():
        assert foldstack.compare(*names, folder=contest.folder)["verdict"] == verdict, names

    # The earlier result is trained again from its own features.py, and nothing that is saved changes.
    saved = {path: path.read_bytes() for path in contest.folder.glob("oof/[ab]/*.*")}
    done = contest.cli("compare", "a", "--seeds", 1, "--repeats", 1, "--json", "--jobs", 1)
    found = json.loads(done.stdout)
    assert (found["verdict"], found["runs"]) == ("worse", 3) and "chatter" in done.stderr
    assert found["difference"] == pytest.approx(found["score_b"] - found["score_a"])
    assert 0 < abs(found["score_a"] - first_score) < found["standard_error"]
    assert saved == {path: path.read_bytes() for path in saved}
    assert len(list(contest.folder.glob("oof/.history/a/*"))) == 1

    copy = shutil.copytree(contest.folder, tmp_path / "copy")
    assert foldstack.compare("a", folder=copy)["verdict"] == "worse"
    with pytest.raises(InputError, match="a~1 was trained in another folder"):
        foldstack.compare("a", seeds=1, folder=copy)
    with pytest.raises(InputError, match="first is a submission"):
        foldstack.compare("first", "a", seeds=1, folder=contest.folder)


def test_what_cannot_be_compared(contest, write, run):
    write("02_a.py")
    write("03_b.py")
    run()
    with pytest.raises(InputError, match="a has no earlier result"):
        foldstack.compare("a", folder=contest.folder)
    with pytest.raises(InputError, match="Did you mean 'submission'"):
        foldstack.compare("a", "submision", folder=contest.folder)

    foldstack.stack(folder=contest.folder, name="a")
    with pytest.raises(InputError, match="oof/a or submissions/a"):
        foldstack.compare("a", "b", folder=contest.folder)
    assert foldstack.compare("oof/a", "submissions/a", folder=contest.folder)["verdict"] == "noise"

    printed = run(folds=3)
    assert printed.count("Not compared with its previous result, because it was made on other folds.") == 1
    assert "Not compared with the previous submission, because it was made on other folds." in printed
    with pytest.raises(InputError, match="b~1 cannot be compared, because it was made on other folds"):
        foldstack.compare("b", folder=contest.folder)


def test_a_script_alone_under_a_new_metric_and_with_a_damaged_history(contest, write, capsys):
    def train(**options):
        capsys.readouterr()
        mean = lambda x, y, x_new: x_new.iloc[:, -1] + y.mean()  # noqa: E731
        record = foldstack.train(mean, name="a", view=foldstack.View.RAW, folder=contest.folder, jobs=1, **options)
        return record["cv_score"], capsys.readouterr().out

    rmse, _ = train()
    (contest.folder / "competition.toml").write_text('metric = "mse"\n')
    assert f"previous {rmse**2:.5f}, difference +" in train(drop=["strong"])[1]
    assert foldstack.compare("a", seeds=1, folder=contest.folder, jobs=1)["score_a"] == pytest.approx(rmse**2)

    (contest.folder / "oof/a/oof.parquet").write_bytes(b"broken")
    assert "because its oof.parquet is damaged" in train(drop=["weak"])[1]
    shutil.rmtree(contest.folder / "oof/a")
    assert "previous" not in train(drop=["useless"])[1]


def test_a_variant_of_a_budget_is_compared_only_with_its_like(contest, write, run, capsys):
    write("02_a.py")
    run()
    write("features.py", WITHOUT_WEAK)
    run()
    competition = foldstack.load_competition(contest.folder)
    record = read_run_record(competition.folder, contest.folder / "oof/a")
    verdicts = RetrainVerdicts(competition, ensure_folds(competition))
    for variant in (Variant(row_share=0.5), Variant(parameters={"depth": 2}), Variant(limits={"fold0": [3]})):
        verdicts.after_training(replace(record, variant=variant), competition.y)
    assert capsys.readouterr().out == ""


def test_labels_by_a_metric_of_ones_own_and_external_predictions(contest, write, run, table):
    train, test = split(table.assign(y=(table["y"] > 2).astype(int)))
    contest.write(train, test)
    write("own.py", 'from foldstack import metric\n@metric(like="f1")\ndef hits(y, p):\n    return (y == p).sum()')
    (contest.folder / "competition.toml").write_text('metric = "own:hits"\n')
    for name, column in (("good", "strong"), ("poor", "useless")):
        oof, predicted = (1 / (1 + np.exp(2 - 2 * part[column].to_numpy())) for part in (train, test))
        foldstack.save_predictions(name, oof, predicted, folder=contest.folder)
    found = foldstack.compare("poor", "good", folder=contest.folder)
    assert found["verdict"] == "better" and 5 < found["standard_error"] < 30  # in hits
    (contest.folder / "competition.toml").write_text('metric = "own:hits"\ntrust = ["good"]\n')
    foldstack.stack(folder=contest.folder)
    assert foldstack.compare("poor", "submission", folder=contest.folder)["verdict"] == "better"
