"""jaxml's fitted estimators as scikit-learn's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import ensemble, linear_model
from sklearn import tree as sklearn_tree
from sklearn.tree._tree import NODE_DTYPE
from sklearn.tree._tree import Tree as SklearnTree

from jaxml._nodes import Tree
from jaxml.estimators import LogisticRegression, TreeView
from jaxml.export._plain import check_estimator, check_plain_columns, check_trees, trees_for_float32

_SHARED = (
    "n_features_in_",
    "feature_names_in_",
    "classes_",
    "n_classes_",
    "n_outputs_",
    "max_features_",
)
_RESULTS = ("intercept_", "n_iter_", "oob_score_", "oob_prediction_", "oob_decision_function_")


def _table(tree: Tree, outputs: list[NDArray] | None) -> Any:
    view = TreeView(tree, outputs)
    nodes = np.zeros(view.node_count, NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = view.children_left, view.children_right
    for name in (
        "feature",
        "threshold",
        "impurity",
        "n_node_samples",
        "weighted_n_node_samples",
        "missing_go_to_left",
    ):
        nodes[name] = getattr(view, name)
    sizes: list[Any] = [view.n_features, np.array(view.n_classes), view.n_outputs]
    if "split_kind" in NODE_DTYPE.names:  # scikit-learn 1.10 has categorical splits of its own
        nodes["split_kind"] = np.where(view.children_left < 0, -1, 0)
        sizes.append(np.full(view.n_features, -1, np.intp))
    table = SklearnTree(*sizes)
    table.__setstate__(
        {
            "max_depth": view.max_depth,
            "node_count": view.node_count,
            "nodes": nodes,
            "values": np.array(view.value),
        }
    )
    return table


def _twin(model: Any, module: Any) -> Any:
    """scikit-learn's estimator of the same name, with the parameters and attributes in common."""
    twin = next(
        getattr(module, k.__name__)() for k in type(model).__mro__ if hasattr(module, k.__name__)
    )
    own = model.get_params(deep=False)
    common = set(own) & set(twin.get_params()) - {
        "categorical_features",
        "solver",
        "C",
        "alpha",
        "penalty",
    }
    if not isinstance(own.get("criterion"), str) or own["criterion"] == "custom":
        common.discard("criterion")
    if (named := model._columns.by_place("monotonic_cst", own.get("monotonic_cst"))) is not None:
        own["monotonic_cst"] = [named.get(j, 0) for j in range(model.n_features_in_)]
    twin.set_params(**{name: own[name] for name in common})
    vars(twin).update(
        {
            name: np.copy(v) if isinstance(v, np.ndarray) else v
            for name, v in vars(model).items()
            if name in _SHARED + _RESULTS
        }
    )
    if hasattr(twin, "categorical_features"):
        twin.is_categorical_ = twin._preprocessor = None
    return twin


def to_sklearn(model: Any) -> Any:
    """The fitted scikit-learn estimator that predicts the same.

    Its trees round their input to float32. Predictions are equal for float32 input if the model
    was fitted on that, and otherwise for decimals of up to seven digits.
    """
    check_estimator(model)
    check_plain_columns(model, "scikit-learn")
    if isinstance(model, LogisticRegression):
        twin, (alpha, l1_ratio) = _twin(model, linear_model), model._penalty()
        strength = (
            {"alpha": alpha} if hasattr(twin, "alpha") else {"C": 1 / alpha if alpha else np.inf}
        )
        twin.set_params(**strength, l1_ratio=l1_ratio, solver="saga" if l1_ratio else "lbfgs")
        twin.coef_ = np.array(model._dense_coef())
        if len(model.classes_) == 1:
            raise ValueError("scikit-learn cannot express a LogisticRegression of one class.")
        return twin
    check_trees(model, "scikit-learn")
    refusal = (
        "scikit-learn reads float32, which cannot tell apart the sides of some splits in the "
        "columns {}. Subtract an offset from those or round them, and refit; or use to_onnx."
    )
    trees = trees_for_float32(model, model._as_averaged(), refusal)
    tables = (_table(tree, model._outputs) for tree in trees)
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
