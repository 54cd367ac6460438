"""Derivatives of fitted trees, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import CATEGORIES, CRITERIA, Shrunk, messy_table

from jaxml import criteria, forest, tree

pytestmark = pytest.mark.usefixtures("unoptimised")
KEY, SQUARED = jax.random.key(0), criteria.SquaredError()
RULES = {"categories": CATEGORIES, "max_depth": 3, "min_samples_leaf": 6, "max_nodes": 15}


def slope(function, point, direction, step=1e-6):
    ahead, behind = (
        function(*jax.tree.map(lambda x, d, s=s: x + s * d, point, direction))
        for s in (step, -step)
    )
    return (np.asarray(ahead) - np.asarray(behind)) / (2 * step)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("gini", "squared_error")))
        for name in (*CRITERIA, "custom")
    ],
)
def test_every_field_in_targets_weights_and_arrays(name):
    X, y, w = messy_table(name, 1)
    r, classes = np.random.default_rng(0), y.dtype == int
    point = np.zeros(len(y)), w, np.array(3.0)
    direction = r.normal(size=len(y)), r.normal(size=len(y)) * (w > 0), np.array(1.0)

    def fields(shift, w, penalty):
        criterion = CRITERIA.get(name) or Shrunk(jnp.asarray(penalty))
        model = tree.fit(X, y if classes else y + shift, criterion, sample_weight=w, **RULES)
        return jnp.concatenate([model.value.ravel(), model.impurity, model.weight])

    with jax.enable_x64(True):
        expected = slope(fields, point, direction)
        assert_allclose(jax.jvp(fields, point, direction)[1], expected, atol=1e-6)
        mix = r.normal(size=len(expected))
        gradient = jax.grad(lambda *args: fields(*args) @ mix, (0, 1, 2))(*point)
        assert sum(map(np.vdot, gradient, direction)) == pytest.approx(expected @ mix, abs=1e-5)


@pytest.mark.slow
def test_worked_values_in_32_bits_with_pure_leaves_and_an_absent_row():
    X, y = np.arange(5.0)[:, None], jnp.array([0.0, 0, 6, 6, 8])
    w = jnp.array([1.0, 3, 1, 1, 0])

    def predicted(y, w):
        return tree.predict(tree.fit(X, y, SQUARED, sample_weight=w), X)[:, 0]

    for jacobian in jax.jacfwd, jax.jacrev:
        by_y, by_w = jacobian(predicted, (0, 1))(y, w)
        assert by_y.dtype == jnp.float32
        assert_allclose(by_y[::4], [[0.25, 0.75, 0, 0, 0], [0, 0, 0.5, 0.5, 0]])
        assert_allclose(by_w[::4], [[0, 0, 0, 0, 0], [0, 0, 0, 0, 1]], atol=1e-12)
    # The mean of 6, 6 and 8 is 6 + 2 w / (2 + w).
    assert jax.hessian(lambda w: predicted(y, w)[4])(w)[4, 4] == pytest.approx(-1)


@pytest.mark.slow
def test_pruning_importances_and_the_best_split_pass_derivatives_on():
    X, y, w = messy_table("squared_error", 1)

    def results(y):
        model = tree.prune_cost_complexity(tree.fit(X, y, SQUARED, **RULES), 0.05)
        model = tree.prune_reduced_error(tree.prune_critical_value(model), X, y)
        split = tree.best_split(X, y, SQUARED)
        return (
            tree.feature_importances(model)[1]
            + tree.predict(model, X)[0, 0]
            + split.impurity.astype(jnp.result_type(y))
        )

    with jax.enable_x64(True):
        expected = slope(results, (y,), (w,))
    assert jax.grad(results)(y.astype(np.float32)) @ w == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_a_forest_under_jit():
    X, y, w = messy_table("squared_error", 1)
    indices = forest.bootstrap_indices(KEY, len(y), 3)

    def loss(y, w):
        model = forest.fit(X, y, SQUARED, key=KEY, indices=indices, sample_weight=w, **RULES)
        return (forest.predict(model, X) ** 2).mean()

    with jax.enable_x64(True):
        expected = slope(loss, (y, w), (w, y * (w > 0)))
    by_y, by_w = jax.grad(jax.jit(loss), (0, 1))(y.astype(np.float32), w.astype(np.float32))
    assert by_y @ w + by_w @ (y * (w > 0)) == pytest.approx(expected, rel=1e-4)


def test_what_has_no_derivative_says_so():
    X, y, w = messy_table("squared_error", 1)

    def grafted(y):
        given = {"graft": True, "criterion": SQUARED, "X_train": X, "y_train": y}
        return tree.prune_critical_value(tree.fit(X, w, SQUARED, **RULES), **given).value

    attempts = {
        "bootstrap=False": lambda w: (
            forest.fit(X, y, SQUARED, key=KEY, sample_weight=w).trees.value
        ),
        "graft=True": grafted,
        "cost_complexity_path": lambda y: tree.cost_complexity_path(
            tree.fit(X, y, SQUARED, **RULES)
        )[0],
    }
    for message, attempt in attempts.items():
        with pytest.raises(ValueError, match=message):
            jax.jvp(attempt, (jnp.asarray(w),), (jnp.asarray(w),))
