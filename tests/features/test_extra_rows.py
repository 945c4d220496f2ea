"""Which extra rows each fold and inner fold may train on."""

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split

from foldstack import load_competition
from foldstack.features.dataset import ALL_ROWS, FoldSpec, build_dataset
from foldstack.folds.fold_file import ensure_folds


def with_extra(contest, train, test, extra, **settings):
    contest.write(train, test)
    extra.drop(columns="id").to_csv(contest.folder / "input/more.csv", index=False)
    lines = [f'{key} = "{value}"' for key, value in {"metric": "auc", "extra": "more.csv", **settings}.items()]
    (contest.folder / "competition.toml").write_text("\n".join(lines))
    competition = load_competition(contest.folder)
    frame = pd.concat([competition.train, competition.extra, competition.test], ignore_index=True)
    return build_dataset("key", competition, ensure_folds(competition), frame, False)


def assert_groups_stay_whole(data, groups):
    for fold in range(data.folds.count):
        train, valid = data.split(FoldSpec(fold))
        assert set(train) | set(np.flatnonzero(np.isin(groups, groups[valid]))) == set(range(len(groups)))
        assert not set(groups[train]) & set(groups[valid])
        assert pd.Series(data.inner_folds(train, 8)).groupby(groups[train]).nunique().max() == 1


@pytest.mark.parametrize("test_has_it", [True, False])
def test_rows_of_a_group_stay_with_it(contest, capsys, test_has_it):
    train, test = split(rows().assign(site=lambda t: "s" + (t.id // 5).astype(str)))
    extra = rows(300, seed=1).assign(site=lambda t: "s" + (t.id % 150).astype(str))
    data = with_extra(contest, train, test if test_has_it else test.drop(columns="site"), extra, group="site")
    assert_groups_stay_whole(data, pd.concat([train.site, extra.site]).to_numpy(str))
    assert "more.csv: 160 rows" in capsys.readouterr().out


def test_rows_of_a_day_stay_with_it(contest):
    train, test = split(rows().assign(when=pd.date_range("2020", periods=500, freq="4h")))
    extra = rows(300, seed=1).assign(when=pd.date_range("2020-01-01 00:30", periods=300, freq="7h"))
    data = with_extra(contest, train, test, extra, group="when")
    assert_groups_stay_whole(data, pd.concat([train.when, extra.when]).dt.day_of_year.to_numpy())


@pytest.mark.parametrize("test_has_it", [True, False])
def test_no_row_learns_from_a_later_extra_row(contest, test_has_it):
    train, test = split(rows().assign(week=lambda t: t.id // 4))
    extra = rows(300, seed=1).assign(week=lambda t: t.id // 2 - 20)
    data = with_extra(contest, train, test if test_has_it else test.drop(columns="week"), extra, time="week")
    weeks = pd.concat([train.week, extra.week]).to_numpy()
    for fold in (*range(data.folds.count), ALL_ROWS):
        used, valid = data.split(FoldSpec(fold))
        assert set(np.flatnonzero(weeks < 0)) <= set(used)
        assert fold == ALL_ROWS or weeks[used].max() < weeks[valid].min()
        by_inner_fold = pd.Series(weeks[used]).groupby(data.inner_folds(used, 12))
        assert (by_inner_fold.max().to_numpy()[:-1] < by_inner_fold.min().to_numpy()[1:]).all()


def test_a_copy_shares_the_inner_fold_of_its_original(contest):
    train, test = split(rows())
    assert_groups_stay_whole(with_extra(contest, train, test, train[::-1]), np.r_[0:400, 399:-1:-1])


@pytest.mark.parametrize(
    "as_saved",
    [
        lambda test: test,
        lambda test: test.sample(frac=1, random_state=0).round(3),
        lambda test: test.astype({"x1": "float32"}).drop(columns="x2"),
    ],
)
def test_pseudo_labelled_test_rows_are_left_out(contest, capsys, as_saved):
    train, test = split(rows())
    pseudo = as_saved(test)
    data = with_extra(contest, train, test, pd.concat([pseudo, as_saved(rows(50, seed=1))]))
    assert data.split(FoldSpec(ALL_ROWS))[0][400:].tolist() == list(range(500, 550))
    assert not np.isin(data.split(FoldSpec(0))[0], range(400, 500)).any()
    assert "100 rows are test's own" in capsys.readouterr().out


def test_other_rows_are_all_used_whatever_their_offset(contest, capsys):
    table = rows(800).assign(x1=lambda t: 1.7e9 + 10 * t.x1).drop(columns="x2")
    data = with_extra(contest, *split(table[:500]), table[500:])
    assert data.extra.leak_mask.any(axis=0).mean() < 0.05
