"""Other libraries' tools, and the parts of scikit-learn's trees that they lean on."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.inspection import partial_dependence

import jaxml

X, Y = load_iris(return_X_y=True)
X = X.astype(np.float32)
TOOLS = [
    sklearn.tree.export_text,
    sklearn.tree.export_graphviz,
    lambda model: [
        a.get_text()
        for a in sklearn.tree.plot_tree(model, ax=FigureCanvasAgg(Figure()).figure.subplots())
    ],
]


@pytest.mark.parametrize("kind", [jaxml.DecisionTreeClassifier, jaxml.DecisionTreeRegressor])
def test_a_tree_is_drawn_and_walked_as_scikit_learns_is(kind):
    model = kind(max_depth=3).fit(X, Y)
    twin = jaxml.export.to_sklearn(model)
    for tool in TOOLS:
        assert tool(model) == tool(twin)
    assert isinstance(model, type(twin)) and model.__class__ is kind
    assert_array_equal(model.tree_.apply(X), twin.tree_.apply(X))
    assert_array_equal(model.tree_.predict(X), twin.tree_.predict(X))
    assert (model.tree_.decision_path(X) != twin.tree_.decision_path(X)).nnz == 0


@pytest.mark.parametrize("tool", TOOLS)
def test_a_categorical_split_is_not_drawn_wrongly(tool):
    model = jaxml.DecisionTreeClassifier(categorical_features=[0]).fit(Y[:, None], Y)
    with pytest.raises(ValueError, match="format_tree"):
        tool(model)


def test_shaps_explainer_is_told_what_to_call():
    shap = pytest.importorskip("shap")
    with pytest.raises(TypeError, match=r"explain\.shap_values.*to_sklearn"):
        shap.TreeExplainer(jaxml.DecisionTreeClassifier().fit(X, Y))


@pytest.mark.parametrize("features", [[2], [0, 3]])
def test_partial_dependence_of_a_regression_tree_is_scikit_learns(features):
    model = jaxml.DecisionTreeRegressor().fit(X.astype(float), X[:, 1] + Y, 1 + Y)
    found, expected = (
        partial_dependence(one, X.astype(float), features, grid_resolution=7)["average"]
        for one in (model, jaxml.export.to_sklearn(model))
    )
    assert np.ptp(expected) > 0.1
    assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("leaf_model", ["constant", "linear"])
@pytest.mark.parametrize("column", ["x", "kind"])
def test_partial_dependence_follows_levels_linear_leaves_and_every_output(column, leaf_model):
    """In a full grid of independent columns, the weights in the nodes are the rows' own shares."""
    frame = pd.DataFrame({"x": np.arange(36.0) % 12, "kind": np.repeat(list("abc"), 12)})
    y = np.column_stack([frame.x**2 * (frame.kind == "b"), frame.x + (frame.kind == "c")])
    model = jaxml.DecisionTreeRegressor(max_depth=3, leaf_model=leaf_model).fit(frame, y)
    found, expected = (
        partial_dependence(model, frame, [column], categorical_features=["kind"], method=method)
        for method in ("auto", "brute")
    )
    assert_allclose(found["average"], expected["average"], atol=1e-9)


def test_a_forest_names_its_kind_of_tree():
    assert type(jaxml.RandomForestRegressor().estimator) is jaxml.DecisionTreeRegressor
    assert type(jaxml.ExtraTreesClassifier().estimator) is jaxml.ExtraTreeClassifier
