import numpy as np
import pandas as pd
import pytest
from feature_helpers import FOLD, dataset, features
from helpers import rows
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import OneHotEncoder

from foldstack import InputError, View
from foldstack.core import serialization
from foldstack.features.custom import TEXT, with_own_features
from foldstack.features.extractors import Token
from foldstack.features.fold_table import fold_table
from foldstack.features.preprocessing import Preprocessor
from foldstack.features.scaling import Scaler
from foldstack.features.text import fit_tfidf


def test_codes_do_not_follow_the_order_of_the_file():
    frame = pd.DataFrame({"ticket": pd.Series([f"t{n // 2:04}" for n in range(2000)], dtype=TEXT)})
    base = Preprocessor().fit_transform(frame, 1500, "ticket", forecasting=False)
    assert not base.numbers.size
    assert all(abs(np.corrcoef(codes, np.arange(2000))[0, 1]) < 0.15 for codes in base.codes.T)


def test_a_date_part_that_test_never_shares_is_left_out():
    days = pd.Series(pd.date_range("2020-01-01", periods=24 * 360, freq="h"))
    ordered = pd.concat([days[days.dt.day < 15], days[days.dt.day >= 15]], ignore_index=True)
    preprocessor = Preprocessor()
    preprocessor.fit_transform(ordered.to_frame("when"), int((days.dt.day < 15).sum()), "id", forecasting=False)
    names = {extractor.name for extractor in preprocessor.numbers}
    assert names == {"when.elapsed", "when.month", "when.day_of_week", "when.hour"}


def test_tokens_of_structured_strings():
    values = pd.Series(["B/45/P", "C85", None, "가나 12"], dtype=TEXT)
    assert Token("c", 0).extract(values).fillna("").tolist() == ["B", "C", "", "가나"]
    assert Token("c", 2).extract(values).fillna("").tolist() == ["P", "", "", ""]
    assert Token("c", -1).extract(values).fillna("").tolist() == ["P", "85", "", "12"]
    assert Token("c", 1, as_number=True).extract(values).fillna(0).tolist() == [45, 85, 0, 12]


@given(st.lists(st.text(max_size=30), min_size=1, max_size=8))
def test_a_texts_tfidf_does_not_depend_on_the_rows_beside_it(texts):
    column = pd.Series(texts * 2, dtype=TEXT)
    for tfidf, together in fit_tfidf("text", column):
        assert (tfidf.transform(column.iloc[-1:]) != together[-1]).nnz == 0
        assert np.isfinite(together.data).all()


@given(st.lists(st.floats(-(2.0**99), 2.0**99, width=32) | st.just(np.nan), min_size=2, max_size=40))
def test_scaled_numbers_are_bounded_whatever_comes_in(values):
    column = np.array(values, np.float32)[:, None]
    assert (np.abs(Scaler.fit(column[::2]).transform(column)) <= 5).all()


def mixed_table():
    return rows(600).assign(
        x2=lambda table: table.x2.mask(table.x2 > 1),
        pain=np.resize(["mild", "severe", "", "(1, 5]"], 600),
        words=[f"one {n % 50} two {n % 7}" for n in range(600)],
        day=pd.Timestamp("2020") + pd.to_timedelta(np.arange(600) * 7 % 90, "D"),
    )


def test_every_view_names_each_of_its_columns(contest):
    data = dataset(contest, mixed_table())
    for view in View:
        table = fold_table(data, FOLD, view)
        assert table.take(np.arange(7)).shape == (7, len(set(table.names)))
        assert sum(table.sum_by_source(np.ones(len(table.names))).values()) == pytest.approx(len(table.names))


def test_names_say_what_each_column_is_and_suit_the_boosters(contest):
    data = dataset(contest, mixed_table())
    frame = features(data, View.FRAME)
    assert frame["pain=severe"].tolist() == (mixed_table().pain == "severe").tolist()
    assert {"x1", "is_missing(x2)", "pain=missing", "day.month", "text_score(words)"} <= set(frame)
    assert not frame.columns.str.contains(r'[][{}<":,#]').any()


def test_scikit_learn_can_encode_raw_strings_with_missing_values(contest):
    raw = features(dataset(contest, mixed_table()), View.RAW)
    assert OneHotEncoder().fit_transform(raw[["pain"]]).shape == (600, 4)


def test_a_dataset_is_stored_without_pickle_and_gives_the_same_features(contest):
    data = dataset(contest, mixed_table())
    loaded = serialization.loads(serialization.dumps(data, allow_pickle=False))
    again = loaded.with_new_rows(data.frame.iloc[:50], "new")
    before, after = features(data, View.BINNED), features(again, View.BINNED)
    pd.testing.assert_frame_equal(before, after.iloc[:600])
    np.testing.assert_array_equal(again.base.codes[600:], data.base.codes[:50])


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
