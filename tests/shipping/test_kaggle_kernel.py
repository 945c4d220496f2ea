"""The exported kernel, run as Kaggle runs it: one file, somewhere else, with the data mounted."""

import ast
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from helpers import Contest, rows, split
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier

import foldstack
from foldstack.commands.kaggle import kaggle as kaggle_command
from foldstack.kaggle.code_file import quoted
from foldstack.models import Linear
from foldstack.stacking import Family

EXPORT = ("kaggle", "export", "--competition", "toy-cup", "--owner", "ada", "--out", "kernel")


def export(contest, *options):
    done = contest.cli(*EXPORT, *options)
    assert done.returncode == 0, done.stdout + done.stderr
    return contest.folder / "kernel"


def refusal(contest, *options):
    done = contest.cli(*EXPORT, *options)
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stderr


def run_kernel(kernel, root):
    root.mkdir(exist_ok=True)
    shutil.copy(kernel / "kernel.py", root / "script.py")
    environment = os.environ | {"FOLDSTACK_KAGGLE_ROOT": str(root), "FOLDSTACK_MLFLOW": "0"}
    return subprocess.run([sys.executable, "script.py"], cwd=root, env=environment, capture_output=True, text=True)


def mount_with_another_test_set(trained, place):
    """Half of the test rows, under new ids and in another order, as a hidden rerun would bring."""
    shutil.copytree(trained.folder / "input", place)
    for name in ("test.csv", "sample_submission.csv"):
        table = pd.read_csv(place / name, dtype=str)[::-2]
        table.assign(id="9" + table.id).to_csv(place / name, index=False)
    expected = pd.read_csv(trained.folder / "submissions/submission.csv", dtype={"id": str})[::-2]
    return expected.assign(id="9" + expected.id).reset_index(drop=True)


@given(st.text("'\"\\\r\n\0\fN{é") | st.binary().map(lambda raw: raw.decode(errors="surrogateescape")))
@example("x = '''a''''")
def test_any_text_comes_out_of_the_kernel_as_it_went_in(text):
    assert ast.literal_eval(quoted(text).encode().decode()) == text


def test_the_kernel_carries_code_and_settings_only_with_the_competitors_first(contest):
    contest.write(*split(rows().assign(x2="a private cell")))
    (contest.folder / "competition.toml").write_text('metric = "auc"\n')
    (contest.folder / "src/own").mkdir(parents=True)
    for name, text in {"20_mine.py": "# 한국어\nx = 1\n", "own/tools.py": "", "kaggle.json": "a private key"}.items():
        (contest.folder / "src" / name).write_text(text)
    kernel = export(contest, "--device", "cuda")

    code = (kernel / "kernel.py").read_text()
    assert "a private cell" not in code and "a private key" not in code and "\n# 한국어\nx = 1\n" in code
    names = list(runpy.run_path(kernel / "kernel.py")["FILES"])
    own = ["features.py", "01_folds.py", "20_mine.py", "90_stack.py", "own/tools.py"]
    assert names[:6] == ["competition.toml", *(f"src/{name}" for name in own)]
    assert all(name.startswith("src/foldstack/") for name in names[6:])
    metadata = json.loads((kernel / "kernel-metadata.json").read_text())
    assert metadata["is_private"] is True and metadata["enable_internet"] is False and metadata["machine_shape"]


def test_the_library_leaves_the_competitor_room_for_much_code(contest):
    (contest.folder / "src").mkdir(parents=True)
    (contest.folder / "src/table.py").write_text(text := f"# {'x' * 300_000}\n")
    files = runpy.run_path(export(contest) / "kernel.py")["FILES"]
    assert files["src/table.py"] == text and "def code_file(" in files["src/foldstack/kaggle/code_file.py"]


def test_a_long_competition_name_gives_a_title_that_kaggle_takes(contest):
    metadata = json.loads((export(contest, "--competition", "A_long-" * 12) / "kernel-metadata.json").read_text())
    assert len(metadata["title"]) <= 50 and metadata["id"] == "ada/" + "-".join(metadata["title"].lower().split())


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("src/features.py", f"import os\nos.environ['KAGGLE_KEY'] = '{'0a' * 16}'\n", "features.py, line 2"),
        ("src/table.py", f"# {'x' * 1_000_000}\n", "src/table.py"),
        ("kernel/kernel.py", "my own kernel", "did not write"),
    ],
    ids=["credential", "too large", "someone's own"],
)
def test_what_must_not_be_exported_is_refused(contest, name, text, words):
    (contest.folder / name).parent.mkdir(parents=True)
    (contest.folder / name).write_text(text)
    assert words in refusal(contest)
    assert not (contest.folder / "kernel/kernel-metadata.json").exists()


