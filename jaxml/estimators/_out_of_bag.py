"""A forest's out-of-bag attributes and importances."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from jaxml._data import likeliest, place_labels, read_labels, read_targets, side_by_side
from jaxml._grower import densify
from jaxml._nodes import HeldTrees, Tree
from jaxml.estimators._tree_based import Data, as_predicted
from jaxml.forest import OutOfBag, permutation_importance


def _accuracy(y: NDArray, predicted: NDArray) -> float:
    return float(np.mean((y == predicted).reshape(len(y), -1).all(1)))


def _r2(y: NDArray, predicted: NDArray) -> float:
    # The metrics are slow to import, and most fits need none.
    from sklearn.metrics import r2_score

    return r2_score(y, predicted)


def attributes(forest: Any, data: Data, weight: NDArray) -> dict[str, Any]:
    """`oob_score_`, `oob_curve_` and the predictions. Rows never out of bag are not scored."""
    classifier, counts = is_classifier(forest), forest._counts(data.X)
    default = _accuracy if classifier else _r2
    metric = forest.oob_score if callable(forest.oob_score) else default
    places = data.outputs and [np.arange(len(own)) for own in data.outputs]

    def predictions(values: NDArray) -> NDArray:
        return likeliest(values, places) if places else as_predicted(values)

    curve, y = [], predictions(data.y) if data.classes is None else data.y
    found, leaves = OutOfBag(len(y), forest._model.n_values), forest._leaves_in_turn(data.X)
    for values, leaf, count in zip(forest._averaged_values(), leaves, counts, strict=True):
        out = np.flatnonzero(count == 0)
        found.add(out, values.take(leaf[out], axis=0))
        scored = np.flatnonzero((found.n_trees > 0) & (weight > 0))
        predicted = predictions(found.mean[scored]) if data.classes is None else found.best[scored]
        try:
            curve.append(metric(y[scored], predicted) if len(scored) > 1 else np.nan)
        except ValueError:
            # The first trees may leave out too few rows for the user's metric.
            if len(curve) == len(forest._model) - 1:
                raise
            curve.append(np.nan)
    if n_unscored := np.count_nonzero(weight) - len(scored):
        message = (
            f"{n_unscored} rows were never out of bag, and are left out of oob_score_. Grow "
            "more trees."
        )
        warnings.warn(message, UserWarning, stacklevel=2)
    name = "oob_decision_function_" if classifier else "oob_prediction_"
    result = found.mean if classifier else as_predicted(found.mean)
    if places:
        result = side_by_side(result, places).transpose(0, 2, 1)
    return {"oob_score_": float(curve[-1]), "oob_curve_": np.array(curve, np.float64), name: result}


def importances(forest: Any, X: Any, y: Any, random_state: Any) -> NDArray:
    X, classifier = forest._encode(X), is_classifier(forest)
    counts, X = forest._counts(X), np.asarray(densify(X))
    y = (
        place_labels(read_labels(y, len(X)), forest.classes_)
        if classifier
        else read_targets(y, len(X))
    )
    weight = vars(forest)["_bags"][-1].weight
    present = np.ones(len(X), bool) if weight is None else weight > 0
    variance = np.where(y[present].var(0) > 0, y[present].var(0), np.inf)

    def error(tree: Tree, rows: NDArray, leaves: NDArray) -> float:
        if classifier:
            return 1 - _accuracy(y[rows], np.asarray(tree.label)[leaves])
        return float(np.mean((y[rows] - tree.value[leaves]) ** 2 / variance))

    def walk(tree: Tree) -> Callable[[NDArray], NDArray]:
        alone = HeldTrees([tree])
        return lambda table: forest._leaves(table, alone)[0]

    left_out = (np.flatnonzero((count == 0) & present) for count in counts)
    random = check_random_state(random_state)
    return permutation_importance(forest._model.compact, left_out, X, error, walk, random)
