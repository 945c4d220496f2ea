"""Folds mirror the test set, and the fold file is replaced only when it should be."""

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split
from hypothesis import given
from hypothesis import strategies as st

from foldstack import InputError, Split, SplitKind, load_competition, make_folds
from foldstack.competition.keys import known_keys
from foldstack.core.folder import Folder
from foldstack.folds.fold_file import ensure_folds, first_stage
from foldstack.folds.splitters import grouped_split, stratified_split, time_split

ROW = np.arange(500)
DAYS = pd.date_range("2024-01-01", periods=50).repeat(10)
SHUFFLED = np.random.default_rng(0).permutation(50).repeat(10)


def folds_of(contest, table, **options):
    contest.write(*split(table))
    return first_stage(load_competition(contest.folder, **{"metric": "auc"} | options))


@pytest.mark.parametrize(
    ("columns", "kind", "column"),
    [
        ({"patient": [f"p{n}" for n in SHUFFLED]}, "grouped", "patient"),
        ({"patient": SHUFFLED}, "grouped", "patient"),
        ({"patient": ROW // 10}, "grouped", "patient"),
        ({"income": SHUFFLED * 913, "patient_id": SHUFFLED}, "grouped", "patient_id"),
        ({"ward": [f"w{n}" for n in ROW // 10], "site": [f"s{n}" for n in ROW // 50]}, "grouped", "site"),
        ({"seen": DAYS[SHUFFLED * 10]}, "grouped", "seen"),
        ({"sold": DAYS}, "time", "sold"),
        ({"weeknum": ROW // 10}, "time", "weeknum"),
        ({"day": (ROW + 5) // 10}, "time", "day"),
        ({"when": [f"{2000 + n // 4}Q{n % 4 + 1}" for n in ROW // 10]}, "time", "when"),
        ({"counter": ROW}, "stratified", None),
        ({"name": [f"person {n}" for n in ROW]}, "stratified", None),
        ({"height": SHUFFLED + 0.37}, "stratified", None),
        ({"shop": ROW % 50}, "stratified", None),
        ({"sold": DAYS[np.random.default_rng(0).permutation(500)]}, "stratified", None),
        ({"part": np.where(ROW < 400, "train", "test")}, "stratified", None),
    ],
)
def test_the_split_mirrors_the_test_set(contest, columns, kind, column):
    folds = folds_of(contest, rows().assign(**columns))
    assert (folds.kind, folds.column, folds.count) == (kind, column, 10 if kind == "stratified" else 5)


def test_time_folds_and_their_inner_splits_never_see_the_future(contest):
    folds = folds_of(contest, rows().assign(date=DAYS))
    assert 0.3 < (~folds.scored).mean() < 0.5 and folds.other_folds(2) == [0, 1]
    for fold in range(folds.count):
        train, valid = folds.split(fold)
        assert DAYS[train].max() < DAYS[valid].min() and len(train) == valid[0]
        parts = folds.inner_split(train, 4, 0)
        assert set(parts) == {0, 1, 2, 3} and (np.diff(parts) >= 0).all()


def test_fewer_groups_than_folds_lower_the_count(contest):
    folds = folds_of(contest, rows().assign(code=np.repeat(list("ABCDE"), 100)))
    assert folds.count == 4 and folds.other_folds(1) == [0, 2, 3]
    train, _ = folds.split(0)
    assert pd.Series(folds.inner_split(train, 5, 0)).groupby(train // 100).nunique().tolist() == [1, 1, 1]


def test_a_named_group_may_be_one_that_only_train_has(contest):
    train, test = split(rows().assign(family=ROW % 40))
    contest.write(train, test.drop(columns="family"))
    folds = first_stage(load_competition(contest.folder, metric="auc", group="family"))
    assert train.assign(fold=folds.labels).groupby("family").fold.nunique().max() == 1
    contest.write(train.assign(family=ROW[:400] // 10), test.drop(columns="family"))
    assert first_stage(load_competition(contest.folder)).key != folds.key


def test_quantities_and_label_combinations_are_stratified(contest):
    table = rows().assign(y=lambda t: np.exp(3 * t.x1))
    labels = folds_of(contest, table, metric="rmse", folds=5).labels
    assert np.bincount(labels[np.argsort(table.y[:400])[-20:]]).tolist() == [4] * 5

    train, test = split(rows().assign(rare=(ROW % 80 == 0).astype(int)))
    contest.write(train, test.drop(columns="rare"), test[["id", "y", "rare"]])
    labels = first_stage(load_competition(contest.folder, metric="auc")).labels
    assert sorted(labels[train.rare == 1]) == [0, 1, 2, 3, 4]


def test_the_first_stage_script_chooses_the_kind(contest):
    (contest.folder / "src").mkdir(parents=True)
    (contest.folder / "src/01_folds.py").write_text(
        "from foldstack import Split, SplitKind, make_folds\n\nmake_folds(Split(SplitKind.STRATIFIED))\n"
    )
    contest.write(*split(rows().assign(date=DAYS)))
    assert ensure_folds(load_competition(contest.folder, metric="auc")).kind == "stratified"
    assert make_folds(Split(SplitKind.TIME), contest.folder).kind == "time"
    contest.write(*split(rows()))
    with pytest.raises(InputError, match="--group"):
        make_folds(Split(SplitKind.GROUPED), contest.folder)


def test_only_the_first_stage_replaces_the_folds_and_it_keeps_the_old(contest):
    folder = Folder(contest.folder)
    first = folds_of(contest, rows())
    written, content = folder.folds.stat().st_mtime_ns, folder.folds.read_bytes()
    assert first_stage(load_competition(folder)).key == first.key
    known = known_keys(folder)
    assert (known.data, known.folds) == (load_competition(folder).key, first.key)

    changed = load_competition(folder, folds=3)
    assert known_keys(folder) is None
    assert ensure_folds(changed).key == first.key and folder.folds.stat().st_mtime_ns == written
    assert first_stage(changed).count == 3
    assert [path.read_bytes() for path in folder.history.glob("folds-*.csv")] == [content]

    contest.write(*split(rows(600)))
    with pytest.raises(InputError, match="01_folds.py"):
        ensure_folds(load_competition(folder))
    assert len(first_stage(load_competition(folder)).labels) == 500


@pytest.mark.parametrize("columns", [{}, {"date": DAYS}, {"patient": SHUFFLED}])
def test_folds_read_back_as_they_were_made(contest, columns):
    made = folds_of(contest, rows().assign(**columns))
    (Folder(contest.folder).cache / "folds.bin").unlink()
    read = ensure_folds(load_competition(contest.folder))
    assert (read.key, read.describe()) == (made.key, made.describe())


def test_a_hand_written_file_is_never_replaced(contest):
    folds_of(contest, rows())
    path = Folder(contest.folder).folds
    pd.DataFrame({"id": ROW[:400], "fold": ROW[:400] % 2})[::-1].to_csv(path, index=False)
    content = path.read_bytes()
    assert (folds_of(contest, rows(), seed=1).labels == ROW[:400] % 2).all()
    with pytest.raises(InputError, match="'400'"):
        folds_of(contest, rows(600))
    assert path.read_bytes() == content


def test_the_competitors_own_file_is_joined_by_id_and_followed(contest):
    contest.write(*split(rows().assign(date=DAYS)))
    path = contest.folder / "input/mine.csv"
    for numbers, kind in ((ROW % 3 + 1, "stratified"), (ROW // 100 - 1, "time")):
        pd.DataFrame({"kfold": numbers, "ID": ROW})[::-1].to_csv(path, index=False)
        folds = first_stage(load_competition(contest.folder, metric="auc", folds="mine.csv"))
        assert (folds.labels == (numbers - (kind != "time"))[:400]).all() and folds.kind == kind
        assert ("beware" in folds.reason) == (kind != "time")
    pd.DataFrame({"id": ROW, "fold": ROW / 2}).to_csv(path, index=False)
    with pytest.raises(InputError, match="data row 2"):
        first_stage(load_competition(contest.folder))


CODES = st.lists(st.integers(0, 12), min_size=1, max_size=120).map(np.array)
COUNTS = st.integers(2, 7)


@given(CODES, COUNTS)
def test_every_stratum_is_spread_evenly(strata, count):
    parts = stratified_split(strata, count, 0)
    for part_of_rows in (parts, *(parts[strata == stratum] for stratum in set(strata))):
        assert np.ptp(np.bincount(part_of_rows, minlength=count)) <= 1


@given(CODES, COUNTS)
def test_groups_stay_whole_and_no_part_is_empty(groups, count):
    parts = grouped_split(groups, groups % 3, count, 0)
    assert set(parts) == set(range(min(count, len(set(groups)))))
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))


@given(CODES, COUNTS, st.floats(0.1, 0.6))
def test_time_blocks_count_upward_and_none_is_empty(times, count, share):
    parts = time_split(times, count, share)
    assert set(parts) == set(range(min(count, len(set(times)))))
    assert len(set(zip(times, parts, strict=True))) == len(set(times))
    assert (np.diff(parts[np.argsort(times)]) >= 0).all()


def test_many_groups_give_folds_of_like_size_and_balance():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 5000, 30_000)
    rare = (groups % 50 == 0).astype(int)
    parts = grouped_split(groups, rare, 5, 0)
    assert np.ptp(np.bincount(parts)) < 100 and np.ptp(np.bincount(parts, rare)) < 40


def test_hourly_rows_are_grouped_by_day_when_test_holds_other_days(contest):
    table = rows(24 * 90).assign(when=pd.date_range("2024-01-01", periods=24 * 90, freq="h"))
    train = table[table.when.dt.day < 20]
    contest.write(train, table[table.when.dt.day >= 20])
    folds = first_stage(load_competition(contest.folder, metric="auc"))
    assert folds.kind == SplitKind.GROUPED
    assert train.assign(fold=folds.labels).groupby(train.when.dt.date).fold.nunique().max() == 1


def test_the_splits_for_a_seed_are_those_that_saved_models_were_trained_with():
    row = np.arange(12)
    assert stratified_split(row % 2, 3, 7).tolist() == [0, 0, 2, 1, 0, 0, 1, 2, 1, 1, 2, 2]
    assert grouped_split(row**2 % 7, row % 3, 3, 7).tolist() == [1, 1, 2, 0, 0, 2, 1, 1, 1, 2, 0, 0]
    assert time_split(row // 2, 3, 0.4).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("count", "columns", "expected"),
    [(250, {}, 5), (500, {}, 10), (3200, {}, 5), (500, {"sold": DAYS}, 5), (500, {"patient": SHUFFLED}, 5)],
)
def test_small_shuffled_data_gets_ten_folds(contest, count, columns, expected):
    folds = folds_of(contest, rows(count).assign(**columns))
    assert folds.count == expected or (folds.kind == "time" and folds.count < expected)


def test_a_folder_keeps_the_folds_that_it_started_with_until_a_count_is_set(contest):
    def count_with(settings):
        (contest.folder / "competition.toml").write_text(f'metric = "auc"\n{settings}')
        return first_stage(load_competition(contest.folder)).count

    folds_of(contest, rows(), folds=5)
    assert [count_with(each) for each in ("", "seed = 1", "seed = 1\nfolds = 5", "", "folds = 10")] == [5, 10, 5, 5, 10]
