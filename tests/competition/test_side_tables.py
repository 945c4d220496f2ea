"""Joining and aggregating the other tables in input/."""

import numpy as np
import pandas as pd
import pytest
from helpers import rows, split
from hypothesis import given
from hypothesis import strategies as st

from foldstack import InputError, load_competition
from foldstack.competition.aggregates import Aggregate, Windows
from foldstack.competition.loading import read_new_rows
from foldstack.io.text import TEXT

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=50)
MAIN = rows().assign(shop_id=lambda t: t.id % 10, date=lambda t: DAYS[t.id // 10])
SHOPS = pd.DataFrame({"shop_id": range(10), "size": np.arange(10) * 1.5, "kind": list("ab" * 5)})
EVENTS = pd.DataFrame(
    {"id": RNG.integers(0, 500, 1500), "kind": RNG.choice(list("abc"), 1500), "amount": RNG.normal(size=1500)}
)
VISITS = EVENTS.assign(id=range(1500), shop_id=RNG.integers(0, 10, 1500), date=RNG.choice(DAYS, 1500))


def load(contest, settings="", main=MAIN, **tables):
    contest.write(*split(main))
    for name, table in tables.items():
        table.to_csv(contest.folder / f"input/{name}.csv", index=False)
    (contest.folder / "competition.toml").write_text(f'metric = "auc"\n{settings}')
    return load_competition(contest.folder)


def all_rows(found):
    return pd.concat([found.train, found.test], ignore_index=True)


@pytest.mark.parametrize(
    ("key", "settings"), [("shop_id", ""), ("Shop ID", ""), ("id", ""), ("no", 'tables = { shops = "shop_id = no" }')]
)
def test_many_to_one(contest, key, settings):
    found = load(contest, settings, shops=SHOPS[::-1].rename(columns={"shop_id": key}))
    assert all_rows(found).shops_size.tolist() == (MAIN.shop_id * 1.5).tolist()
    assert "Joined shops.csv by 'shop_id' (2 columns)." in found.describe()


@pytest.mark.parametrize("name", ["mine.csv", "input/mine.csv"])
def test_the_fold_file_in_use_is_no_side_table(contest, name):
    folds = MAIN[:400][["id"]].assign(fold=lambda table: table.id % 3)
    described = load(contest, f'folds = "{name}"', mine=folds, other=folds).describe()
    assert "mine.csv" not in described and "Not joined: 'other.csv'" in described


def test_a_key_of_two_columns_in_another_spelling(contest):
    prices = MAIN[["shop_id", "date"]].assign(date=MAIN.date.dt.strftime("%d.%m.%Y"), price=MAIN.id * 2.0)
    assert all_rows(load(contest, prices=prices[::-1])).prices_price.tolist() == prices.price.tolist()


def test_a_table_for_train_and_one_for_test(contest):
    for_train, for_test = split(MAIN[["id"]].assign(score=MAIN.id / 2))
    found = load(contest, train_identity=for_train, test_identity=for_test)
    assert all_rows(found).identity_score.tolist() == (MAIN.id / 2).tolist()


def test_one_to_many_is_what_pandas_gives(contest):
    joined = all_rows(load(contest, events=EVENTS))
    by_id = EVENTS.groupby("id").amount
    expected = {
        "count": by_id.size().reindex(MAIN.id, fill_value=0),
        "amount_mean": by_id.mean(),
        "amount_max": by_id.max(),
        "amount_std": by_id.std(ddof=0),
        "kind_nunique": EVENTS.groupby("id").kind.nunique().reindex(MAIN.id, fill_value=0),
        "amount_sum_kind_b": EVENTS[EVENTS.kind == "b"].groupby("id").amount.sum().reindex(MAIN.id, fill_value=0),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(joined[f"events_{name}"], values.reindex(MAIN.id), atol=1e-9, err_msg=name)


@pytest.mark.parametrize("date", ["date", "visited"])
def test_only_earlier_rows_count(contest, date):
    visits = VISITS.rename(columns={"date": date})
    expected = [((VISITS.shop_id == row.shop_id) & (VISITS.date < row.date)).sum() for row in MAIN.itertuples()]
    assert all_rows(load(contest, visits=visits)).visits_count.tolist() == expected
    everything = load(contest, 'tables = { visits = { key = "shop_id", time = false } }', visits=visits)
    assert everything.train.visits_count[0] == (VISITS.shop_id == 0).sum()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9), st.floats(-1e9, 1e9)), max_size=20))
def test_later_rows_change_no_aggregate(later):
    earlier = [(key, time, key + time / 3) for key in range(3) for time in (1, 2, 4)]
    later = [(0, 5, 99.0), *((key, time + 5, amount) for key, time, amount in later)]
    aggregates = [Aggregate(statistic, "amount") for statistic in ("sum", "mean", "std", "min", "max", "last")]
    aggregates += [Aggregate("count"), Aggregate("nunique", "kind"), Aggregate("sum", "amount", "kind", "a")]

    def compute(records, cutoff):
        side = pd.DataFrame(records, columns=["key", "time", "amount"], dtype=float)
        side["kind"] = pd.Series(np.where(side.amount < 2, "a", "b"), dtype=TEXT)
        windows = Windows(pd.DataFrame({"key": [0.0, 1, 2]}), side, ["key"], "time", pd.Series([cutoff] * 3))
        return [windows.compute(aggregate).tolist() for aggregate in aggregates]

    assert compute(later + earlier, 5.0) == compute(earlier, 5.0)
    assert compute(later + earlier, 6.0) != compute(earlier, 6.0)  # the leaky control


