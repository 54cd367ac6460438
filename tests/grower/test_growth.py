import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import (
    CATEGORIES,
    CRITERIA,
    assert_optimal,
    assert_same,
    impurity,
    messy_table,
    on_host,
    rows_by_node,
)

import jaxml
from jaxml import criteria, tree


@pytest.mark.parametrize("name", CRITERIA)
def test_every_split_is_optimal_and_every_node_describes_its_rows(name):
    for seed, min_leaf in enumerate([1, 1, 4]):
        X, y, w = messy_table(name, seed)
        # Lining levels up is optimal for one target or two classes, and with no leaf size.
        y = y % 2 if y.dtype == int and min_leaf == 1 else y
        model = tree.fit(
            X, y, CRITERIA[name], sample_weight=w, categories=CATEGORIES, min_samples_leaf=min_leaf
        )
        leaves, model = np.asarray(tree.apply(model, X)), on_host(model)
        masks = rows_by_node(model, X)
        assert masks[leaves, np.arange(len(X))].all() and not model.left[leaves].any()
        assert_optimal(name, model, X, y, w, min_leaf)


@pytest.mark.parametrize(
    ("name", "splitter"),
    [
        *(
            pytest.param(name, "best", marks=[pytest.mark.slow] * (name == "poisson"))
            for name in CRITERIA
        ),
        *(pytest.param(name, "random", marks=pytest.mark.slow) for name in ("gini", "entropy")),
    ],
)
def test_both_forms_grow_the_same_bits(name, splitter, gpu_form):
    def grow(seed):
        X, y, w = messy_table(name, seed)
        rules = {"max_features": 2, "min_samples_leaf": 1 + seed % 2, "splitter": splitter}
        rules["level_smoothing"] = 1.5 * (seed // 2)
        key = jax.random.key(seed)
        return tree.fit(
            X, y, CRITERIA[name], sample_weight=w, categories=CATEGORIES, key=key, **rules
        )

    for seed in range(6):
        looped = grow(seed)
        with gpu_form():
            assert_same(looped, grow(seed))


def test_scores_equal_within_rounding_go_to_the_lowest_feature_and_threshold():
    x, y = np.arange(8.0), [0, 1, 0, 0, 0, 1, 0, 0]
    split = tree.best_split(np.column_stack([x, x]), y, criteria.Gini(2))
    assert (int(split.feature), float(split.threshold)) == (0, 1.5)


def test_best_split_worked_values():
    X = np.array([[0.1], [0.2], [0.7], [0.8]])
    split = on_host(tree.best_split(X, [0, 0, 1, 1], criteria.Gini(2)))
    assert split.found and split.impurity == 0
    assert split.threshold == pytest.approx(0.45)
    assert not tree.best_split(X, [0, 0, 0, 0], criteria.Gini(2)).found


def test_random_cuts_are_uniform_over_the_values_not_the_ranks():
    X, y = np.array([[0.0], [1], [2], [10]]), np.array([0, 1, 0, 1])
    trees = jaxml.ExtraTreesClassifier(4000, max_depth=1, random_state=0).fit(X, y).model_.trees
    cuts = np.asarray(trees.threshold)[:, 0]
    assert_allclose(np.histogram(cuts, 5, (0, 10))[0] / 4000, 0.2, atol=0.025)


def test_a_row_of_zero_weight_is_absent():
    X, y, w = messy_table("squared_error", 0)
    fit = {"criterion": criteria.SquaredError(), "categories": CATEGORIES, "sample_weight": w}
    spoilt = np.where((w > 0)[:, None], X, 3.0), np.where(w > 0, y, 1e30)
    assert_same(tree.fit(X, y, **fit), tree.fit(*spoilt, **fit))


def test_slots_past_the_last_node_are_zero():
    X, y, w = messy_table("gini", 0)
    model = on_host(tree.fit(X, y, CRITERIA["gini"], sample_weight=w, categories=CATEGORIES))
    assert len(model.left) == 2 * len(X) - 1
    for array in jax.tree.leaves(model):
        assert array.ndim == 0 or not array[model.n_nodes :].any()
    assert_array_equal(np.diff(model.depth[: model.n_nodes]) >= 0, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.zeros(4)}, "X must have shape"),
        ({"X": [["a"]] * 4}, "X must hold real numbers"),
        ({"y": [0, 1, 2, 0]}, "y must hold integers from 0 to 1"),
        ({"y": [0, 1]}, "y must have shape"),
        ({"sample_weight": [1, -1, 1, 1]}, "sample_weight must be"),
        ({"criterion": "gini"}, "criterion must be an instance"),
        ({"min_samples_leaf": 0}, "min_samples_leaf"),
        ({"max_features": 1}, "pass key"),
        ({"key": 0}, "key must be"),
        ({"categories": {5: 2}}, "categories"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"X": np.zeros((4, 2)), "y": [0, 1, 0, 1], "criterion": criteria.Gini(2)}
    with pytest.raises(ValueError, match=message):
        tree.fit(**arguments | change)


def test_random_cuts_route_rows_as_they_were_counted():
    for seed in range(4):
        X, y, w = messy_table("gini", seed)
        rules = {"max_features": 2, "splitter": "random", "key": jax.random.key(seed)}
        model = on_host(
            tree.fit(X, y, CRITERIA["gini"], sample_weight=w, categories=CATEGORIES, **rules)
        )
        assert_array_equal(
            model.n_rows[: model.n_nodes], rows_by_node(model, X) @ (w > 0).astype(int)
        )


@pytest.mark.parametrize("name", ["squared_error", "poisson"])
@pytest.mark.parametrize("far", [1e7, 999_999_999, 1e17, 1e60, -1e12])
def test_a_far_target_of_small_weight_hides_no_cut(name, far):
    X, y, w = messy_table(name, 0, n=60)
    X, w, spoilt = X[:, :3], w + 0.2, y.copy()
    spoilt[7], w[7] = abs(far) if name == "poisson" else far, 1e-9 * far**-2.0
    model = jaxml.DecisionTreeRegressor(criterion=name, max_depth=2)
    others = np.arange(60) != 7
    expected = model.fit(X[others], y[others], w[others]).predict(X[others])
    np.testing.assert_allclose(model.fit(X, spoilt, w).predict(X[others]), expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["squared_error", "poisson"])
def test_weights_that_decay_by_age_give_the_best_root(name):
    """The oldest targets are far larger than the recent ones, which are mostly zero."""
    r, age = np.random.default_rng(0), np.arange(300)
    X, w = r.random((300, 3)), np.exp(-age / 2)
    y = (X[:, 2] > 0.5) * r.integers(1, 9, 300) * (age > 0) + 1e25 * (age > 290)
    model = on_host(jaxml.DecisionTreeRegressor(criterion=name, max_depth=1).fit(X, y, w).model_)
    assert model.feature[0] == 2 and model.value[0, 0] == pytest.approx(w @ y / w.sum(), rel=1e-12)
    assert model.impurity[0] == pytest.approx(impurity(name, y, w), rel=1e-9)


@pytest.mark.slow
def test_both_forms_centre_alike(gpu_form):
    X, y, w = messy_table("squared_error", 0)
    y = np.c_[np.where(np.arange(len(y)) % 9, y, 1e9 * y), y]
    model = jaxml.DecisionTreeRegressor()
    expected = model.fit(X, y, w / y[:, 0] ** 2).model_
    with gpu_form(optimised=True):
        assert_same(model.fit(X, y, w / y[:, 0] ** 2).model_, expected)
