import numpy as np
import pandas as pd
import pytest
from helpers import rows, split
from hypothesis import given
from hypothesis import strategies as st

from foldstack import InputError, load_competition
from foldstack.features.base import Featurizer
from foldstack.features.custom import TEXT, with_own_features
from foldstack.features.dataset import FoldSpec, build_dataset
from foldstack.features.fold_features import encoded_features
from foldstack.features.neighbours import neighbour_features
from foldstack.features.parts import Piece
from foldstack.features.scaling import Scaler
from foldstack.features.target_encoding import Teacher, encode_levels
from foldstack.features.text import text_terms
from foldstack.features.views import Table, View
from foldstack.folds.fold_file import ensure_folds
from foldstack.metrics.classification import auc


def dataset(contest, table, metric="auc", **options):
    contest.write(*split(table, len(table) // 5))
    competition = load_competition(contest.folder, metric=metric, **options)
    frame = pd.concat([competition.train, competition.test], ignore_index=True)
    return build_dataset("key", competition, ensure_folds(competition), frame, True, None)


def fold_values(data):
    near = neighbour_features(data, FoldSpec(0), lambda key, make: make())
    return np.hstack([encoded_features(data, FoldSpec(0)).values, near.values])


def teacher_of(y, in_time_order=False):
    count = len(y)
    return Teacher(np.arange(count), y[:, None], np.ones(count), np.arange(count) * 5 // count, in_time_order, False)


def test_no_feature_changes_with_the_labels_of_the_validation_fold(contest):
    rng = np.random.default_rng(0)
    table = rows(2500).assign(
        shop=rng.integers(0, 60, 2500) * 7, note=[f"w{a} w{b} w{c}" for a, b, c in rng.integers(0, 40, (2500, 3))]
    )
    data = dataset(contest, table.assign(y=(np.sin(table.shop * 5) + table.x1 > 0).astype(int)))
    before = fold_values(data)
    valid = data.split(FoldSpec(0))[1]
    data.y[valid] = 1 - data.y[valid]
    assert np.array_equal(before, fold_values(data), equal_nan=True)
    data.y[data.split(FoldSpec(0))[0][:300]] = 1  # the control: training labels do matter
    assert not np.array_equal(before, fold_values(data), equal_nan=True)


def test_an_encoding_of_noise_does_not_know_a_rows_own_target():
    rng = np.random.default_rng(0)
    y, codes = rng.integers(0, 2, 4000).astype(float), rng.integers(0, 1000, 4000)
    leaky = (np.bincount(codes, y) / np.bincount(codes).clip(1))[codes]
    assert auc(y[:, None], leaky[:, None], None) > 0.7
    assert abs(auc(y[:, None], encode_levels(codes, teacher_of(y))[0][:, None], None) - 0.5) < 0.04


def test_with_time_an_encoding_knows_only_the_past():
    y = np.repeat([0.0, 0, 0, 0, 10], 100)
    encoded = encode_levels(np.zeros(500, int), teacher_of(y, in_time_order=True))[0]
    assert encoded[100:].max() < 0.5


def test_integer_codes_and_their_pairs_are_found_without_a_hint(contest):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 40, (2, 10_000))
    table = rows(10_000).assign(a=a * 31 + 7, b=b, y=rng.integers(0, 2, (40, 40))[a, b])
    data = dataset(contest, table)
    found = encoded_features(data, FoldSpec(0))
    valid = data.split(FoldSpec(0))[1]
    assert auc(data.y[valid], found.values[valid][:, [found.origins.index("a & b")]], None) > 0.95


def test_neighbours_in_a_rows_own_group_are_not_seen(contest):
    people = rows(300).assign(y=np.random.default_rng(3).integers(0, 2, 300), person=lambda t: "p" + t.id.astype(str))
    table = people.loc[people.index.repeat(4)].reset_index(drop=True).assign(id=range(1200))
    data = dataset(contest, table, group="person")
    train = data.split(FoldSpec(0))[0]
    nearer_to_ones = neighbour_features(data, FoldSpec(0), lambda key, make: make()).values[train, :1]
    assert auc(data.y[train], nearer_to_ones, None) < 0.62


def test_codes_do_not_follow_the_order_of_the_file():
    frame = pd.DataFrame({"ticket": pd.Series([f"t{n // 2:04}" for n in range(2000)], dtype=TEXT)})
    featurizer = Featurizer.fit(frame, 1500, "ticket", forecasting=False)
    columns = featurizer.transform(frame)
    assert not featurizer.numbers
    assert all(abs(np.corrcoef(codes, np.arange(2000))[0, 1]) < 0.15 for codes in columns.keys.T)


def test_a_date_part_that_test_never_shares_is_left_out():
    days = pd.Series(pd.date_range("2020-01-01", periods=24 * 360, freq="h"))
    ordered = pd.concat([days[days.dt.day < 15], days[days.dt.day >= 15]], ignore_index=True)
    featurizer = Featurizer.fit(ordered.to_frame("when"), int((days.dt.day < 15).sum()), "id", forecasting=False)
    assert {part.name for part in featurizer.numbers} == {
        f"when:{n}" for n in ("elapsed", "month", "day_of_week", "hour")
    }


def test_pieces_of_structured_strings():
    values = pd.Series(["B/45/P", "C85", None, "가나 12"], dtype=TEXT)
    assert Piece("c", 0).take(values).fillna("").tolist() == ["B", "C", "", "가나"]
    assert Piece("c", 2).take(values).fillna("").tolist() == ["P", "", "", ""]
    assert Piece("c", -1).take(values).fillna("").tolist() == ["P", "85", "", "12"]
    assert Piece("c", 1, as_number=True).take(values).fillna(0).tolist() == [45, 85, 0, 12]


@given(st.lists(st.text(max_size=30), min_size=1, max_size=8))
def test_a_texts_terms_do_not_depend_on_the_rows_beside_it(texts):
    frame = pd.DataFrame({"text": pd.Series(texts * 2, dtype=TEXT)})
    for terms in text_terms("text", frame.text):
        together = terms.transform(frame)
        assert (terms.transform(frame.iloc[-1:]) != together[-1]).nnz == 0
        assert np.isfinite(together.data).all()


@given(st.lists(st.floats(-(2.0**99), 2.0**99, width=32) | st.just(np.nan), min_size=2, max_size=40))
def test_scaled_numbers_are_bounded_whatever_comes_in(values):
    column = np.array(values, np.float32)[:, None]
    assert (np.abs(Scaler.fit(column[::2]).transform(column)) <= 5).all()


@pytest.mark.parametrize("view", [view for view in View if view is not View.NEIGHBOURS])
def test_every_view_names_each_of_its_columns(contest, view):
    table = rows(600).assign(
        kind=np.resize(["a", "b", ""], 600), words=[f"one {n % 50} two {n % 7}" for n in range(600)]
    )
    data = dataset(contest, table)
    shown = Table(data, view, [encoded_features(data, FoldSpec(0))] if view.is_encoded else [])
    assert shown.take(np.arange(7)).shape == (7, len(shown.origins))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda table: table.sort_values("a").reset_index(drop=True), "order of the rows"),
        (lambda table: table[table.a > 1], "returned 2 rows"),
    ],
)
def test_own_features_that_lose_track_of_the_rows_are_refused(function, message):
    with pytest.raises(InputError, match=message):
        with_own_features(pd.DataFrame({"a": [3.0, 1, 2]}), pd.Series(["7", "8", "9"], name="id"), [function], ())