@pytest.mark.parametrize(
    ("name", "table", "reason"),
    [
        ("dictionary", pd.DataFrame({"column": ["x1", "x2"], "meaning": ["a", "b"]}), "no column of train"),
        ("original", MAIN.assign(z=1), "holds the target"),
        ("answers_2", MAIN[["id"]].assign(outcome=MAIN.y, z=MAIN.x1), "is the target"),
        ("unlabelled", MAIN.drop(columns="y"), "columns of train"),
        ("oof_mine", MAIN[["id"]].assign(p=MAIN.x1), "predictions"),
        ("mine", MAIN[["id"]].assign(fold=MAIN.id % 5), "folds"),
        ("audits", MAIN[["id"]].assign(result=MAIN.x1)[:400], "too few rows"),
        ("audits", MAIN[["id"]].assign(result=MAIN.x1[:400]), "known for test"),
        ("broken", pd.DataFrame({"shop_id": [1, 2], "day": ["01/02/2024", "03/04/2024"]}), "could be"),
    ],
)
def test_what_is_not_joined_changes_nothing(contest, name, table, reason):
    key = load(contest).key
    found = load(contest, **{name: table})
    assert found.key == key
    assert f"Not joined: '{name}.csv'" in found.describe() and reason in found.describe()


@pytest.mark.parametrize(
    "code",
    [
        'read_input("shops")',
        'pd.read_csv("input/shops.csv")',
        'pd.read_csv(f"input/sh{ending}.csv")',
        'pd.read_csv("input/sh{}.csv".format(ending))',
        '[read_input(name) for name in ["shops"]]',
    ],
)
def test_a_table_that_features_py_reads_is_not_joined_twice(contest, code):
    assert "shops_size" in load(contest, shops=SHOPS, events=EVENTS).train
    (contest.folder / "src").mkdir()
    (contest.folder / "src/features.py").write_text(f"def add_features(rows):\n    rows['events'] = {code}\n")
    columns = load_competition(contest.folder).train.columns
    assert "shops_size" not in columns
    assert "events_count" in columns or "for name" in code


@pytest.mark.parametrize(
    ("setting", "joined"), [("false", []), ("[]", []), ('["shops"]', ["shops"]), ("{ shops = false }", ["events"])]
)
def test_the_tables_setting(contest, setting, joined):
    assert [join.prefix for join in load(contest, f"tables = {setting}", shops=SHOPS, events=EVENTS).joins] == joined


@pytest.mark.parametrize("setting", ['["original"]', '{ shops = "town" }', "{ shops = 3 }"])
def test_a_named_table_that_cannot_be_joined_is_refused(contest, setting):
    with pytest.raises(InputError, match="competition.toml"):
        load(contest, f"tables = {setting}", shops=SHOPS, original=MAIN)


def test_new_and_extra_rows_get_the_same_columns(contest):
    found = load(contest, 'extra = "more"', shops=SHOPS, events=EVENTS, visits=VISITS, more=MAIN[300:320])
    MAIN[:399:-7].drop(columns="y").to_csv(contest.folder / "new.csv", index=False)
    _, new = read_new_rows(found, contest.folder / "new.csv", found.schema)
    pd.testing.assert_frame_equal(new, found.test[::-7].reset_index(drop=True))
    assert found.extra.dtypes.equals(found.train.dtypes) and found.extra.events_count.isna().all()
    assert found.extra.visits_count.tolist() == found.train.visits_count[300:320].tolist()


def test_the_original_data_is_not_joined_by_its_own_row_numbers(contest):
    assert not load(contest, main=rows(), original=rows(seed=1).rename(columns={"y": "class"})).joins


def test_train_may_have_no_feature_of_its_own(contest):
    assert "events_count" in load(contest, main=MAIN[["id", "y"]], events=EVENTS).train


@pytest.mark.parametrize("header", ["id", "code"])
def test_several_rows_for_each_id(contest, header):
    table = MAIN[["id", "x1", "y"]].merge(EVENTS).assign(id=lambda t: "C" + t.id.astype(str))
    train, test = table[:1000], table[1000:][lambda t: t.id != table.id[999]]
    contest.write(train, test, pd.DataFrame({header: test.id.unique()[::-1], "y": 0.5}))
    found = load_competition(contest.folder)
    by_id = train.groupby("id", sort=False)
    assert list(found.train_ids) == list(train.id.unique()) and found.y[:, 0].tolist() == by_id.y.first().tolist()
    np.testing.assert_allclose(found.train[["x1", "rows_amount_mean"]], by_id[["x1", "amount"]].mean())
    ids, new = read_new_rows(found, contest.folder / "input/test.csv", found.schema)
    assert list(ids) == list(found.test_ids) and new.equals(found.test)
