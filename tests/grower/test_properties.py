"""On random tables, the CPU form, the GPU form and the brute-force oracle agree."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_optimal, assert_same, on_host, split_cost
from scipy.special import xlogy

import jaxml

KINDS = {"gini": jaxml.DecisionTreeClassifier, "entropy": jaxml.DecisionTreeClassifier}


@st.composite
def tables(draw, name):
    """All have three columns, a gap and three classes, so that one program serves them."""
    n, r = draw(st.integers(4, 40)), np.random.default_rng(draw(st.integers(0, 2**16)))
    n_values = [draw(st.sampled_from([1, 2, 5, 1000])) for _ in range(3)]
    X = r.integers(n_values, size=(n, 3)) * draw(st.sampled_from([1.0, -0.1, 1e-30]))
    X[r.random(X.shape) < draw(st.sampled_from([0, 0.3]))] = X[0, 0] = np.nan
    y = r.integers(3, size=n) if name in KINDS else r.integers(1, draw(st.integers(2, 99)), n) / 16
    y[:3] = range(3) if name in KINDS else y[:3]
    weight = r.choice(draw(st.sampled_from([[0.5], [0, 0.5, 1.5], [0.001, 0.3, 7.1]])), n)
    return X, y, np.append(0.5, weight[1:]), draw(st.sampled_from([1, 1, 3]))


def model_for(name, min_leaf):
    return KINDS.get(name, jaxml.DecisionTreeRegressor)(criterion=name, min_samples_leaf=min_leaf)


@pytest.mark.parametrize("name", ["gini", "entropy", "squared_error", "poisson", "absolute_error"])
@settings(max_examples=25)
@given(data=st.data())
def test_the_cpu_form_is_optimal(name, data):
    X, y, weight, min_leaf = data.draw(tables(name))
    min_leaf = min(min_leaf, np.count_nonzero(weight))
    assert_optimal(name, model_for(name, min_leaf).fit(X, y, weight).model_, X, y, weight, min_leaf)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gini", "squared_error"])
@settings(max_examples=15)
@given(data=st.data())
def test_the_gpu_form_has_its_bits(name, gpu_form, data):
    X, y, weight, min_leaf = data.draw(tables(name))
    expected = model_for(name, min_leaf).fit(X, y, weight).model_
    with gpu_form():
        assert_same(model_for(name, min_leaf).fit(X, y, weight).model_, expected)


def least_cost(name, X, y, w):
    """`best_cost` by running totals, which is quick enough for large nodes."""
    amounts = w[:, None] * (
        np.eye(y.max() + 1)[y] if name == "entropy" else np.c_[np.ones(len(y)), y]
    )

    def costs(totals):
        if name == "entropy":
            return -xlogy(totals, totals / totals.sum(1, keepdims=True)).sum(1) / np.log(2)
        return -xlogy(totals[:, 1], totals[:, 1] / totals[:, 0])

    least = np.inf
    for x in X.T:
        order = x.argsort()
        left, right = amounts[order].cumsum(0)[:-1], amounts[order][::-1].cumsum(0)[-2::-1]
        least = min(least, (costs(left) + costs(right))[np.diff(x[order]) > 0].min())
    return least + (w @ xlogy(y, y) if name == "poisson" else 0)


@pytest.mark.parametrize("name", ["entropy", "poisson"])
@settings(max_examples=16)
@given(
    st.integers(0, 2**16),
    st.integers(2000, 30_000),
    st.sampled_from([0, 0.1, 3]),
    st.integers(2, 9) | st.sampled_from([40, 300]),
)
def test_bounds_lose_no_cut_of_a_large_node(name, seed, n, signal, n_classes):
    r = np.random.default_rng(seed)
    X, w = r.normal(size=(n, 3)).round(seed % 5 + 1), r.lognormal(0, seed % 3, n)
    level = signal * np.sin(3 * X[:, 1]) + r.normal(size=n)
    y = level.argsort().argsort() * n_classes // n if name == "entropy" else np.exp(level)
    stump = on_host(model_for(name, 1).set_params(max_depth=1).fit(X, y, w).model_)
    found = split_cost(name, y, w, X[:, stump.feature[0]] <= stump.threshold[0])
    assert found == pytest.approx(least_cost(name, X, y, w), rel=1e-10)
