"""scikit-learn's fitted estimators as jaxml's."""

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from jaxml import estimators
from jaxml._data import Columns
from jaxml._nodes import HeldTrees, Tree, blank_tree, node_arrays, number_children

_ATTRIBUTES = (
    *("classes_", "n_classes_", "n_outputs_", "max_features_", "coef_", "intercept_", "n_iter_"),
    *("oob_score_", "oob_prediction_", "oob_decision_function_"),
)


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
    attributes = {name: copy.copy(vars(model)[name]) for name in _ATTRIBUTES if name in vars(model)}
    if name != "LogisticRegression":
        trees = [
            _tree(one.tree_, is_classifier(model)) for one in getattr(model, "estimators_", [model])
        ]
        attributes["_model"] = HeldTrees(trees)
        if hasattr(model, "estimators_"):
            attributes |= {
                "_bags": [],
                "estimators_features_": [np.arange(model.n_features_in_)] * len(trees),
            }
    named = tuple(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None
    # Its trees have rounded their table to float32.
    single = name != "LogisticRegression" or model.coef_.dtype == np.float32
    return twin._set_fitted(Columns(int(model.n_features_in_), named, single=single), **attributes)
