"""Columns that are read together, or by their distinct cells, match those read one by one."""

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxml._data import frames, learn_columns, values

WORDS = st.lists(st.sampled_from(["a", "a ", "b", "", "地", "a\0b", None]), min_size=1, max_size=12)
DRESSES = [
    *(lambda w, t=t: pd.DataFrame({"x": w}, dtype=t) for t in (object, "string", "category")),
    *(lambda w, t=t: pl.DataFrame({"x": w}, {"x": t}) for t in (pl.String, pl.Categorical)),
]


@given(WORDS, WORDS, st.sampled_from(DRESSES))
@pytest.mark.filterwarnings("ignore:Column 'x' has")
def test_each_row_gets_the_code_of_its_word(words, later, dress):
    columns, table = learn_columns(dress(words), ["x"])
    levels = sorted(set(words) - {None})
    assert columns.levels == {0: tuple(levels)}
    assert_array_equal(table[:, 0], [np.nan if w is None else levels.index(w) for w in words])
    later = [word if word in levels else None for word in later]
    expected = [np.nan if w is None else levels.index(w) for w in later]
    assert_array_equal(columns.encode(dress(later), "")[:, 0], expected)


def test_python_looks_at_each_distinct_cell_and_not_at_each_row(monkeypatch):
    seen, is_missing = [], values.is_missing
    monkeypatch.setattr(values, "is_missing", lambda cell: seen.append(cell) or is_missing(cell))
    learn_columns(pd.DataFrame({"x": pd.Categorical(np.arange(9000) % 3)}), "from_dtype")
    assert seen == [0, 1, 2]


def test_other_rows_do_not_keep_the_cells_of_the_first():
    column = values.from_array("x", np.array(["a", "b", "a"], object))
    (taken,) = values.Frame([column]).take(np.array([1, 1])).columns
    assert (column.cells.counts(), taken.cells.counts()) == ({"a": 2, "b": 1}, {"b": 2})


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_plain_numbers_are_read_together_and_keep_their_places(library, monkeypatch):
    r, kinds = np.random.default_rng(0), ["f4", "i8", "?", "f8", "u1", "Int16", "f8", "i8", "?"]
    frame = pd.DataFrame({f"x{j}": r.integers(2 + j, size=9) for j in range(len(kinds))})
    frame = frame.astype(dict(zip(frame, kinds, strict=True)))
    frame.loc[0, "x5"], frame.loc[1, "x1"] = None, 2**60 + 1
    frame, alone, from_series = nw.from_native(library(frame)), [], frames.from_series
    monkeypatch.setattr(frames, "from_series", lambda s: alone.append(s.name) or from_series(s))
    found = frames.from_frame(frame)
    assert alone == ["x5"]
    for column, expected in zip(found, map(from_series, frame.iter_columns()), strict=True):
        assert column[:2] == expected[:2]
        assert_array_equal(column.array, expected.array, strict=True)


@pytest.mark.parametrize("fill", [0, 1.5, np.nan])
def test_sparse_columns_are_plain_numbers(fill, monkeypatch):
    monkeypatch.delattr(frames, "from_series")
    X = np.where(np.eye(4, 3), 7, fill)
    frame = pd.DataFrame(X).astype(pd.SparseDtype(X.dtype, fill)).assign(flag=X[:, 0] == 7)
    assert_array_equal(learn_columns(frame, None)[1], np.c_[X, X[:, 0] == 7])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, 2**60 + 1, True], np.array([1, 2**60 + 1, 1])),
        ([True, False], np.array([1.0, 0.0])),
        ([1, 0.5, np.nan], np.array([1, 0.5, np.nan])),
        ([1, None, 2**70], np.array([1, np.nan, 2.0**70])),
        ([1, 2**70], np.array([1, 2.0**70])),
    ],
)
def test_numbers_that_are_objects(cells, expected):
    assert_array_equal(values.from_array(0, np.array(cells, object)).array, expected, strict=True)
