"""Ranking once, a budget of nodes, and criteria with arrays."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import CATEGORIES, CRITERIA, Shrunk, assert_same, messy_table, on_host

from jaxml import criteria, forest, tree

pytestmark = pytest.mark.usefixtures("unoptimised")
KEY, GINI = jax.random.key(0), CRITERIA["gini"]
X, Y, W = messy_table("gini", 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_ranked_table_stands_for_the_table(dtype):
    table = np.where(X == 1, -0.0, X - 1).astype(dtype)
    expected = tree.fit(table, Y, GINI, categories=CATEGORIES)
    with jax.enable_x64(True):
        traced = jax.jit(lambda X: tree.rank(X, categories=CATEGORIES))(table)
    for ranked in tree.rank(table, categories=CATEGORIES), jax.jit(lambda r: r)(traced):
        assert_same(tree.fit(ranked, Y, GINI), expected)
        rules = {"key": KEY, "n_trees": 2, "max_samples": 9}
        assert_same(
            forest.fit(ranked, Y, GINI, **rules).trees,
            forest.fit(table, Y, GINI, categories=CATEGORIES, **rules).trees,
        )
    with pytest.raises(ValueError, match="other categories"):
        tree.fit(ranked, Y, GINI, categories={0: 7})


def test_a_few_rows_of_whole_numbers_keep_their_values_when_ranked():
    table = np.array([[0, 250], [200, 7], [90, 100]])
    assert_same(tree.fit(tree.rank(table), [0, 1, 2], GINI), tree.fit(table, [0, 1, 2], GINI))


def assert_first_nodes(cut, whole, n_slots):
    cut, whole = on_host(cut), on_host(whole)
    n = min(whole.n_nodes, n_slots - 1 + n_slots % 2)
    assert len(cut.left) == n_slots and cut.n_nodes == n
    splits = (whole.left[:n] > 0) & (whole.left[:n] < n)
    for name in "left", "feature", "threshold", "missing_left":
        assert_array_equal(getattr(cut, name)[:n], np.where(splits, getattr(whole, name)[:n], 0))
    for name in "value", "weight", "depth":
        assert_array_equal(getattr(cut, name)[:n], getattr(whole, name)[:n])
        assert not getattr(cut, name)[n:].any()


@pytest.mark.parametrize("rules", [{}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.008}], ids=str)
def test_max_nodes_keeps_the_first_nodes(rules):
    whole = tree.fit(X, Y, GINI, sample_weight=W, **rules)
    for n_slots in 1, 2, 3, 8, 17, 40, 1000:
        cut = tree.fit(X, Y, GINI, sample_weight=W, max_nodes=n_slots, **rules)
        assert_first_nodes(cut, whole, n_slots)


def test_max_nodes_in_the_gpu_form(gpu_form):
    whole = tree.fit(X, Y, GINI)
    with gpu_form():
        assert_first_nodes(tree.fit(X, Y, GINI, max_nodes=20), whole, 20)
    with pytest.raises(ValueError, match="max_nodes sets a shape"):
        jax.jit(lambda n: tree.fit(X, Y, GINI, max_nodes=n))(7)


@pytest.mark.slow
def test_one_traced_program_sweeps_a_criterion_in_true_weights():
    X, y, w = messy_table("squared_error", 0)
    penalties, w = np.float32([0, 40, 4000]), 30 * w

    def fit(criterion, ranked):
        return tree.fit(ranked, y - 2, criterion, sample_weight=w, max_depth=4, max_nodes=21)

    swept = jax.jit(jax.vmap(fit, (0, None)))(Shrunk(jnp.asarray(penalties)), tree.rank(X))
    for i, penalty in enumerate(penalties):
        model = jax.tree.map(lambda a, i=i: np.asarray(a)[i], swept)
        assert_same(model, fit(Shrunk(np.asarray(penalty)), X))
        leaves = np.asarray(tree.apply(model, X))
        expected = np.bincount(leaves, w * (y - 2))[leaves] / (
            np.bincount(leaves, w)[leaves] + penalty
        )
        assert_allclose(model.value[leaves, 0], expected, rtol=1e-9)
    assert (np.asarray(swept.threshold)[0] != np.asarray(swept.threshold)[2]).any()


def test_a_new_array_in_a_criterion_compiles_nothing(compilations):
    X, y, _ = messy_table("squared_error", 0)
    first, second = Shrunk(np.array(1, np.float32)), Shrunk(np.array(9, np.float32))
    before = tree.fit(X, y, first)
    compilations.clear()
    assert np.asarray(tree.fit(X, y, second).value)[0] < np.asarray(before.value)[0]
    assert not compilations


def test_only_arrays_are_leaves_and_a_criterion_may_register_itself():
    @dataclass(frozen=True)
    class Costly(criteria.Gini):
        costs: np.ndarray
        power: float = 2.0

    @jax.tree_util.register_static
    @dataclass(frozen=True)
    class Static(criteria.Gini):
        pass

    doubled = jax.tree.map(lambda a: 2 * a, Costly(3, np.ones(3)))
    assert (doubled.n_classes, doubled.costs.tolist(), doubled.power) == (3, [2, 2, 2], 2.0)
    assert jax.tree.leaves([Static(3), GINI]) == []
    with pytest.raises(ValueError, match="must be hashable"):
        tree.fit(X, Y, Costly(3, ["a"]))


def test_out_of_bag_predictions():
    counts = np.asarray(forest.in_bag_counts(forest.bootstrap_indices(KEY, len(X), 3), len(X)))
    model = forest.fit(X, Y, GINI, key=KEY, n_trees=3)
    each = np.ma.array(forest.predict_trees(model, X), mask=np.dstack([counts > 0] * 3))
    found = forest.oob_predict(model, X, counts)
    assert_allclose(found, each.mean(0).filled(np.nan), rtol=1e-6)
    assert 0 < np.isnan(found).mean() < 1
    with pytest.raises(ValueError, match="in_bag_counts"):
        forest.oob_predict(model, X, counts.T)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(
    ("criterion", "faults"),
    [(criteria.Poisson(), [np.nan, np.inf, -1]), (GINI, [np.nan, 3, -1, 0.5])],
)
def test_a_fault_in_a_traced_argument_makes_the_predictions_nan(criterion, faults):
    @jax.jit
    def predictions(y, weight):
        return tree.predict(tree.fit(X, y, criterion, sample_weight=weight), X)

    first, ones = np.arange(len(X)) == 0, np.ones(len(X))
    for fault in faults:
        assert np.isnan(predictions(np.where(first, fault, 1.0 * Y), ones)).all()
        assert np.isfinite(predictions(np.where(first, fault, 1.0 * Y), ones - first)).all()
    for fault in np.nan, -1, np.inf:
        assert np.isnan(predictions(1.0 * Y, np.where(first, fault, ones))).all()
