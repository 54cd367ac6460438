"""Predicting in the GPU form: the CPU's bits, in bounded memory, by one program for any length."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import messy_table

import jaxml
from jaxml._host import explain, held
from jaxml._host import predict as host
from jaxml._nodes import Paths, Routes, add_leaves, add_trees
from jaxml.estimators import TreeModel

like = jax.ShapeDtypeStruct
ROUTES = Routes(like((2**24,), np.int64), None, like((host._TREES_AT_ONCE,), np.int32))


@pytest.mark.parametrize("case", ["soft", "hard", "two targets"])
def test_blocks_and_groups_give_the_bits_of_the_cpu(case, gpu_form, monkeypatch):
    X, y, w = messy_table("gini" if case != "two targets" else "squared_error", 0)
    settings = {"min_samples_leaf": 3, "categorical_features": [3], "random_state": 0}
    if case == "two targets":
        y, forest = np.c_[y, y * (y > 2)], jaxml.RandomForestRegressor(23, **settings)
    else:
        y[::4], forest = (
            np.arange(40) % 11,
            jaxml.RandomForestClassifier(23, voting=case, **settings),
        )
    predict = getattr(forest.fit(X, y, w), "predict_proba", forest.predict)
    expected = predict(X), forest.apply(X)
    monkeypatch.setattr(host, "_MOST_ROWS", 64)
    monkeypatch.setattr(host, "_TREES_AT_ONCE", 8)
    with gpu_form():
        assert_array_equal(predict(X), expected[0])
        assert_array_equal(forest.apply(X), expected[1])
    assert {
        len(w.groups) for w in TreeModel(forest).held.cache.values() if hasattr(w, "groups")
    } == {3}


def test_a_new_length_compiles_nothing(gpu_form, compilations):
    X, y, _ = messy_table("gini", 0, n=20_000)
    X = np.nan_to_num(X)
    forest = jaxml.RandomForestClassifier(3, max_depth=3).fit(X[:160], y[:160])
    logistic = jaxml.LogisticRegression().fit(X[:160], y[:160])

    def results(n):
        explained = jaxml.explain.shap_values(forest, X[: min(n, 600)]).values
        return forest.predict_proba(X[:n]), forest.apply(X[:n]), logistic.predict(X[:n]), explained

    expected = {n: results(n) for n in (2, 33, 513, 20_000)}
    with gpu_form():
        results(1)
        assert compilations
        compilations.clear()
        for n, arrays in expected.items():
            for found, array in zip(results(n), arrays, strict=True):
                assert_allclose(found, array, atol=1e-12)
    assert not compilations


def scratch(function, *args, **static):
    with jax.enable_x64(True):
        memory = function.lower(*args, **static).compile().memory_analysis()
    return memory.temp_size_in_bytes + memory.output_size_in_bytes


@pytest.mark.parametrize(("n_features", "n_values"), [(16, 26), (256, 256), (30_000, 4000)])
def test_scratch_does_not_grow_with_the_forest(n_features, n_values):
    n_rows = host.block_rows(max(n_features, n_values))
    X, total = like((n_rows, n_features), float), like((n_rows, n_values), float)
    static = {"categories": (), "n_listed": n_values}
    assert scratch(add_trees, total, ROUTES, like((), np.int32), X, **static) < 5e8


@pytest.mark.parametrize(("n_steps", "n_values"), [(4, 1), (48, 26), (512, 2)])
def test_the_scratch_of_shap_values_is_bounded(n_steps, n_values):
    n_rows = explain._ROWS_AT_ONCE
    shape = explain.count_leaves_at_once(n_rows, n_steps, n_values), n_steps
    steps = *[like(shape, np.int64)] * 3, like(shape, float)
    paths = Paths(*steps, like((shape[0], n_values), float))
    args = like((n_rows, 16, n_values), float), paths, ROUTES, like((n_rows, 16), float)
    assert scratch(add_leaves, *args, categories=(), n_points=8) < 8e8


def test_the_core_holds_no_trees_predictions():
    X = messy_table("gini", 0)[0]
    model = jaxml.RandomForestClassifier(100, max_depth=1).fit(X, np.arange(160) % 80).model_
    each_trees_predictions = 100 * 5000 * 80 * 8
    rows = like((5000, 4), float)
    assert scratch(jax.jit(jaxml.forest.predict), model, rows) < each_trees_predictions / 5


def test_out_of_bag_scores_take_the_trees_in_turn(monkeypatch):
    X, y, _ = messy_table("gini", 0)
    forest = jaxml.RandomForestClassifier(30, oob_score=True, random_state=0)
    expected, sizes, leaves = forest.fit(X, y).oob_decision_function_, [], held.HeldTrees.leaves
    monkeypatch.setattr(held, "_LEAVES_AT_ONCE", 8 * len(X))
    monkeypatch.setattr(
        held.HeldTrees, "leaves", lambda own, *a: sizes.append(len(own)) or leaves(own, *a)
    )
    assert_array_equal(forest.fit(X, y).oob_decision_function_, expected)
    assert sizes == [8, 8, 8, 6]
