"""Each rule against a plain recursive statement of it, on trees as nested tuples."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import CRITERIA, assert_same, goes_left, impurity, messy_table, on_host, rows_by_node

import jaxml
from jaxml import tree
from jaxml._host import Pruner

NAMES = pytest.mark.parametrize("name", ["gini", "squared_error"])


class Case:
    def __init__(self, name, seed):
        self.name, self.train, self.held = (
            name,
            messy_table(name, seed),
            messy_table(name, seed + 50),
        )
        X, y, w = self.train
        self.model = tree.fit(
            X, y, CRITERIA[name], sample_weight=w, categories={3: 6}, min_samples_leaf=2
        )
        self.t, self.training = (
            on_host(self.model),
            {"criterion": CRITERIA[name], "X_train": X, "y_train": y, "train_weight": w},
        )

    def nested(self, node=0):
        left = self.t.left[node]
        return (node, self.nested(left), self.nested(left + 1)) if left else (node,)

    def sides(self, branch, rows):
        left = goes_left(self.t, branch[0], self.held[0][rows])
        return rows[left], rows[~left]

    def error(self, branch, rows):
        if len(branch) > 1:
            return sum(map(self.error, branch[1:], self.sides(branch, rows)))
        y, w = self.held[1][rows], self.held[2][rows]
        return w @ (
            y != self.t.label[branch[0]]
            if self.name == "gini"
            else (y - self.t.value[branch[0], 0]) ** 2
        )

    def cost(self, node):
        return self.t.weight[node] / self.t.weight[0] * self.t.impurity[node]

    def gain(self, node):
        return self.cost(node) - self.cost(self.t.left[node]) - self.cost(self.t.left[node] + 1)

    def assert_is(self, pruned, branch, values=True):
        assert pruned.left.shape == self.t.left.shape
        pruned, pending = on_host(pruned), [branch]
        for node, branch in enumerate(pending):
            pending += branch[1:]
            assert (pruned.left[node] > 0) == (len(branch) > 1)
            for field in (
                ("feature", "threshold", "levels") if len(branch) > 1 else ("value",) * values
            ):
                assert np.array_equal(
                    getattr(pruned, field)[node], getattr(self.t, field)[branch[0]]
                )
        assert pruned.n_nodes == len(pending)
        X, y, w = self.train
        masks = rows_by_node(pruned, X) & (w > 0)
        assert_allclose(pruned.weight[: len(masks)], masks @ w)
        assert_allclose(
            pruned.impurity[: len(masks)],
            [impurity(self.name, y[m], w[m]) for m in masks],
            atol=1e-12,
        )
        return pruned, masks


@NAMES
def test_reduced_error(name):
    def collapse(branch, rows):
        if len(branch) > 1:
            branch = (branch[0], *map(collapse, branch[1:], c.sides(branch, rows)))
        return branch[:1] if c.error(branch[:1], rows) <= c.error(branch, rows) + 1e-9 else branch

    def graft(branch, rows):
        if len(branch) == 1:
            return branch
        left, right = c.sides(branch, rows)
        if branch[0] and not (len(left) and len(right)):
            return graft(branch[2 if len(right) else 1], rows)
        branch = (branch[0], graft(branch[1], left), graft(branch[2], right))
        own, left, right = (c.error(b, rows) for b in (branch, *branch[1:]))
        if not branch[0] or min(left, right) > own + 1e-9:
            return branch
        return branch[2] if right <= left + 1e-9 else branch[1]

    for seed in range(5):
        c = Case(name, seed)
        X, y, w = c.held
        c.assert_is(
            tree.prune_reduced_error(c.model, X, y, sample_weight=w),
            collapse(c.nested(), np.flatnonzero(w)),
        )
        grafted = tree.prune_reduced_error(c.model, X, y, sample_weight=w, graft=True, **c.training)
        c.assert_is(grafted, graft(c.nested(), np.flatnonzero(w)))


@NAMES
def test_critical_value(name):
    def collapse(branch):
        below = [collapse(child) for child in branch[1:]]
        keep = below and (c.gain(branch[0]) >= critical - 1e-14 or max(map(len, below)) > 1)
        return (branch[0], *below) if keep else branch[:1]

    def score(node):
        return (c.cost(node) - c.gain(node)) * c.t.weight[0] / c.t.weight[node]

    def graft(branch):
        if len(branch) == 1:
            return branch
        node, left, right = branch[0], graft(branch[1]), graft(branch[2])
        if not node or score(node) <= limit + 1e-12:
            return node, left, right
        if len(left) == 1 or len(right) == 1:
            return left if len(right) == 1 else right
        return left if score(left[0]) < score(right[0]) - 1e-12 else right

    for seed, fraction in enumerate([0.8, 0.5, 0.25, 1.0]):
        c = Case(name, seed)
        splits = np.flatnonzero(c.t.left)
        critical = sorted(map(c.gain, splits), reverse=True)[math.ceil(len(splits) * fraction) - 1]
        c.assert_is(tree.prune_critical_value(c.model, fraction), collapse(c.nested()))
        limit = sorted(map(score, splits))[min(round(len(splits) * fraction), len(splits) - 1)]
        grafted = tree.prune_critical_value(c.model, fraction, graft=True, **c.training)
        pruned, masks = c.assert_is(grafted, graft(c.nested()), values=False)
        _, y, w = c.train
        means = (
            (masks * w) @ (np.eye(3)[y] if name == "gini" else y[:, None]) / (masks @ w)[:, None]
        )
        assert_allclose(pruned.value[: len(masks)], means, atol=1e-12)


@NAMES
def test_cost_complexity_and_its_path(name):
    def best(branch, alpha):
        below = [best(child, alpha) for child in branch[1:]]
        as_leaf = c.cost(branch[0]) + alpha
        if not below or as_leaf <= below[0][0] + below[1][0] + 1e-13:
            return as_leaf, branch[:1]
        return below[0][0] + below[1][0], (branch[0], below[0][1], below[1][1])

    for seed in range(3):
        c = Case(name, seed)
        alphas, impurities, length = on_host(tree.cost_complexity_path(c.model))
        assert alphas[0] == 0 and best(c.nested(), alphas[length - 1])[1] == (0,)
        for step in range(1, length):
            expected = best(c.nested(), alphas[step])[1]
            pruned, masks = c.assert_is(tree.prune_cost_complexity(c.model, alphas[step]), expected)
            leaves = pruned.left[: len(masks)] == 0
            costs = (pruned.weight * pruned.impurity)[: len(masks)] / pruned.weight[0]
            assert costs[leaves].sum() == pytest.approx(impurities[step])
            # Nothing happens between two steps.
            just_before = best(c.nested(), alphas[step] * (1 - 1e-6))[1]
            assert expected != just_before == best(c.nested(), alphas[step - 1] + 1e-12)[1]


@pytest.mark.parametrize("graft", [False, True])
@pytest.mark.parametrize("kind", [jaxml.DecisionTreeClassifier, jaxml.DecisionTreeRegressor])
def test_the_critical_value_is_chosen_on_held_out_rows_and_applied_to_all(kind, graft, monkeypatch):
    r = np.random.default_rng(0)
    X = r.normal(size=(4000, 4))
    y = 1 * (X[:, 0] + X[:, 1] + r.normal(size=4000) > 0)
    (X, X_test), (y, y_test), choose, chosen = (
        np.split(X, 2),
        np.split(y, 2),
        Pruner.best_fraction,
        [],
    )

    def spy(pruner, trial, rows):
        assert (trial.n_rows[0], len(rows.y)) == (1500, 500)
        chosen.append(choose(pruner, trial, rows))
        return chosen[-1]

    monkeypatch.setattr(Pruner, "best_fraction", spy)
    full, pruned = (
        kind().fit(X, y),
        kind(pruning="critical_value", graft=graft, random_state=0).fit(X, y),
    )
    explicit = kind(pruning="critical_value", graft=graft, critical_fraction=chosen[0]).fit(X, y)
    assert_same(pruned.model_, explicit.model_)
    assert pruned.score(X_test, y_test) >= full.score(X_test, y_test) + (-0.02 if graft else 0.03)
    assert graft or pruned.get_n_leaves() < full.get_n_leaves() / 4