def test_own_features_may_sort_and_use_the_id_but_the_id_is_no_feature():
    def add(table):
        return table.sort_values("a").assign(big=lambda t: t.id > 7, band=lambda t: pd.cut(t.a, [0, 1, 5]))

    made = with_own_features(pd.DataFrame({"a": [3.0, 1, 2]}), pd.Series(["7", "8", "9"], name="id"), [add], ())
    assert made.to_dict("list") == {"a": [3, 1, 2], "big": [0, 1, 1], "band": ["(1, 5]", "(0, 1]", "(1, 5]"]}


def tallies(count=3000):
    """Each class has its own shares of twelve kinds of event, and each row its own number of them."""
    rng = np.random.default_rng(0)
    y, shares = rng.integers(0, 2, count), rng.dirichlet(np.full(12, 0.7), 2)
    events = rng.poisson(shares[y] * rng.lognormal(1, 1.7, (count, 1)))
    return pd.DataFrame(events).add_prefix("kind").assign(id=range(count), y=y)


def test_tallies_are_near_when_their_shares_are(contest):
    table = tallies()
    kinds = table.columns[:12]
    table.loc[2998, kinds] = np.arange(12) * 4
    table.loc[2999, kinds] = np.arange(12) * 400
    values = neighbour_features(dataset(contest, table), FoldSpec(0), lambda key, make: make()).values
    assert np.abs(values[2998] - values[2999]).max() < 0.2


def test_tallies_are_not_taken_for_codes(contest):
    data = dataset(contest, tallies(12_000))
    assert len(encoded_features(data, FoldSpec(0)).selection.encoded) < 15
