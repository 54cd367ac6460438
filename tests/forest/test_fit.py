from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_same, messy_table

import jaxml
from jaxml import criteria, forest, tree

pytestmark = pytest.mark.usefixtures("unoptimised")
KEY, GINI = jax.random.key(7), criteria.Gini(3)
X, Y, W = messy_table("gini", 0)


def test_a_forest_is_its_trees_fitted_one_at_a_time():
    model = forest.fit(X, Y, GINI, key=KEY, n_trees=3)
    indices = forest.bootstrap_indices(KEY, len(X), 3)
    assert_same(model.trees, forest.fit(X, Y, GINI, key=KEY, indices=indices).trees)
    for i, counts in enumerate(forest.in_bag_counts(indices, len(X))):
        key = jax.random.fold_in(KEY, i)
        alone = tree.fit(X, Y, GINI, sample_weight=counts, key=key, max_features="sqrt")
        assert_same(alone, jax.tree.map(lambda a, i=i: np.asarray(a)[i], model.trees))
    assert_allclose(forest.predict(model, X), np.mean(forest.predict_trees(model, X), 0), atol=1e-6)


def test_padding_threads_and_the_estimator_change_nothing():
    expected = forest.fit(X, Y, GINI, key=KEY, n_trees=3, sample_weight=W)
    for n_jobs in 1, 2:
        model = jaxml.RandomForestClassifier(3, random_state=7, n_jobs=n_jobs).fit(
            X[W > 0], Y[W > 0], W[W > 0]
        )
        assert_same(expected.trees, model.model_.trees)
    with jax.enable_x64(True):
        assert_array_equal(forest.predict(expected, X), model.predict_proba(X))


def test_draws_are_proportional_to_weight():
    draws = forest.bootstrap_indices(KEY, 4, 2, n_draws=20_000, sample_weight=[1, 0, 3, 4])
    assert_allclose(np.bincount(np.ravel(draws)) / draws.size, [1 / 8, 0, 3 / 8, 1 / 2], atol=0.01)
    assert_array_equal(
        forest.bootstrap_indices(KEY, 9, 2, sample_weight=np.full(9, 0.3)),
        forest.bootstrap_indices(KEY, 9, 2),
    )


@pytest.mark.slow
@pytest.mark.parametrize("wide", [False, True], ids=["32-bit", "64-bit"])
def test_fitting_pruning_and_predicting_under_jit_and_vmap(wide):
    X32, W32 = X.astype(np.float32), W.astype(np.float32)

    def run(key, y, weight, depth):
        trees = forest.fit(X32, y, GINI, key=key, n_trees=2, sample_weight=weight, max_depth=depth)
        one = tree.prune_critical_value(jax.tree.map(lambda a: a[0], trees.trees))
        one = tree.prune_cost_complexity(tree.prune_reduced_error(one, X32, y), 0.001 * depth)
        return (
            forest.predict(trees, X32) + tree.predict(one, X32) + tree.feature_importances(one)[:3]
        )

    batch = (
        jax.random.split(KEY),
        np.stack([Y, Y[::-1]]),
        np.stack([W32, W32[::-1]]),
        np.array([2, 9]),
    )
    with jax.enable_x64(wide):
        together = jax.jit(jax.vmap(run))(*batch)
        assert_allclose(together[1], run(*(part[1] for part in batch)), atol=1e-6)
        assert not np.allclose(together[0], together[1])


@pytest.mark.parametrize("wide", [False, True], ids=["32-bit", "64-bit"])
def test_predictions_are_differentiable_in_the_leaf_values(wide):
    model = forest.fit(X, Y, GINI, key=KEY, n_trees=3)
    expected = np.stack(
        [
            np.bincount(leaves, minlength=2 * len(X) - 1)
            for leaves in np.asarray(forest.apply(model, X))
        ]
    )
    first = jax.tree.map(
        lambda a: np.asarray(a)[0].astype(jax.dtypes.canonicalize_dtype(a.dtype)), model.trees
    )
    with jax.enable_x64(wide):

        def total(value):
            return forest.predict(forest.Forest(model.trees.replace(value=value)), X)[:, 0].sum()

        for gradient in jax.grad(total), jax.jit(jax.grad(total)):
            assert_allclose(
                np.asarray(gradient(model.trees.value))[:, :, 0], expected / 3, rtol=1e-6
            )
        alone = jax.grad(lambda value: tree.predict(first.replace(value=value), X).sum())(
            jnp.asarray(first.value)
        )
        assert np.sum(alone) == 3 * len(X)


def test_a_sample_with_no_row_is_refused():
    fit = partial(forest.fit, np.eye(4), np.arange(4) % 2, criteria.Gini(2), key=jax.random.key(0))
    for indices in [[0, 1], [2, 3]], [[2, 3], [-1, -1]]:
        with pytest.raises(ValueError, match="Each row of indices needs"):
            fit(indices=np.array(indices), sample_weight=np.array([0.0, 0, 1, 1]))
