"""Converting fitted estimators to scikit-learn's, and back."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import ensemble, linear_model
from sklearn import tree as sklearn_tree
from sklearn.base import is_classifier
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as SklearnTree
from sklearn.utils.validation import check_is_fitted

from jaxml import estimators
from jaxml._data import Columns
from jaxml._host import HeldTrees
from jaxml._nodes import Nodes, Tree, blank_tree, node_arrays, number_children
from jaxml.estimators import (
    AutoForest,
    FittedLinear,
    FittedTrees,
    LinearModel,
    LogisticRegression,
    TreeModel,
    TreeView,
    penalty_of,
    record_of,
    set_fitted,
)
from jaxml.export._plain import check_estimator, check_plain_columns, check_trees, trees_for_float32

_SHARED = (
    *("classes_", "n_classes_", "n_outputs_", "max_features_", "intercept_", "n_iter_"),
    *("oob_score_", "oob_prediction_", "oob_decision_function_"),
)
"""The attributes that both libraries set alike."""
_BY_NODE = "feature", "threshold", "impurity", "n_node_samples", "weighted_n_node_samples"


def _table(tree: Nodes, outputs: list[NDArray] | None) -> Any:
    view = TreeView(tree, outputs)
    nodes = np.zeros(view.node_count, NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = view.children_left, view.children_right
    for name in *_BY_NODE, "missing_go_to_left":
        nodes[name] = getattr(view, name)
    sizes: list[Any] = [view.n_features, np.array(view.n_classes), view.n_outputs]
    if "split_kind" in NODE_DTYPE.names:  # scikit-learn 1.10 has categorical splits of its own
        nodes["split_kind"] = np.where(view.children_left < 0, -1, 0)
        sizes.append(np.full(view.n_features, -1, np.intp))
    table = SklearnTree(*sizes)
    state = {"max_depth": view.max_depth, "node_count": view.node_count}
    table.__setstate__(state | {"nodes": nodes, "values": np.array(view.value)})
    return table


def _copies(model: Any, *names: str) -> dict[str, Any]:
    return {name: copy.copy(vars(model)[name]) for name in names if name in vars(model)}


def _twin(model: Any, module: Any) -> Any:
    """scikit-learn's estimator of the same name, with the parameters and attributes in common."""
    twin = next(
        getattr(module, k.__name__)() for k in type(model).__mro__ if hasattr(module, k.__name__)
    )
    own = model.get_params(deep=False)
    differing = {"categorical_features", "solver", "C", "alpha", "penalty"}
    common = set(own) & set(twin.get_params()) - differing
    if not isinstance(own.get("criterion"), str) or own["criterion"] == "custom":
        common.discard("criterion")
    named = record_of(model).columns.by_place("monotonic_cst", own.get("monotonic_cst"))
    if named is not None:
        own["monotonic_cst"] = [named.get(j, 0) for j in range(model.n_features_in_)]
    twin.set_params(**{name: own[name] for name in common})
    vars(twin).update(_copies(model, *_SHARED, "n_features_in_", "feature_names_in_"))
    if hasattr(twin, "categorical_features"):
        twin.is_categorical_ = twin._preprocessor = None
    return twin


def to_sklearn(model: Any) -> Any:
    """The fitted scikit-learn estimator that predicts the same.

    Its trees round their input to float32. Predictions are equal for float32 input if the model
    was fitted on that, and otherwise for decimals of up to seven digits.
    """
    check_estimator(model)
    if isinstance(model, AutoForest):
        raise ValueError("scikit-learn has no estimator like an automatic forest. Use to_onnx.")
    check_plain_columns(model, "scikit-learn")
    if isinstance(model, LogisticRegression):
        twin, (alpha, l1_ratio) = _twin(model, linear_model), penalty_of(model)
        strength = (
            {"alpha": alpha} if hasattr(twin, "alpha") else {"C": 1 / alpha if alpha else np.inf}
        )
        twin.set_params(**strength, l1_ratio=l1_ratio, solver="saga" if l1_ratio else "lbfgs")
        twin.coef_ = np.array(LinearModel(model).coef)
        if len(model.classes_) == 1:
            raise ValueError("scikit-learn cannot express a LogisticRegression of one class.")
        return twin
    check_trees(fitted := TreeModel(model), "scikit-learn")
    refusal = (
        "scikit-learn reads float32, which cannot tell apart the sides of some splits in the "
        "columns {}. Subtract an offset from those or round them, and refit; or use to_onnx."
    )
    pairs = zip(trees_for_float32(fitted, refusal), fitted.values(), strict=True)
    tables = (_table(tree.replace(value=value), fitted.outputs) for tree, value in pairs)
    if not hasattr(model, "n_estimators"):
        twin = _twin(model, sklearn_tree)
        twin.tree_ = next(tables)
        return twin
    twin = _twin(model, ensemble)
    twin.estimator_ = twin.estimator
    twin.estimators_ = [_twin(one, sklearn_tree) for one in model.estimators_]
    for one, table in zip(twin.estimators_, tables, strict=True):
        one.tree_ = table
        vars(one).pop("feature_names_in_", None)
    return twin


