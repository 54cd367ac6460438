import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from oracles import impurity

from jaxml import DecisionTreeClassifier as Classifier
from jaxml import DecisionTreeRegressor as Regressor


def column(values, dtype=float):
    return np.array(values, dtype)[:, None]


def regression(n=200):
    r = np.random.default_rng(0)
    X = r.normal(size=(n, 3)).astype(np.float32)
    return X, np.exp(X[:, 0] / 2) + np.abs(X[:, 1]) + r.random(n), r.uniform(0.5, 2, n)


def test_worked_values():
    X, y = column([0.1, 0.2, 0.3, 0.5, 0.6, 0.9]), list("aaabbc")
    assert Classifier().fit(X, y).predict(X).tolist() == y
    stump = Classifier(max_depth=1).fit(X, y)
    assert stump.tree_.threshold[0] == pytest.approx(0.4)
    assert stump.predict(column([0.2, 0.95])).tolist() == ["a", "b"]
    for labels, first in ("abba", "a"), ("ba", "b"):
        model = Classifier(tie_break="first_seen").fit(np.zeros((len(labels), 1)), list(labels))
        assert model.predict([[0]]).tolist() == [first]
        assert_array_equal(model.feature_importances_, [0])
    X = np.column_stack([[0.1, 0.2, 0.3, 0.8, 0.7, 0.9], [0.1, 0.1, 0.1, 0.2, 0.9, 0.9]])
    assert_allclose(Classifier().fit(X, list("aaabcc")).feature_importances_, [7 / 11, 4 / 11])


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error", "poisson"])
@pytest.mark.parametrize(
    "rules",
    [
        {"max_depth": 4},
        {"max_leaf_nodes": 9},
        {"min_impurity_decrease": 0.01},
        {"ccp_alpha": 0.01},
        {"min_weight_fraction_leaf": 0.1},
        {"min_samples_split": 0.3},
    ],
    ids=lambda rules: next(iter(rules)),
)
def test_without_ties_the_tree_is_scikit_learns(criterion, rules):
    X, y, w = regression()
    w = w.astype(np.float32)  # these sum exactly; otherwise scikit-learn may split a pure node
    kind = Classifier if criterion in ("gini", "entropy") else Regressor
    y = np.digitize(y, [2, 2.7]) if kind is Classifier else y
    both = kind, getattr(sklearn.tree, kind.__name__)
    ours, theirs = (k(criterion=criterion, min_samples_leaf=8, **rules).fit(X, y, w) for k in both)
    assert ours.get_n_leaves() == theirs.get_n_leaves() > 1
    for field in "threshold", "impurity", "n_node_samples", "weighted_n_node_samples", "feature":
        assert_allclose(*(np.sort(getattr(m.tree_, field)) for m in (ours, theirs)), atol=1e-9)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    assert_array_equal(ours.decision_path(X).sum(1), theirs.decision_path(X).sum(1))


def test_rounding_in_real_weights_never_splits_a_pure_node():
    X, y, w = regression()
    y = np.digitize(y, [2, 2.7])
    model = Classifier(min_samples_leaf=8).fit(X, y, w)
    classes_in_node = (model.decision_path(X).T @ np.eye(3)[y] > 0).sum(1)
    assert (classes_in_node == 1).any()
    assert (classes_in_node[model.tree_.children_left >= 0] > 1).all()


@pytest.mark.parametrize(
    "x",
    [
        1_700_000_000_000 + np.arange(4),
        np.float32(1000) + np.spacing(np.float32(1000)) * np.arange(4, dtype=np.float32),
        1000 + np.spacing(1000.0) * np.arange(4),
        np.finfo(np.float32).smallest_subnormal * np.array([-8, 0, 8, 16], np.float32),
        5e-324 * np.array([-1, 0, 1, 2]),
        np.array([-1.7e308, 1e308, 1.5e308, 1.7e308]),
    ],
    ids=["timestamps", "float32", "float64", "subnormal32", "subnormal64", "huge"],
)
def test_neighbouring_values_stay_apart(x):
    assert_array_equal(Classifier().fit(x[:, None], [0, 1, 0, 1]).predict(x[:, None]), [0, 1, 0, 1])


