"""Slow, plain NumPy statements of what the library computes."""

import itertools
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from scipy.special import xlogy

from jaxml import criteria, estimators

CRITERIA = {
    "gini": criteria.Gini(3),
    "entropy": criteria.Entropy(3),
    "squared_error": criteria.SquaredError(),
    "poisson": criteria.Poisson(),
}
CATEGORIES = {3: 6}


@dataclass(frozen=True)
class Shrunk(criteria.Criterion):
    """Leaves predict G / (H + penalty)."""

    penalty: jax.Array

    def statistics(self, y, low, high):
        return y

    def value(self, node):
        return node.sums * node.unit / (node.weight * node.unit + self.penalty)

    def impurity(self, node):
        return -(self.value(node) * node.means).sum()


def messy_table(name, seed, n=160):
    """Ties, a sparse column, a categorical one, missing values and uneven weights."""
    r = np.random.default_rng(seed)
    X = np.column_stack(
        [
            r.integers(0, 7, n),
            r.normal(size=n),
            r.exponential(size=n) * (r.random(n) < 0.3),
            r.integers(0, 6, n),
        ]
    )
    signal = X[:, 0] / 3 + X[:, 1] + X[:, 2] + X[:, 3] % 2 + r.normal(size=n)
    X[r.random(X.shape) < 0.1] = np.nan
    y = np.digitize(signal, [1, 2.5]) if name in ("gini", "entropy") else np.abs(signal)
    return X, y, r.uniform(0.2, 3, n) * (r.random(n) < 0.9)


def impurity(name, y, w):
    p = w / w.sum()
    if name == "squared_error":
        return np.mean(p @ (y - p @ y) ** 2)
    if name == "absolute_error":
        return np.mean([(np.abs(v[:, None] - v) @ p).min() for v in y.reshape(len(y), -1).T])
    if name == "poisson":
        return np.mean(p @ xlogy(y, y / (p @ y)))
    shares = np.bincount(y, p)
    return 1 - shares @ shares if name == "gini" else -xlogy(shares, shares).sum() / np.log(2)


def split_cost(name, y, w, left):
    return sum(w[side].sum() * impurity(name, y[side], w[side]) for side in (left, ~left))


def threshold_masks(x):
    for value in np.unique(x[~np.isnan(x)]):
        yield x <= value
        yield (x <= value) | np.isnan(x)


def subset_masks(x):
    x = np.nan_to_num(x, nan=-1)
    levels = np.unique(x)
    for size in range(1, len(levels)):
        for subset in itertools.combinations(levels, size):
            yield np.isin(x, subset)


def best_cost(name, X, y, w, categorical=(), min_leaf=1):
    masks = [(subset_masks if j in categorical else threshold_masks)(x) for j, x in enumerate(X.T)]
    allowed = (m for m in itertools.chain(*masks) if min_leaf <= m.sum() <= len(y) - min_leaf)
    return min((split_cost(name, y, w, mask) for mask in allowed), default=np.inf)


def on_host(model):
    return jax.tree.map(np.asarray, model)


def goes_left(tree, node, X):
    x = X[:, tree.feature[node]]
    left = x <= tree.threshold[node]
    if tree.feature[node] in dict(tree.categories):
        level = np.nan_to_num(x).astype(int)
        left = (tree.levels[node][level // 32] >> (level % 32)) & 1 == 1
    return np.where(np.isnan(x), tree.missing_left[node], left)


def rows_by_node(tree, X):
    masks = np.zeros((int(tree.n_nodes), len(X)), bool)
    masks[0] = True
    for node in np.flatnonzero(tree.left):
        left = goes_left(tree, node, X)
        masks[tree.left[node]], masks[tree.left[node] + 1] = masks[node] & left, masks[node] & ~left
    return masks


def assert_optimal(name, model, X, y, w, min_leaf=1):
    """Every node describes its rows, and every split is the best of all."""
    model = on_host(model)
    masks, categories = rows_by_node(model, X) & (w > 0), dict(model.categories)
    # Lining levels up is optimal for one mean or two classes, and with no leaf size.
    few = name != "absolute_error" and (y.dtype != int or y.max() < 2)
    tried = [j for j in range(X.shape[1]) if j not in categories or (few and min_leaf == 1)]
    subsets = [place for place, j in enumerate(tried) if j in categories]
    for node, m in enumerate(masks):
        assert model.n_rows[node] == m.sum() >= min_leaf
        assert model.weight[node] == pytest.approx(w[m].sum(), rel=1e-13)
        assert model.impurity[node] == pytest.approx(impurity(name, y[m], w[m]), abs=1e-12)
        best = best_cost(name, X[m][:, tried], y[m], w[m], subsets, min_leaf)
        if model.left[node]:
            assert split_cost(name, y[m], w[m], masks[model.left[node]][m]) <= best + 1e-10
        else:
            assert best == np.inf or len(np.unique(y[m], axis=0)) == 1


def assert_same(a, b):
    """Equal bits in every node in use, whatever the tables' sizes."""
    np.testing.assert_array_equal(a.n_nodes, b.n_nodes)
    axis, used = np.ndim(a.n_nodes), np.arange(np.max(a.n_nodes))
    for (path, x), y in zip(jax.tree.leaves_with_path(a), jax.tree.leaves(b), strict=True):
        if np.ndim(x) > axis:
            x, y = np.take(np.asarray(x), used, axis), np.take(np.asarray(y), used, axis)
            assert x.tobytes() == y.tobytes(), f"{path} differs at {np.argwhere(x != y)[:3]}"


TWINS = [name for name in estimators.__all__ if not name.startswith("Auto")]
"""The estimators that scikit-learn has too. `test_auto.py` checks and exports the others."""
