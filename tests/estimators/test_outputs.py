"""Models of several outputs."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_same

import jaxml
from jaxml._grower.statistics import FEW_STATISTICS

R = np.random.default_rng(0)
X, W = R.normal(size=(300, 3)).astype(np.float32), R.uniform(0.5, 2, 300)
NOISY = X + R.normal(size=X.shape) / 2
Y = np.column_stack(
    [
        np.where(NOISY[:, 0] > 0, "up", "down"),
        np.array(list("abc"))[np.digitize(NOISY[:, 1], [-1, 0])],
    ]
)


@pytest.mark.parametrize(
    ("criterion", "class_weight"),
    [("gini", None), ("entropy", [{"up": 3, "down": 1}, {"a": 2, "b": 1, "c": 1}])],
)
@pytest.mark.slow
def test_without_ties_the_tree_is_scikit_learns_in_both_forms(criterion, class_weight, gpu_form):
    rules = {
        "criterion": criterion,
        "max_depth": 4,
        "min_samples_leaf": 9,
        "class_weight": class_weight,
    }
    ours, theirs = (m.DecisionTreeClassifier(**rules).fit(X, Y, W) for m in (jaxml, sklearn.tree))
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_allclose(
        np.hstack(ours.predict_proba(X)), np.hstack(theirs.predict_proba(X)), atol=1e-12
    )
    assert_allclose(ours.tree_.predict(X), theirs.tree_.predict(X), atol=1e-12)
    assert ours.tree_.impurity[0] == pytest.approx(theirs.tree_.impurity[0])
    assert "up, c" in jaxml.display.format_tree(ours)
    expected = ours.model_
    with gpu_form():
        assert_same(ours.fit(X, Y, W).model_, expected)


def test_each_column_of_a_frame_keeps_its_type():
    y = pd.DataFrame({"word": Y[:, 0], "number": np.unique(Y[:, 1], return_inverse=True)[1]})
    model = jaxml.DecisionTreeClassifier().fit(X, y)
    assert (
        model.predict(X).tolist() == y.to_numpy().tolist() and model.classes_[1].dtype.kind == "i"
    )


def test_a_forest_is_scored_saved_exported_and_explained(tmp_path):
    model = jaxml.RandomForestClassifier(30, oob_score=True, random_state=0).fit(X, Y)
    labels, shares = model.predict(X), np.hstack(model.predict_proba(X))
    assert (
        model.n_classes_ == [2, 3] and (labels == Y).mean() > 0.99 and 0.4 < model.oob_score_ < 0.8
    )
    assert model.oob_decision_function_.shape == (300, 3, 2)
    assert_allclose(np.mean([np.hstack(tree.predict_proba(X)) for tree in model], 0), shares)
    jaxml.save(model, tmp_path / "model")
    twin = jaxml.export.to_sklearn(model)
    for other in jaxml.load(tmp_path / "model"), twin, jaxml.export.from_sklearn(twin):
        assert_array_equal(other.predict(X), labels)
        assert_allclose(np.hstack(other.predict_proba(X)), shares)
    session = onnxruntime.InferenceSession(jaxml.export.to_onnx(model).SerializeToString())
    assert_array_equal(session.run(None, {"X": X})[0], labels)
    values, base = jaxml.explain.shap_values(model, X[:9])
    assert_allclose(base + values.sum(1), shares[:9], atol=1e-9)


@pytest.mark.parametrize(
    "rule",
    [{"voting": "hard"}, {"class_weight": {"up": 2}}, {"class_weight": "balanced_subsample"}],
    ids=str,
)
def test_what_needs_one_output_is_refused(rule):
    with pytest.raises(ValueError, match=next(iter(rule))):
        jaxml.RandomForestClassifier(**rule).fit(X, Y)


@pytest.mark.parametrize("n_outputs", [FEW_STATISTICS, FEW_STATISTICS + 1])
@pytest.mark.slow
def test_regression_on_either_side_of_the_outputs_that_a_kernel_unrolls(n_outputs):
    targets = NOISY @ np.random.default_rng(1).normal(size=(3, n_outputs))
    ours, theirs = (m.DecisionTreeRegressor(min_samples_leaf=4) for m in (jaxml, sklearn.tree))
    assert_allclose(ours.fit(X, targets, W).predict(X), theirs.fit(X, targets, W).predict(X))
