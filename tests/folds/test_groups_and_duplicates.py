"""Validation rows are as new to the training rows as test's are."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import split
from sklearn.neighbors import KNeighborsClassifier

from foldstack import Split, SplitKind, load_competition
from foldstack.core.folder import Folder
from foldstack.features.dataset import build_dataset
from foldstack.folds.fold_file import ensure_folds
from foldstack.folds.splitters import stratified_grouped_split, target_strata
from foldstack.folds.strategy import compute_folds


def noise(count, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, columns))).add_prefix("x")
    return table.assign(y=rng.integers(0, 2, count), origin=np.arange(count))


def competition_of(contest, train, test):
    train, test = (part.drop(columns="origin", errors="ignore") for part in (train, test))
    contest.write(train.assign(id=np.arange(len(train))), test.assign(id=10**6 + np.arange(len(test))))
    return load_competition(contest.folder, metric="auc")


def folds_of(contest, train, test):
    return compute_folds(competition_of(contest, train, test), Split(), 5)


def copies(table, times=3):
    return pd.concat([table] * times).sample(frac=1, random_state=0).reset_index(drop=True)


def jittered(table, spread):
    numbers = table.filter(like="x")
    return table.assign(**(numbers + np.random.default_rng(1).normal(0, spread, numbers.shape)))


def share_seen_in_training(values, folds):
    values = np.asarray(values)
    return np.concatenate([np.isin(values[v], values[t]) for t, v in map(folds.split, range(folds.count))]).mean()


def with_sentences(table):
    words = np.random.default_rng(2).integers(0, 3000, (len(table), 40))
    return table[["y", "origin"]].assign(text=[" ".join(f"w{word}" for word in row) for row in words])


COPIED = {
    "exact": lambda train: copies(train),
    "jittered": lambda train: jittered(copies(train), 0.01),
    "rounded in one copy": lambda train: pd.concat([train, train.round(2)]),
    "a few rows many times": lambda train: pd.concat([train, copies(train[:15], 12)]),
    "an oversampled class": lambda train: pd.concat([train, copies(train[train.y == 1][:50], 5)]),
}


@pytest.mark.parametrize("columns", [3, 40])
@pytest.mark.parametrize("form", COPIED)
def test_copies_stay_in_one_fold_and_in_one_inner_fold(contest, form, columns):
    train, test = split(noise(800, columns), 300)
    train = COPIED[form](train)
    folds = folds_of(contest, train, test)
    assert (folds.kind, folds.column) == ("grouped", None) and "duplicate" in folds.describe()
    assert share_seen_in_training(train.origin, folds) < 0.01
    rows = folds.split(0)[0]
    inner = pd.Series(folds.inner_split(rows, 5, 0)).groupby(train.origin.to_numpy()[rows]).nunique()
    assert (inner > 1).mean() < 0.01


def test_test_rows_that_are_close_by_chance_count_as_no_copies(contest):
    train, test = split(noise(800, 2), 300)
    train = jittered(copies(train), 0.01)
    assert share_seen_in_training(train.origin, folds_of(contest, train, test)) < 0.03


def test_copies_do_not_make_noise_look_predictable(contest):
    train, test = split(noise(800), 300)
    train = jittered(copies(train), 0.001)
    competition = competition_of(contest, train, test)

    def accuracy(kind):
        x, y = train.filter(like="x").to_numpy(), train.y.to_numpy()
        splits = map(compute_folds(competition, Split(kind), 5).split, range(5))
        return np.mean([KNeighborsClassifier(1).fit(x[t], y[t]).score(x[v], y[v]) for t, v in splits])

    assert accuracy(SplitKind.AUTO) < 0.6 and accuracy(SplitKind.STRATIFIED) > 0.9


def test_counts_do_not_give_away_the_class_that_was_oversampled(contest):
    train, test = split(noise(800).assign(shop=lambda t: "s" + (t.origin % 400).astype(str)), 300)
    train = pd.concat([train, copies(train[train.y == 1], 4)])
    competition = competition_of(contest, train, test)
    frame = pd.concat([competition.train, competition.test], ignore_index=True)

    def strongest_count(kind):
        data = build_dataset("key", competition, compute_folds(competition, Split(kind), 5), frame, False)
        return max(np.corrcoef(counts[: len(train)], train.y)[0, 1] for counts in data.base.summaries.T if counts.std())

    assert strongest_count(SplitKind.AUTO) < 0.2 and strongest_count(SplitKind.STRATIFIED) > 0.9


def test_copies_are_found_behind_other_ids_and_a_column_that_marks_the_file(contest):
    train, test = split(noise(800).assign(shop=lambda t: t.origin % 7), 300)
    train = copies(train)
    train = train.assign(ticket=[f"T{n}" for n in range(1500)], line=np.arange(1500), part="train")
    test = test.assign(ticket=[f"U{n}" for n in range(300)], line=1500 + np.arange(300), part="test")
    assert share_seen_in_training(train.origin, folds_of(contest, train, test)) == 0


def test_texts_that_differ_in_a_word_stay_together(contest):
    train, test = split(with_sentences(noise(800)), 300)
    train = copies(train, 2)
    train["text"] += [f" link{n}" for n in range(len(train))]
    assert share_seen_in_training(train.origin, folds_of(contest, train, test)) < 0.02


ORDINARY = {
    "few different rows": lambda: split(noise(2000).round(), 500),
    "copies that test shares": lambda: split(copies(noise(600)), 500),
    "near copies that test shares": lambda: split(jittered(copies(noise(600)), 0.01), 500),
    "one column": lambda: split(noise(2000, 1), 500),
    "text": lambda: split(with_sentences(noise(1000)), 300),
    "a test set that has drifted": lambda: (noise(1500, 2), noise(500, 2, 1).eval("x0 = x0 + 4")),
    "a tiny test set": lambda: split(noise(1000).round(), 3),
}


@pytest.mark.parametrize("form", ORDINARY)
def test_ordinary_data_is_not_grouped(contest, form):
    assert folds_of(contest, *ORDINARY[form]()).kind == "stratified"


def test_copies_are_divided_as_often_as_test_has_copies_in_train(contest):
    train, test = split(noise(1200), 200)
    test = pd.concat([test, train[:200]])
    train = copies(train, 4)
    assert share_seen_in_training(train.origin, folds_of(contest, train, test)) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("new_share", "seen_share"), [(0.05, 1), (0.3, 0.7), (0.5, 0.5), (0.8, 0.2), (0.97, 0)])
def test_the_folds_mirror_the_share_of_new_groups(contest, new_share, seen_share):
    train, test = split(noise(2400).assign(shop=lambda t: t.origin % 100), 400)
    test["shop"] += np.where(np.arange(400) < 400 * new_share, 100, 0)
    folds = folds_of(contest, *(part.assign(shop="s" + part.shop.astype(str)) for part in (train, test)))
    assert share_seen_in_training(train.shop, folds) == pytest.approx(seen_share, abs=0.03)
    assert seen_share == 1 or f"{new_share:.0%} of test's rows have new values" in folds.reason


@pytest.mark.parametrize("with_shops", [False, True])
def test_the_groups_are_found_again_when_the_fold_file_is_read(contest, with_shops):
    train, test = split(noise(900).assign(shop=lambda t: t.origin % 50), 300)
    test["shop"] += np.resize([0, 50 * with_shops], 300)
    train = copies(train)
    made = ensure_folds(competition_of(contest, train, test))
    shutil.rmtree(Folder(contest.folder).cache)
    assert ensure_folds(load_competition(contest.folder)).key == made.key
    assert made.column == ("shop" if with_shops else None) and share_seen_in_training(train.origin, made) == 0


@pytest.mark.parametrize("group_count", [100, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_grouped_folds_spread_a_class_that_is_rare_inside_its_groups(group_count, seed):
    groups = np.arange(10 * group_count) // 10
    with_cases = np.random.default_rng(seed).choice(group_count, 6, replace=False)
    y = np.isin(groups, with_cases) & (np.arange(len(groups)) % 10 < 3)
    labels = stratified_grouped_split(groups, y.astype(int), 5, seed)
    assert np.bincount(labels, y).min() > 0 and np.ptp(np.bincount(labels)) <= 40
    assert pd.Series(labels).groupby(groups).nunique().max() == 1


@pytest.mark.parametrize("is_classification", [False, True])
def test_a_row_may_lack_one_of_its_targets(is_classification):
    y = np.resize([[0, 1], [1, np.nan], [np.nan, 0], [1, 1.0]], (40, 2))
    strata = target_strata(y, is_classification)
    assert (strata[:4] == strata[4:8]).all() and len(set(strata)) >= 3
