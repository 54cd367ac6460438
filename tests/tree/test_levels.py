"""Rows follow categorical splits as the tree's bits say, on every route through a tree."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import on_host, rows_by_node

import jaxml
from jaxml._compact import leaves_in
from jaxml._grower import MAX_LEVELS
from jaxml._nodes import descend, expanded, routes_of
from jaxml._nodes.routes import keys_of, level_entry, with_level_codes
from jaxml._nodes.walk import as_stack
from jaxml.estimators import TreeModel


def test_an_entry_clears_the_key_of_just_its_own_levels():
    given = np.append(np.arange(MAX_LEVELS), [np.nan, -1, 0.5, MAX_LEVELS, np.inf])
    keys = keys_of(with_level_codes(given[:, None], ((0, MAX_LEVELS),))).T
    words, bits = np.arange(MAX_LEVELS // 32)[:, None], np.uint32(0x80000005)
    rest = (keys & ~level_entry(words, bits)).astype(np.uint64)
    limit = keys_of(np.array([-np.inf])).astype(np.uint64)
    expected = np.any([given == 32 * words + bit for bit in (0, 2, 31)], axis=0)
    assert_array_equal(rest <= limit, expected)


@pytest.mark.parametrize("n_levels", [pytest.param(5, marks=pytest.mark.slow), 300])
@jax.enable_x64(True)
def test_every_walk_agrees_with_the_bits_of_the_tree(n_levels):
    r = np.random.default_rng(n_levels)
    X = np.c_[np.arange(900) % n_levels, r.normal(size=900), r.permutation(900) % 3]
    X[300:][r.random((600, 3)) < 0.2] = np.nan  # Every level occurs, so each is its own code.
    model = jaxml.DecisionTreeClassifier(categorical_features=[0, 2], level_smoothing=0)
    model.fit(X, r.integers(2, size=900))
    (compact,), X = TreeModel(model).held, r.permuted(X, axis=0)
    tree = on_host(expanded(compact))
    assert len(set(tree.missing_left[tree.threshold == -np.inf])) == 2
    expected = (rows_by_node(tree, X) & (tree.left == 0)[:, None]).argmax(0)
    X = np.where(np.isnan(X) & [True, False, False], r.choice([np.nan, -1, 0.5, 999], (900, 1)), X)
    assert_array_equal(model.apply(X), expected)
    assert_array_equal(leaves_in(compact, X), expected)
    found = jax.jit(descend, static_argnums=0)(tree.categories, routes_of(as_stack(tree)), X)
    assert_array_equal(found[0], expected)
