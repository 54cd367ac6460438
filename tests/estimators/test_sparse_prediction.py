"""Wide sparse rows are predicted as their dense copy is, and are never filled in."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import jaxml
from jaxml._host import predict as host


def wide_table(seed, n_rows, width=400):
    """With rows of every length, gaps and negative values."""
    r = np.random.default_rng(seed)
    X = r.normal(size=(n_rows, width)) * (r.random((n_rows, width)) < r.random((n_rows, 1)) ** 6)
    X[:, 0], X[::50] = r.integers(0, 5, n_rows), 0
    y = (X[:, 0] % 2 + (X[:, 1:30].sum(1) > 0)).astype(int)
    X[r.random(X.shape) < 0.003] = np.nan
    return X, y


@pytest.mark.parametrize("has_gaps", [True, False])
@pytest.mark.parametrize("n_cells", [2**18, pytest.param(2**9, marks=pytest.mark.slow)])
def test_sparse_rows_give_the_bits_of_dense_ones(n_cells, has_gaps, monkeypatch):
    settings = {"min_samples_leaf": 2, "random_state": 0}
    model = jaxml.RandomForestClassifier(7, n_jobs=2, **settings).fit(*wide_table(0, 600))
    X, _ = wide_table(1, 3000)
    X = X if has_gaps else np.nan_to_num(X)
    expected = model.predict_proba(X), model.apply(X)
    monkeypatch.setattr(host, "_LEAST_CELLS", n_cells)
    tidy = scipy.sparse.csr_array(X)
    halves = (tidy.data.repeat(2) / 2, tidy.indices.repeat(2), 2 * tidy.indptr)
    for table in tidy, tidy.tocsc(), scipy.sparse.csr_matrix(halves, X.shape):
        assert_array_equal(model.predict_proba(table), expected[0])
        assert_array_equal(model.apply(table), expected[1])
    assert_array_equal(model.predict_proba(tidy[:1]), expected[0][:1])


def test_memory_follows_the_entries():
    X = scipy.sparse.eye_array(2000, 2**20, k=2**20 - 2000, format="csr")
    y = np.arange(2000) % 100 == 0
    model = jaxml.DecisionTreeClassifier().fit(X, y)
    model.predict(X[:1])
    tracemalloc.start()
    try:
        assert_array_equal(model.predict(X), y)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_a_flag_that_is_stored_twice_is_still_a_flag():
    model = jaxml.DecisionTreeClassifier().fit([[0], [1], [2]], [0, 1, 2])
    assert model.predict(scipy.sparse.csr_array(([True, True], [0, 0], [0, 2]), (1, 1))) == 1
