"""Other libraries' tools, and the parts of scikit-learn's trees that they lean on."""

import numpy as np
import pytest
import sklearn.tree
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris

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
    assert not isinstance(model, type(twin))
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
    for model in jaxml.DecisionTreeClassifier(), jaxml.RandomForestRegressor(2):
        with pytest.raises(TypeError, match=r"explain\.shap_values.*to_sklearn"):
            shap.TreeExplainer(model.fit(X, Y))


def test_a_forest_names_its_kind_of_tree():
    assert type(jaxml.RandomForestRegressor().estimator) is jaxml.DecisionTreeRegressor
    assert type(jaxml.ExtraTreesClassifier().estimator) is jaxml.ExtraTreeClassifier
