"""Ranks of any mix of widths are read back as they were, however the kernel keeps them."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import assert_same

import jaxml
from jaxml._grower import MAX_COLUMNS
from jaxml._host.ranking import rank_on_host
from jaxml._numerics import x64

N_VALUES = [1, 2, 3, 4, 5, 16, 17, 256, 257, 2**16, 2**16 + 1]


def whole_numbers(seed, n_rows, n_values):
    """Each column has all its values, so they are their own ranks."""
    r = np.random.default_rng(seed)
    return np.stack([r.permutation(n_rows) % n for n in n_values], 1).astype(np.float32)


@x64
@jax.jit
def read(table, feature, row, node_size):
    return table.rank(feature, row, node_size)


@pytest.mark.parametrize("lean", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_ranks_are_read_back_by_row_and_by_column(seed, lean):
    r, n_rows = np.random.default_rng(seed), [2**16 + 1, 301][seed > 0]
    n_values = r.choice([n for n in N_VALUES if n <= n_rows], r.choice([1, 3, 11, 70]))
    X = whole_numbers(seed, n_rows, n_values if seed else N_VALUES)
    table = rank_on_host(X if seed % 2 else np.asfortranarray(X), (), n_threads=2, lean=lean)
    row, feature = np.indices(X.shape)
    for node_size in 1, n_rows:
        assert_array_equal(read(table, feature, row, node_size), X)


def test_a_flag_takes_one_bit_beside_a_column_of_many_values():
    packing = rank_on_host(whole_numbers(0, 1000, [2] * 112 + [1000]), (), 1, lean=True).packing
    assert (packing.row_words, packing.column_words) == (4, 0)


@pytest.mark.parametrize("n_flags", [20, 900])
def test_sharing_words_changes_no_tree(n_flags):
    """With 900 flags a row has more words than a node keeps."""
    X = whole_numbers(1, 600, [2] * n_flags + [3, 9, 100])
    y = X[:, :6].sum(1) + X[:, -1] / 50 + np.random.default_rng(0).normal(size=len(X)) > 4
    forest = jaxml.RandomForestClassifier(3, max_features=0.3, random_state=0)
    packed = forest.fit(X, y).model_.trees
    # Rows of no weight change no tree, but give every column ranks of 16 bits.
    others = np.arange(300.0, 600.0)[:, None] + np.zeros(X.shape[1], np.float32)
    X, y, weight = np.vstack([X, others]), np.append(y, y[:300]), np.arange(900) < 600
    assert_same(forest.fit(X, y, weight).model_.trees, packed)


@pytest.mark.slow
def test_a_node_too_large_to_keep_its_words_finds_the_best_cuts():
    X = whole_numbers(2, 600_000, [2, 2, 5, 2])
    y = (X[:, 1] == 1) & (X[:, 2] > 2)
    model = jaxml.DecisionTreeClassifier().fit(X, y)
    assert model.get_n_leaves() == 3
    assert_array_equal(model.predict(X), y)


def test_too_many_columns_are_refused():
    X = np.broadcast_to(np.float32(0), (2, MAX_COLUMNS + 1))
    with pytest.raises(ValueError, match="33,554,432 columns"):
        jaxml.tree.fit(X, np.arange(2), jaxml.criteria.Gini(2))
