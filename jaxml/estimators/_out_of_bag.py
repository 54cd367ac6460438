"""Scoring a forest on the rows that its trees did not draw."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state

from jaxml._data import densify, place_labels, read_labels, read_targets
from jaxml._nodes import HeldTrees
from jaxml.estimators._tree_based import Data, as_predicted
from jaxml.forest import running_out_of_bag


def _accuracy(y: NDArray, predicted: NDArray) -> float:
    return float(np.mean(y == predicted))


def attributes(forest: Any, data: Data, weight: NDArray) -> dict[str, Any]:
    """`oob_score_`, `oob_curve_` and the predictions. Rows never out of bag are not scored."""
    classifier, leaves = data.classes is not None, forest._leaves(data.X)
    metric = (
        forest.oob_score if callable(forest.oob_score) else _accuracy if classifier else r2_score
    )
    values = (tree.value for tree in forest._as_averaged())
    curve, y = [], data.y if classifier else as_predicted(data.y)
    for mean in running_out_of_bag(values, leaves, forest._counts(len(y))):
        scored = ~np.isnan(mean[:, 0]) & (weight > 0)
        predicted = mean[scored].argmax(1) if classifier else as_predicted(mean[scored])
        try:
            curve.append(metric(y[scored], predicted) if scored.sum() > 1 else np.nan)
        except ValueError:
            # The first trees may leave out too few rows for the user's metric.
            if len(curve) == len(leaves) - 1:
                raise
            curve.append(np.nan)
    if n_unscored := np.count_nonzero(weight) - scored.sum():
        message = (
            f"{n_unscored} rows were never out of bag, and are left out of oob_score_. Grow "
            "more trees."
        )
        warnings.warn(message, UserWarning, stacklevel=2)
    name, result = (
        ("oob_decision_function_", mean) if classifier else ("oob_prediction_", as_predicted(mean))
    )
    return {"oob_score_": float(curve[-1]), "oob_curve_": np.array(curve, np.float64), name: result}


def permutation_importance(forest: Any, X: Any, y: Any, random_state: Any) -> NDArray:
    X, random = np.asarray(densify(forest._encode(X))), check_random_state(random_state)
    classifier, counts = forest._model.classifier, forest._counts(len(X))
    y = (
        place_labels(read_labels(y, len(X)), forest.classes_)
        if classifier
        else read_targets(y, len(X))
    )
    weight = vars(forest)["_bags"][-1].weight
    present = np.ones(len(X), bool) if weight is None else weight > 0
    variance = np.where(y[present].var(0) > 0, y[present].var(0), np.inf)

    def error(part: HeldTrees, rows: NDArray, y: NDArray) -> float:
        (leaves,), (tree,) = forest._leaves(rows, part), part.compact
        if classifier:
            return 1 - _accuracy(y, tree.label[leaves])
        return float(np.mean((y - tree.value[leaves]) ** 2 / variance))

    rises = []
    for tree, count in zip(forest._model.compact, counts, strict=True):
        out = (count == 0) & present
        if not out.any():
            continue
        rows, rise = X[out], np.zeros(X.shape[1])
        part = HeldTrees([tree])
        base = error(part, rows, y[out])
        for column in np.unique(tree.feature[tree.left > 0]):
            kept = rows[:, column].copy()
            rows[:, column] = random.permutation(kept)
            rise[column] = error(part, rows, y[out]) - base
            rows[:, column] = kept
        rises.append(rise)
    if not rises:
        raise ValueError("No row is out of bag. Fit with bootstrap=True.")
    return np.mean(rises, axis=0)
