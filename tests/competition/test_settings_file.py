"""competition.toml, and the demo that stands in when there is no input."""

import re
import tomllib

import pytest
from helpers import rows, split

from foldstack import InputError, load_competition
from foldstack.competition.demo import demo_folder
from foldstack.competition.settings import KEYS, Settings, read_settings, update_settings
from foldstack.core.folder import TEMPLATE, Folder


def test_the_shipped_file_shows_every_key_with_a_valid_value(tmp_path):
    text = re.sub(r"(?m)^(\w+ = .*)$", "", (TEMPLATE / "competition.toml").read_text())  # whatever was set since
    shown = re.sub(r"(?m)^# (\w+ = )", r"\1", text)
    assert set(tomllib.loads(shown)) == set(KEYS)
    (tmp_path / "competition.toml").write_text(shown)
    assert read_settings(Folder(tmp_path)).seed == Settings().seed


def test_updating_keeps_comments_and_says_what_changed(tmp_path, capsys):
    folder = Folder(tmp_path)
    folder.settings.write_text('# mine\nmetric = "auc"  # from the page\ngroup = "shop"\n')
    update_settings(folder, {"metric": "f1", "folds": "7", "seed": None, "group": "", "target": ["a"]})
    assert read_settings(folder) == Settings(metric="f1", folds=7, target=("a",))
    assert '# mine\nmetric = "f1"  # from the page\n' in folder.settings.read_text()
    assert 'metric = "f1"' in capsys.readouterr().out
    update_settings(folder, {"metric": "f1"})
    assert not capsys.readouterr().out
    update_settings(folder, {"target": [""]})
    assert "target" not in folder.settings.read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [('metrik = "auc"', "'metric'"), ("folds = 1", "from 2"), ("seed = true", "whole"), ("metric = auc", "line 1")],
)
def test_a_wrong_setting_is_refused(tmp_path, text, words):
    (tmp_path / "competition.toml").write_text(text)
    with pytest.raises(InputError, match=f"competition.toml.*{words}"):
        read_settings(Folder(tmp_path))


@pytest.mark.parametrize(
    "option",
    [{"metric": "acu"}, {"folds": 0}, {"folds": "no.csv"}, {"time": "town"}, {"group": "town"}]
    + [{key: "nothing"} for key in ("id", "target", "weight", "group", "time", "extra")],
)
def test_a_rejected_option_is_not_saved(contest, option):
    contest.write(*split(rows().assign(town="Rome")))
    load_competition(contest.folder, metric="auc")
    with pytest.raises(InputError):
        load_competition(contest.folder, **option)
    assert read_settings(Folder(contest.folder)) == Settings(metric="auc")


def test_the_demo_keeps_to_its_own_folder_and_runs_the_roots_scripts(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/20_mine.py").touch()
    demo = demo_folder(Folder(tmp_path))
    found = load_competition(demo)
    assert {kind.name for kind in found.schema.types.values()} == {"NUMBER", "STRING", "DATE"}
    assert 0.2 < found.y.mean() < 0.8 and (demo.src / "20_mine.py").exists()
    assert {path.name for path in tmp_path.iterdir()} == {"src", ".demo"}
    assert load_competition(demo_folder(Folder(tmp_path))).inputs == found.inputs
