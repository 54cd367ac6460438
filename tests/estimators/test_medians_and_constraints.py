"""Absolute error and monotonic constraints."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose
from oracles import assert_optimal, assert_same, messy_table

import jaxml
from jaxml import DecisionTreeClassifier as Classifier
from jaxml import DecisionTreeRegressor as Regressor


def test_worked_medians():
    X, model = np.zeros((4, 1)), Regressor(criterion="absolute_error")
    for weight, median, impurity in ([1, 1, 1, 1], 3, 25.25), ([1, 1, 1, 4], 100, 293 / 7):
        model.fit(X, [2, 4, 1, 100], weight)
        assert model.predict(X)[0] == median
        assert model.tree_.impurity[0] == pytest.approx(impurity)


@pytest.mark.parametrize(("n_outputs", "categories"), [(1, None), (2, [3])])
@pytest.mark.slow
def test_absolute_error_is_optimal_in_both_forms(n_outputs, categories, gpu_form):
    for seed, min_leaf in enumerate([1, 1, 4]):
        X, y, w = messy_table("squared_error", seed, n=90)
        y = np.column_stack([(y - 2).round(3 * seed), np.cos(y)])[:, :n_outputs]
        w = w if seed else np.ceil(w)
        model = Regressor(
            criterion="absolute_error", min_samples_leaf=min_leaf, categorical_features=categories
        )
        expected = model.fit(X, y, w).model_
        assert_optimal("absolute_error", expected, X, y, w, min_leaf)
        with gpu_form():
            assert_same(model.fit(X, y, w).model_, expected)


def test_medians_shrug_off_an_outlier_and_survive_grafting():
    X, y, _ = messy_table("squared_error", 0)
    model = Regressor(criterion="absolute_error", min_samples_leaf=9, max_depth=2)
    expected = model.fit(X, np.where(y == y.max(), 1e3, y)).predict(X)
    assert_allclose(model.fit(X, np.where(y == y.max(), 1e8, y)).predict(X), expected)
    model.set_params(max_depth=4, pruning="critical_value", graft=True).fit(X, y)
    leaves = model.apply(X)
    assert_allclose(model.predict(X), [np.median(y[leaves == leaf]) for leaf in leaves])


def wavy(n=300):
    r = np.random.default_rng(0)
    X = r.normal(size=(n, 3)).astype(np.float32)
    return X, X[:, 0] - X[:, 1] + np.sin(4 * X).sum(1) + r.normal(size=n) / 2, r.uniform(0.5, 2, n)


@pytest.mark.parametrize("criterion", ["gini", "squared_error", "absolute_error"])
@pytest.mark.slow
def test_constraints_hold_in_both_forms(criterion, gpu_form):
    X, y, w = wavy()
    kind, y = (Classifier, y > 0) if criterion == "gini" else (Regressor, y)
    model = kind(criterion=criterion, monotonic_cst=[1, -1, 0])
    predict = (lambda X: model.predict_proba(X)[:, 1]) if kind is Classifier else model.predict
    expected = model.fit(X, y, w).model_
    for step in np.array([[0.1, 0, 0], [1, 0, 0], [0, -0.1, 0], [0, -1, 0]]):
        rise = predict(X + step) - predict(X)
        assert rise.min() >= 0 and rise.max() > 0
    with gpu_form():
        assert_same(model.fit(X, y, w).model_, expected)
    if criterion != "absolute_error":  # whose cuts often tie
        model.set_params(max_depth=5, min_samples_leaf=8).fit(X, y, w)
        rules = {
            name: getattr(model, name)
            for name in ("max_depth", "min_samples_leaf", "monotonic_cst")
        }
        theirs = getattr(sklearn.tree, kind.__name__)(**rules).fit(X, y, w)
        assert_allclose(
            predict(X),
            theirs.predict_proba(X)[:, 1] if kind is Classifier else theirs.predict(X),
            atol=1e-9,
        )


def test_a_constrained_forest_with_gaps_is_saved_whole(tmp_path):
    X, y, _ = wavy()
    X[::7, 0] = np.nan
    model = jaxml.RandomForestRegressor(5, monotonic_cst=np.array([1, 0, 0])).fit(X, y)
    jaxml.save(model, tmp_path / "model")
    loaded = jaxml.load(tmp_path / "model")
    assert (loaded.predict(X + np.array([0.3, 0, 0])) >= model.predict(X)).all()
    assert loaded.monotonic_cst.tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Regressor(monotonic_cst=[1, 0]), "each of the 3 columns"),
        (Regressor(monotonic_cst=[2, 0, 0]), "-1, 0 or 1"),
        (Classifier(monotonic_cst=[1, 0, 0]), "two classes"),
        (Regressor(monotonic_cst=[1, 0, 0], categorical_features=[0]), "no order"),
        (Regressor(monotonic_cst=[1, 0, 0], leaf_model="linear"), "leaf_model"),
        (Regressor(monotonic_cst=[1, 0, 0], graft=True), "graft"),
    ],
)
def test_constraints_that_cannot_hold_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(3), [0, 1, 2])


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_constraints_go_by_name(form, tmp_path):
    r = np.random.default_rng(0)
    X = pd.DataFrame(r.random((200, 3)), columns=["age", "debt", "size"])
    y, kind = X.debt + r.normal(0, 0.3, 200), jaxml.DecisionTreeRegressor
    model = kind(monotonic_cst=form({"debt": 1, "age": -1})).fit(X, y)
    jaxml.save(model, tmp_path / "model")
    for same in model, jaxml.load(tmp_path / "model").fit(X, y):
        assert_same(same.model_, kind(monotonic_cst=[-1, 1, 0]).fit(X, y).model_)
    assert jaxml.export.to_sklearn(model).monotonic_cst == [-1, 1, 0]
    with pytest.raises(ValueError, match="X has no column 'dept'"):
        kind(monotonic_cst=form({"dept": 1})).fit(X, y)


def test_quantiles_do_not_break_a_constraint():
    X, y = np.repeat([[0.0], [1.0]], 4, 0), [1, 1, 1, 1, 0, 0, 0, 9]
    forest = jaxml.RandomForestRegressor(1, bootstrap=False, monotonic_cst=[1], store_leaves=True)
    with pytest.raises(ValueError, match="cannot obey monotonic_cst"):
        forest.fit(X, y).predict_quantiles(X, [0.5])
    assert forest.set_params(monotonic_cst=[0]).fit(X, y).predict_quantiles(X, [0.5])[-1] == 0