def test_merged_integers_get_a_warning():
    with pytest.warns(UserWarning, match="beyond 2"):
        Classifier().fit(column(2**60 + np.arange(4), np.int64), [0, 0, 1, 1])


def test_units_offsets_and_outliers_of_the_target_change_nothing():
    X, y, w = regression()
    expected = Regressor(max_depth=3).fit(X, y, w).predict(X)
    for scale in 2.0**-400, 2.0**400:
        assert_allclose(
            Regressor(max_depth=3).fit(X, y * scale, w / scale).predict(X) / scale, expected
        )
    assert_allclose(Regressor(max_depth=3).fit(X, y + 1e9, w).predict(X) - 1e9, expected, atol=1e-6)
    spoilt = Regressor(max_depth=4).fit(
        np.vstack([X, [-9] * 3]), np.append(y, 1e18), np.append(w, 1)
    )
    assert_allclose(spoilt.predict(X), expected)


def test_very_uneven_weights_keep_every_node_right():
    X, y, _ = regression()
    y, w = (y > 2.3).astype(int), 10.0 ** np.random.default_rng(0).uniform(-40, 0, len(y))
    model = Classifier().fit(X, y, w)
    masks = model.decision_path(X).toarray().T > 0
    assert_allclose(model.tree_.impurity, [impurity("gini", y[m], w[m]) for m in masks], atol=1e-9)
    assert_array_equal(model.predict(X), y)


def test_a_chain_deeper_than_pythons_stack():
    X, y = column(range(1100)), np.arange(1100) % 2
    model = Classifier().fit(X, y)
    assert model.get_depth() == 1099 and model.score(X, y) == 1


def test_several_targets():
    X, y, w = regression()
    y = np.column_stack([y, 3 * X[:, 2]])
    ours, theirs = (
        k(max_depth=3).fit(X, y, w) for k in (Regressor, sklearn.tree.DecisionTreeRegressor)
    )
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.slow
def test_thousands_of_targets():
    """From 4,096 elements XLA hands a reduction to a library, which native code cannot call."""
    X, y = np.arange(8.0)[:, None], np.random.default_rng(0).normal(size=(8, 5000))
    assert_allclose(Regressor().fit(X, y).predict(X), y)


def test_linear_leaves_fit_a_broken_line_in_any_units():
    X = regression()[0].astype(float)
    y = np.where(X[:, 0] > 0, 20 + 2 * X[:, 1], -X[:, 2])
    X = X * [1, 1e-6, 1e6] + [0, 0, 1.7e9]
    assert_allclose(Regressor(max_depth=1, leaf_model="linear").fit(X, y).predict(X), y, atol=1e-3)


@pytest.mark.parametrize("graft", [False, True])
def test_pruning_by_parameter_and_by_method(graft):
    X, y, _ = regression(400)
    y = np.where(y > 2.3, "high", "low")
    full = Classifier(graft=graft).fit(X[:200], y[:200])
    pruned = full.prune(X[200:], y[200:], X_train=X[:200], y_train=y[:200])
    assert pruned.get_n_leaves() < full.get_n_leaves() and full.score(X[:200], y[:200]) == 1
    assert pruned.score(X[200:], y[200:]) > full.score(X[200:], y[200:])
    rules = {"graft": graft, "random_state": 0}
    once = Classifier(pruning="reduced_error", **rules).fit(X, y)
    twice = Classifier(
        pruning=["reduced_error", "critical_value"], critical_fraction=0.4, **rules
    ).fit(X, y)
    assert once.tree_.n_node_samples[0] == 300 and twice.get_n_leaves() < once.get_n_leaves()
    if graft:
        with pytest.raises(ValueError, match="X_train"):
            full.prune(X, y)
