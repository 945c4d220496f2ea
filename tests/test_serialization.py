"""Stored state comes back as it went in, and loading it executes nothing."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

from foldstack.core.serialization import UnreadableError, dump, dumps, load, loads
from foldstack.metrics.target import Target, Task

plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
nested = st.recursive(plain, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(plain, inner))


@given(nested)
def test_plain_values_come_back(value):
    assert loads(dumps(value, allow_pickle=False)) == value


@given(arrays.arrays(st.sampled_from(["f4", "f8", "i4", "?", "M8[ns]"]), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_come_back_in_either_order(array):
    for given_array in (array, array.T):
        back = loads(dumps(given_array, allow_pickle=False))
        assert (back.dtype, back.shape, back.tobytes()) == (given_array.dtype, given_array.shape, given_array.tobytes())


def test_tables_come_back_and_can_be_edited(tmp_path):
    text = pd.array(["é", None], pd.StringDtype("pyarrow"))
    frame = pd.DataFrame({"x": [1.5, np.nan], "text": text, "day": pd.to_datetime(["2024-01-01", None])})
    value = frame, frame[:0], pd.Index(text, name="id"), sparse.csr_matrix(np.eye(3)), Target(Task.BINARY, ("y",))
    dump(value, tmp_path / "file")
    back = load(tmp_path / "file")
    pd.testing.assert_frame_equal(back[0], frame)
    pd.testing.assert_frame_equal(back[1], frame[:0])
    pd.testing.assert_index_equal(back[2], value[2])
    assert (back[3] != value[3]).nnz == 0 and back[4] == value[4]
    back[0].loc[0, "x"] = 7
    assert load(tmp_path / "file")[0].x[0] == 1.5


def test_other_objects_are_loaded_only_when_pickles_are_allowed():
    content = dumps([Fraction(1, 3)])
    assert loads(content, allow_pickle=True) == [Fraction(1, 3)]
    with pytest.raises(UnreadableError, match="pickle"):
        loads(content)


@given(st.data())
def test_any_damage_is_noticed(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("damaged") / "file"
    dump({"weights": np.arange(50.0)}, path)
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(16, len(content) - 1))
    content[place] ^= 1
    path.write_bytes(content if data.draw(st.booleans()) else content[:place])
    with pytest.raises(UnreadableError):
        load(path)
