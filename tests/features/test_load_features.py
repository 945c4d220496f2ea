import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import Contest, rows, split

from foldstack import InputError, View, load_features
from foldstack.features.preprocessing import FeatureKind

NAME_PATTERNS = {
    "calendar": r"^day\.month$",
    "tokens": r"token",
    "counts": r"^count\(",
    "row_statistics": r"^row_",
    "tfidf": r"^text_score",
    "text_score": r"^text_score",
    "target_encoding": r"^target_mean",
    "interactions": r" & ",
    "formulas": r" [-*/] ",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 8, (2, 2500))
    table = rows(2500).assign(
        pain=np.array(list("abcdefgh"))[a],
        place=np.array(list("stuvwxyz"))[b],
        cabin=[f"{'AB'[n % 2]}/{n}" for n in rng.integers(0, 90, 2500)],
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 300, 2500), "D"),
        note=[f"w{i} w{j} w{k}" for i, j, k in rng.integers(0, 90, (2500, 3))],
        **{f"flag{n}": rng.integers(0, 2, 2500) for n in range(4)},
    )
    contest = Contest(tmp_path_factory.mktemp("features"))
    contest.write(*split(table.assign(y=np.sign(table.x1 - table.x2) + rng.normal(size=(8, 8))[a, b]), 500))
    (contest.folder / "competition.toml").write_text('metric = "rmse"')
    (contest.folder / "src").mkdir()
    return contest.folder


def with_skipped(folder, skipped):
    (folder / "src/features.py").write_text(f"skip_features = {skipped!r}")
    return load_features(view=View.ENCODED, folder=folder)


def test_it_returns_what_a_scripts_model_gets(folder):
    (folder / "src/features.py").write_text("")
    (folder / "src/20_spy.py").write_text(
        """
import foldstack
def model(x, y, x_new):
    x.to_parquet("x.parquet")  # the last fold's stays
    return x_new["twice"]
foldstack.train(model, features=lambda rows: rows.assign(twice=2 * rows.x1), drop=["x2"])
"""
    )
    subprocess.run([sys.executable, "src/20_spy.py", "--jobs", "1"], cwd=folder, check=True)
    features = load_features("spy", fold=9, folder=folder)
    pd.testing.assert_frame_equal(features.loc["train"].reset_index(drop=True), pd.read_parquet(folder / "x.parquet"))
    assert features.groupby("part").size().to_dict() == {"train": 1800, "valid": 200, "test": 500}
    assert "pain=a" in features and "x2" not in features
    assert list(map(int, features.loc["test"].index)) == list(range(2000, 2500))


def test_each_kind_of_feature_can_be_turned_off(folder):
    everything = with_skipped(folder, []).columns
    for kind in set(FeatureKind) - {FeatureKind.LAGS}:
        pattern = NAME_PATTERNS[kind]
        assert everything.str.contains(pattern).any(), kind
        assert not with_skipped(folder, [kind.value]).columns.str.contains(pattern).any(), kind
    plain = {"x1", "x2", "pain", "place", "cabin", "day.elapsed", "note.length", "flag0", "flag1", "flag2", "flag3"}
    assert set(with_skipped(folder, list(NAME_PATTERNS))) == plain


def test_a_forecasts_lags_can_be_turned_off(contest):
    contest.write(*split(rows(400).assign(day=range(400), y=lambda table: table.day + table.x1), 20))
    (contest.folder / "competition.toml").write_text('metric = "rmse"')
    (contest.folder / "src").mkdir()
    assert "(y level)" in with_skipped(contest.folder, [])
    assert "(y level)" not in with_skipped(contest.folder, ["lags"])


def test_mistakes_are_named(folder):
    with pytest.raises(InputError, match="Did you mean 'formulas'"):
        with_skipped(folder, "formula")
    with pytest.raises(InputError, match="from 0 to 9"):
        load_features(fold=10, folder=folder)
    with pytest.raises(InputError, match="named 'nothing'"):
        load_features("nothing", folder=folder)
