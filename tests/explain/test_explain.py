import itertools
import math

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from oracles import goes_left, messy_table, on_host
from sklearn.datasets import load_wine

import jaxml
from jaxml import explain
from jaxml._host import explain as host

matplotlib.use("agg")


def shapley(tree, X):
    """By the definition: every subset of known features, the others averaged by weight."""

    def expected(known, node=0):
        if not (left := tree.left[node]):
            return np.tile(tree.value[node], (len(X), 1))
        share = (
            goes_left(tree, node, X)[:, None]
            if tree.feature[node] in known
            else tree.weight[left] / tree.weight[node]
        )
        return share * expected(known, left) + (1 - share) * expected(known, left + 1)

    n = X.shape[1]
    values = np.zeros((len(X), n, tree.value.shape[1]))
    for j, size in itertools.product(range(n), range(n)):
        for others in itertools.combinations(set(range(n)) - {j}, size):
            values[:, j] += (expected({*others, j}) - expected(others)) / (
                n * math.comb(n - 1, size)
            )
    return values


@pytest.mark.parametrize("name", ["gini", "squared_error"])
def test_tree_values_are_shapley_values(name):
    X, y, w = messy_table(name, 0)
    kind = jaxml.DecisionTreeClassifier if name == "gini" else jaxml.DecisionTreeRegressor
    model, X = kind(categorical_features=[3]).fit(X, y, w), messy_table(name, 1, 40)[0]
    values, base = explain.shap_values(model, X)
    assert_allclose(values, shapley(on_host(model.model_), X).squeeze(), atol=1e-12)
    assert_allclose(
        base + values.sum(1), getattr(model, "predict_proba", model.predict)(X), atol=1e-12
    )


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_a_forest_agrees_with_the_shap_package(voting):
    shap = pytest.importorskip("shap")
    X, y = load_wine(return_X_y=True)
    X = X.astype(np.float32)
    model = jaxml.RandomForestClassifier(9, voting=voting, min_samples_leaf=2).fit(X, y)
    values, base = explain.shap_values(model, X)
    assert_allclose(base + values.sum(1), model.predict_proba(X), atol=1e-12)
    assert_allclose(
        values, shap.TreeExplainer(jaxml.export.to_sklearn(model)).shap_values(X), atol=1e-9
    )


def test_a_lone_leaf_explains_nothing():
    values, base = explain.shap_values(jaxml.DecisionTreeRegressor().fit([[0], [1]], [3, 3]), [[0]])
    assert (values.tolist(), base) == ([[0]], 3)


@pytest.mark.parametrize("k", [2, 3])
def test_logistic_values_and_their_plot(k):
    r = np.random.default_rng(0)
    X = pd.DataFrame({"$x{$": r.normal(size=99), "town": r.choice(["a", "b", None], 99)})
    model = jaxml.LogisticRegression().fit(
        X, np.digitize(X["$x{$"] + r.normal(size=99), range(k - 1))
    )
    found = explain.shap_values(model, X)
    assert_allclose(found.base + found.values.sum(1), model.decision_function(X), atol=1e-12)
    assert_allclose(found.values.mean(0), 0, atol=1e-12)
    ax = jaxml.display.plot_shap(found, X)
    ax.figure.canvas.draw()
    assert_allclose(
        ax.collections[0].get_offsets()[:, 0], found.values.reshape(99, 2, -1)[:, 0, -1]
    )
    matplotlib.pyplot.close("all")


def test_standard_errors_of_two_by_two_counts():
    counts = np.array([30, 10, 15, 25])
    X, y = np.repeat([[0], [0], [1], [1]], counts, 0), np.repeat([0, 1, 0, 1], counts)
    errors = explain.standard_errors(jaxml.LogisticRegression(C=np.inf, tol=1e-9).fit(X, y), X, y)
    assert_allclose(errors.coef, [[np.sqrt((1 / counts).sum())]], rtol=1e-6)
    assert_allclose(errors.intercept, [np.sqrt((1 / counts[:2]).sum())], rtol=1e-6)
    with pytest.raises(ValueError, match="L1"):
        explain.standard_errors(jaxml.LogisticRegression(l1_ratio=1).fit(X, y), X, y)


