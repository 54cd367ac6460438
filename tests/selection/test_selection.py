import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import messy_table
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit

import jaxml

X, Y, _ = messy_table("gini", 0)
DEPTHS = {"max_depth": [1, 3, None]}


@pytest.mark.parametrize(
    ("model", "grid", "options"),
    [
        (
            jaxml.DecisionTreeClassifier(),
            DEPTHS | {"ccp_alpha": [0, 0.01], "min_samples_leaf": [1, 0.1]},
            {},
        ),
        (
            jaxml.DecisionTreeClassifier(class_weight="balanced"),
            [DEPTHS, {"max_leaf_nodes": [4]} | DEPTHS],
            {"scoring": ["accuracy", "f1_macro"]},
        ),
        (
            jaxml.DecisionTreeRegressor(categorical_features=[3]),
            DEPTHS,
            {"cv": ShuffleSplit(3, train_size=12, random_state=0)},
        ),
        (jaxml.DecisionTreeClassifier(pruning="reduced_error", random_state=0), DEPTHS, {}),
        (jaxml.RandomForestClassifier(random_state=0), DEPTHS | {"n_estimators": [2, 5]}, {}),
        (jaxml.LogisticRegression(), {"C": [0.01, 1]}, {"scoring": "neg_log_loss"}),
    ],
)
def test_a_sweep_equals_a_grid_search(model, grid, options):
    table = np.nan_to_num(X) if "C" in grid else X
    expected = GridSearchCV(model, grid, refit=False, **options).fit(table, Y).cv_results_
    found = jaxml.selection.sweep(model, table, Y, grid, **options)
    assert found.keys() == expected.keys() and found["params"] == expected["params"]
    for name in found:
        if "test" in name:
            assert_allclose(found[name], expected[name], rtol=1e-12)


def test_groups_and_weights_go_where_a_grid_search_sends_them():
    given = {"groups": np.arange(len(Y)) % 7, "sample_weight": 1.0 + np.arange(len(Y)) % 3}
    model, cv = jaxml.DecisionTreeClassifier(), GroupKFold(3)
    expected = GridSearchCV(model, DEPTHS, cv=cv, refit=False).fit(X, Y, **given).cv_results_
    found = jaxml.selection.sweep(model, X, Y, DEPTHS, cv=cv, **given)
    assert_allclose(found["mean_test_score"], expected["mean_test_score"], rtol=1e-12)


def test_a_sweep_ranks_once_and_grows_once_a_fold(monkeypatch):
    calls = []
    for owner, name in (jaxml.RandomForestClassifier, "_read"), (jaxml.estimators.Data, "grow"):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, n=name, m=method: calls.append(n) or m(*a))
    jaxml.selection.sweep(
        jaxml.RandomForestClassifier(), X, Y, DEPTHS | {"n_estimators": [2, 5]}, cv=3
    )
    assert calls == ["_read", "grow", "grow", "grow"]


def test_evaluate_fits_any_model_in_place():
    class First:
        def fit(self, X, y):
            self.label = y[0]

        def predict(self, X):
            return [self.label] * len(X)

    model = First()
    assert_array_equal(jaxml.evaluate(model, X[:4], X[:2], list("aaab"), list("ab")), (0.75, 0.5))
    assert model.label == "a"
    score = jaxml.evaluate(jaxml.DecisionTreeRegressor(), [[0], [1]], [[0], [1]], [0, 2], [0, 4])
    assert (score.train, score.test) == (1, 0.5)