def _without_rounding(threshold: NDArray) -> NDArray:
    """The cut on float64 that matches scikit-learn's, which first rounds a value to float32."""
    with np.errstate(over="ignore"):
        nearest = threshold.astype(np.float32)
        below = np.where(nearest > threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        middle = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(middle.astype(np.float32) > below, np.nextafter(middle, -np.inf), middle)


def _tree(table: Any, classifier: bool) -> Tree:
    levels = [np.zeros(1, np.intp)]
    while len(splits := levels[-1][table.children_left[levels[-1]] >= 0]):
        levels.append(
            np.column_stack([table.children_left[splits], table.children_right[splits]]).ravel()
        )
    order = np.concatenate(levels)
    split, value = table.children_left[order] >= 0, table.value[order]
    value = value[:, np.arange(table.max_n_classes) < table.n_classes[:, None]]
    classifier &= table.n_outputs == 1
    tree = blank_tree(len(order), value.shape[1], 0, np.zeros)
    fields = {
        "feature": table.feature[order] * split,
        "threshold": np.where(split, _without_rounding(table.threshold[order]), 0),
        "left": number_children(split),
        "missing_left": table.missing_go_to_left[order] * split,
        "value": value,
        "label": value.argmax(1) * classifier,
        "impurity": table.impurity[order],
        "weight": table.weighted_n_node_samples[order],
        "n_rows": table.n_node_samples[order],
        "depth": np.repeat(np.arange(len(levels)), list(map(len, levels))),
    }
    for name, values in fields.items():
        node_arrays(tree)[name][:] = values
    return tree.replace(
        n_nodes=np.int32(len(order)), n_features=int(table.n_features), classifier=classifier
    )


def from_sklearn(model: Any) -> Any:
    """The fitted jaxml estimator that predicts the same as scikit-learn's of that name."""
    names = (
        kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("sklearn.")
    )
    name = next((name for name in names if name in estimators.__all__), None)
    if name is None:
        raise ValueError(
            f"from_sklearn takes scikit-learn's {', '.join(estimators.__all__)}, not "
            f"{type(model).__name__}."
        )
    check_is_fitted(model)

    if getattr(model, "is_categorical_", None) is not None:
        raise ValueError(
            "from_sklearn cannot convert a model with categorical_features. Fit jaxml's on "
            "the data."
        )

    twin = getattr(estimators, name)()
    given, own = model.get_params(deep=False), set(twin.get_params()) - {"categorical_features"}
    given = {
        k: v
        for k, v in given.items()
        if k in own and not (isinstance(v, str) and v == "deprecated")
    }
    # A strength of 1 is left unset, so that either C or alpha can be set later.
    twin.set_params(**given | {name: None for name in ("C", "alpha") if given.get(name) == 1})
    attributes = _copies(model, *_SHARED, "coef_")
    named = tuple(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
    # Its trees have rounded their table to float32.
    single = name != "LogisticRegression" or model.coef_.dtype == np.float32
    columns = Columns(int(model.n_features_in_), named, single=single)
    if name == "LogisticRegression":
        return set_fitted(twin, FittedLinear(columns), **attributes)
    trees = [
        _tree(one.tree_, is_classifier(model)) for one in getattr(model, "estimators_", [model])
    ]
    if hasattr(model, "estimators_"):
        attributes["estimators_features_"] = [np.arange(model.n_features_in_)] * len(trees)
    return set_fitted(twin, FittedTrees(columns, HeldTrees(trees)), **attributes)