def test_standard_errors_of_several_classes_follow_the_hessian():
    r = np.random.default_rng(0)
    X, y = r.normal(3, 2, (200, 2)), r.integers(0, 3, 200)
    model, Z = jaxml.LogisticRegression(C=0.1).fit(X, y), np.column_stack([X, np.ones(200)])
    P = model.predict_proba(X)
    hessian = np.einsum("nab,ni,nj->aibj", P[:, :, None] * (np.eye(3) - P[:, None]), Z, Z).reshape(
        9, 9
    )
    centring = np.kron(np.eye(3) - 1 / 3, np.eye(3))
    covariance = (
        centring @ np.linalg.pinv(hessian + np.diag([10, 10, 0] * 3), rcond=1e-10) @ centring
    )
    errors = explain.standard_errors(model, X, y)
    assert_allclose(
        np.column_stack([errors.coef, errors.intercept]).ravel(), np.sqrt(np.diag(covariance))
    )


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_the_gpu_form_gives_the_same_values(voting, gpu_form, monkeypatch):
    monkeypatch.setattr(host, "_BYTES_AT_ONCE", 2**22)
    monkeypatch.setattr(host, "_HELD_AT_ONCE", 2000)
    X, y, w = messy_table("gini", 0)
    forest = jaxml.RandomForestClassifier(
        4, categorical_features=[3], voting=voting, random_state=0
    )
    expected = jaxml.explain.shap_values(forest.fit(X, y, w), X).values
    with gpu_form():
        assert_allclose(jaxml.explain.shap_values(forest, X).values, expected, atol=1e-12)


@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_standard_errors_of_levels_are_those_of_contrasts(C, fit_intercept):
    r = np.random.default_rng(0)
    town, sex, x = r.integers(3, size=2000), r.integers(2, size=2000), r.normal(size=2000)
    y = town / 2 + sex + x + r.logistic(size=2000) > 0
    X = pd.DataFrame(
        {"town": np.array(list("abc"))[town], "sex": np.array(list("fm"))[sex], "x": x}
    )
    model = jaxml.LogisticRegression(C=C, fit_intercept=fit_intercept, tol=1e-8).fit(X, y)
    assert model.coef_names_.tolist() == ["town=a", "town=b", "town=c", "sex=f", "sex=m", "x"]
    errors = jaxml.explain.standard_errors(model, X, y).coef[0]

    # The textbook's way: a design of full rank, and a map from its coefficients to the flags'.
    flags = np.column_stack([np.eye(3)[town], np.eye(2)[sex], x, np.ones(2000)])
    sums = [[1, 1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 1, 0, 0]]
    basis = scipy.linalg.null_space(
        sums if fit_intercept else [[1, 1, 1, -1, -1, 0, 0], np.eye(7)[6]]
    )
    Z = flags @ basis
    plain = jaxml.LogisticRegression(C=np.inf, fit_intercept=False, tol=1e-8).fit(Z, y)
    p = plain.predict_proba(Z).prod(1)
    expected = np.sqrt(np.diag(basis @ np.linalg.inv(Z.T * p @ Z) @ basis.T))
    assert_allclose(errors, expected[:6], rtol=0.02 if C == 1 else 1e-5)
    assert_allclose(model.coef_[0], (basis @ plain.coef_[0])[:6], atol=0.02 if C == 1 else 1e-5)

    X.loc[:3, "sex"] = None
    assert_allclose(jaxml.explain.standard_errors(model.fit(X, y), X, y).coef[0], errors, rtol=0.05)


def test_a_column_that_is_left_out_has_no_standard_error():
    X = pd.DataFrame({"name": [f"n{i}" for i in range(60)], "x": np.arange(60) % 7})
    with pytest.warns(UserWarning, match="left out"):
        model = jaxml.LogisticRegression(C=np.inf).fit(X, X.index % 2)
    assert np.isnan(jaxml.explain.standard_errors(model, X, X.index % 2).coef).tolist() == [[1, 0]]


def test_outputs_that_are_explained_in_runs_give_the_same_values(monkeypatch):
    X = np.random.default_rng(0).normal(size=(200, 4))
    model = jaxml.RandomForestClassifier(3, min_samples_leaf=3).fit(X, np.arange(200) % 23)
    whole = explain.shap_values(model, X[:40])
    assert_allclose(whole.values.sum(1) + whole.base, model.predict_proba(X[:40]), atol=1e-12)
    for n_vectors in 1, 200:
        monkeypatch.setattr(host, "_USUAL_VECTORS", n_vectors)
        assert (explain.shap_values(model, X[:40]).values == whole.values).all()
