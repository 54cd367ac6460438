from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import best_cost, messy_table, on_host, rows_by_node, split_cost

import jaxml
from jaxml import criteria, tree
from jaxml.criteria import _interface


@pytest.mark.parametrize(
    ("counts", "value"), [([3], 0), ([1, 1], 1 / 2), ([1, 1, 1], 2 / 3), ([0, 0], 0)]
)
def test_gini_worked_values(counts, value):
    assert criteria.gini(counts) == pytest.approx(value)


@pytest.mark.parametrize(
    "gini",
    [lambda p: 1 - (p**2).sum(), lambda p: 1 - jnp.sort(p) @ jnp.sort(p)],
    ids=["native", "whole-array"],
)
@pytest.mark.usefixtures("unoptimised")
def test_gini_from_a_function_splits_optimally(gini):
    X, y, _ = messy_table("gini", 0)
    model = jaxml.DecisionTreeClassifier(criterion=criteria.from_impurity(gini, 3), max_depth=3)
    model, w = on_host(model.fit(X, y).model_), np.ones(len(y))
    masks = rows_by_node(model, X)
    assert model.n_nodes > 7
    for node in np.flatnonzero(model.left):
        m = masks[node]
        cost = split_cost("gini", y[m], w[m], masks[model.left[node]][m])
        assert cost == pytest.approx(best_cost("gini", X[m], y[m], w[m]))


class Mean(criteria.Criterion):
    def statistics(self, y, low, high):
        return jnp.concatenate([y - low, (y - low) ** 2])

    def impurity(self, node):
        return node.means[1] - node.means[0] ** 2

    def value(self, node):
        return node.low + node.means[:1]


@pytest.mark.slow
def test_a_regression_criterion_written_by_a_user():
    X, y, _ = messy_table("squared_error", 0)
    ours, theirs = (
        jaxml.DecisionTreeRegressor(criterion=c, max_depth=3) for c in ("squared_error", Mean())
    )
    assert_allclose(theirs.fit(X, y + 1e9).predict(X) - 1e9, ours.fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize(
    ("method", "faulty"),
    [
        ("statistics", lambda self, y, low, high: y[0]),
        ("impurity", lambda self, node: node.means),
        ("impurity", lambda self, node: jnp.log(-node.weight)),
        ("value", lambda self, node: np.mean(np.asarray(node.sums))),
        ("score", lambda self, left, right: 1.0 if left.weight > 0 else 0.0),
    ],
)
def test_a_faulty_method_is_named(method, faulty):
    with pytest.raises(ValueError, match=f"Faulty.{method}"):
        tree.fit(np.eye(3), np.arange(3.0), type("Faulty", (Mean,), {method: faulty})())


def test_poisson_is_exact_far_from_zero():
    x = np.arange(40.0)[:, None]
    model = jaxml.DecisionTreeRegressor(criterion="poisson", max_depth=1).fit(
        x, 1e12 + (x[:, 0] > 24)
    )
    assert model.tree_.threshold[0] == 24.5


class Tsallis(criteria.ClassCriterion):
    """It inherits an equality that does not see `q`."""

    __slots__ = ("slot",)

    def __init__(self, **fields):
        for name, value in {"n_classes": 2, "q": 0, "slot": 0, **fields}.items():
            object.__setattr__(self, name, value)

    def impurity(self, node):
        inner = getattr(self, "inner", self)
        return 1 - (node.means ** (inner.q + inner.slot)).sum()


def test_a_criterion_is_known_by_all_that_it_holds():
    def key(criterion):
        return criteria.static_and_fields(criterion)[0]

    assert Tsallis(q=2) == Tsallis(q=4) and key(Tsallis(q=2)) == key(Tsallis(q=2))
    for make in (
        lambda q: Tsallis(q=q),
        lambda q: Tsallis(slot=q),
        lambda q: Tsallis(inner=Tsallis(q=q)),
    ):
        assert key(make(2)) != key(make(4))
        node = criteria.Summary(2.0, np.ones(2), 0, 1)
        assert criteria.with_fields(key(make(4)), ()).impurity(node) == 0.875


@pytest.mark.slow
def test_a_changed_criterion_gets_a_program_of_its_own():
    criterion, roots = Tsallis(), []
    for criterion.q in 2, 4:
        model = jaxml.DecisionTreeClassifier(criterion=criterion).fit(np.eye(8), [0, 1] * 4)
        roots.append(model.tree_.impurity[0])
    assert roots == [0.5, 0.875]


@pytest.mark.slow
def test_a_criterion_may_close_over_a_large_array():
    cost, y = np.abs(np.arange(12.0)[:, None] - np.arange(12)), np.arange(120) // 10
    ordinal = criteria.from_impurity(lambda p: (p[:, None] * cost * p).sum(), 12)
    model = jaxml.DecisionTreeClassifier(criterion=ordinal).fit(y[:, None], y)
    assert model.score(y[:, None], y) == 1 and model.tree_.impurity[0] == pytest.approx(cost.mean())


def test_a_changed_class_or_a_changed_part_is_another_criterion(monkeypatch):
    class Part:
        q = 2

    criterion, keys = Tsallis(inner=Part()), []
    for owner in None, criterion.inner, Part, Tsallis, None:
        if owner:
            monkeypatch.setattr(owner, "q", 3, raising=False)
        keys.append(criteria.static_and_fields(criterion)[0])
    assert len(set(keys)) == 4


@pytest.mark.slow
def test_a_subclass_of_squared_error_is_centred_too():
    class Same(criteria.SquaredError):
        pass

    X, y, w = np.arange(40.0)[:, None], np.arange(40.0) // 30, np.ones(40)
    y[3], w[3] = 1e9, 1e-30
    assert jaxml.DecisionTreeRegressor(criterion=Same()).fit(X, y, w).tree_.threshold[0] == 29.5


def test_a_declared_criterion_is_known_by_name_and_to_the_model_file(monkeypatch, tmp_path):
    monkeypatch.setattr(_interface, "BUILT_IN", dict(_interface.BUILT_IN))

    @_interface.built_in("misclassification")
    @dataclass(frozen=True)
    class Misclassification(criteria.ClassCriterion):
        def impurity(self, node):
            return 1 - node.means.max()

    X, y = np.arange(6.0)[:, None], np.array([0, 0, 1, 0, 1, 1])
    model = jaxml.DecisionTreeClassifier(criterion="misclassification", max_depth=1).fit(X, y)
    assert model.tree_.impurity[0] == 0.5 and model.score(X, y) == 5 / 6
    jaxml.save(model, tmp_path / "model")
    assert jaxml.load(tmp_path / "model").criterion == "misclassification"