def test_mistakes_stop_the_export_rather_than_the_kernel(contest):
    contest.write(*split(rows()))
    assert "'lgbm'" in refusal(contest, "--models", "lgmb")
    assert "not a Kaggle name" in refusal(contest, "--competition", "kaggle.com/c/titanic")
    assert "metric" in refusal(contest)


def test_export_and_push_use_the_competitions_folder_from_anywhere(contest, tmp_path):
    contest.write(*split(rows()))
    (contest.folder / "competition.toml").write_text('metric = "auc"\n')
    outside = Contest(tmp_path / "outside")
    assert str(contest.folder / "kernel") in outside.cli("kaggle", "push", "--dir", contest.folder).stderr
    done = outside.cli(*EXPORT[:-2], "--dir", contest.folder, "--models", "02_lgbm.py,xgb")
    assert done.returncode == 0, done.stderr
    assert (contest.folder / "kernel/kernel.py").exists() and not any(outside.folder.iterdir())


def test_the_export_names_the_predictions_that_stay_behind(contest):
    for name in ("teammate", "excluded"):
        (contest.folder / "oof" / name).mkdir(parents=True)
    (contest.folder / "competition.toml").write_text('exclude = ["excluded"]\n')
    assert "will lack teammate." in contest.cli(*EXPORT).stdout


def test_the_kernel_repeats_the_local_run_on_a_swapped_test_set(trained, tmp_path):
    kernel = export(trained, "--models", "lgbm", "linear", "--datasets", "bob/more")
    root = tmp_path / "kaggle"
    assert "Add toy-cup to the kernel's inputs" in run_kernel(kernel, root).stderr

    expected = mount_with_another_test_set(trained, root / "input/competitions/toy-cup")
    Contest(root / "more").write(*split(rows(50), 10))  # a dataset with a train.csv of its own
    (root / "more/input").rename(root / "input/more")
    done = run_kernel(kernel, root)
    assert done.returncode == 0, done.stdout + done.stderr
    submission = pd.read_csv(root / "working/submission.csv", dtype={"id": str})
    assert submission.id.equals(expected.id) and submission.y.corr(expected.y) > 0.9
    there, here = (
        json.loads((path / "submission.json").read_text())
        for path in (root / "working", trained.folder / "submissions")
    )
    assert there["cv_score"] == pytest.approx(here["cv_score"], abs=0.02)
    assert "<h1>toy-cup</h1>" in (root / "working/report.html").read_text()


def test_models_that_could_not_predict_there_are_not_exported(trained):
    for models in trained.folder.glob("oof/*/models"):
        shutil.rmtree(models)
    assert "lacks its models" in refusal(trained, "--inference")


def test_only_models_that_hold_pickles_get_a_warning_and_its_advice_works(trained, capsys):
    def export_output():
        capsys.readouterr()
        kaggle_command("export", trained.folder, competition="toy-cup", owner="ada", inference=True)
        return capsys.readouterr().out

    assert "pickle" not in export_output()
    foldstack.train(KNeighborsClassifier(50), name="near", folder=trained.folder, jobs=1)
    foldstack.train(
        Linear(), name="own", features=lambda rows: rows.assign(z=rows.x1**2), folder=trained.folder, jobs=1
    )
    foldstack.stack({"family": Family.WEIGHTED_MEAN, "keep": 1.0, "shrink": 1e6}, folder=trained.folder)
    output = export_output()
    assert "wrote them: near, own." in output or "wrote them: own, near." in output
    with (trained.folder / "competition.toml").open("a") as file:
        print(re.search(r"exclude = \[.*\]", output)[0], file=file)
    foldstack.stack({"family": Family.WEIGHTED_MEAN}, folder=trained.folder)
    assert "pickle" not in export_output()


def test_a_postprocess_function_that_is_in_no_script_is_not_exported(trained):
    foldstack.stack({"family": Family.WEIGHTED_MEAN}, postprocess=lambda table: table, folder=trained.folder)
    with pytest.raises(foldstack.InputError, match="src/90_stack.py"):
        kaggle_command("export", trained.folder, competition="toy-cup", owner="ada", inference=True)


def test_the_inference_kernel_gives_the_local_predictions_without_training(trained, tmp_path):
    kernel = export(trained, "--inference")
    root = tmp_path / "kaggle"
    expected = mount_with_another_test_set(trained, root / "input/toy-cup")
    models = root / "input/datasets/ada/toy-cup-models"
    models.mkdir(parents=True)
    assert "Push again" in run_kernel(kernel, root).stderr

    shutil.copytree(kernel / "models", models, dirs_exist_ok=True)
    done = run_kernel(kernel, root)
    assert done.returncode == 0, done.stdout + done.stderr
    pd.testing.assert_frame_equal(pd.read_csv(root / "working/submission.csv", dtype={"id": str}), expected, atol=1e-6)

    export(trained)  # a training kernel in the same folder must not upload the models
    assert not list(kernel.glob("models/*"))
