"""Choosing a model's settings, and predicting rows that it has not seen."""

import warnings
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from jaxml._data import place_labels
from jaxml.cli._console import note
from jaxml.cli._dataset import Dataset
from jaxml.cli._scores import Predictions
from jaxml.estimators import AutoForest

FEWEST_ROWS = 10
_ROWS_FOR_FOLDS = 5_000
_RARE = 0.4
"""A class is rare if it has less than this much of an even share."""

_GRIDS: dict[str, dict[str, list[Any]]] = {
    "forest": {"max_features": ["sqrt", 0.5, 1.0], "min_samples_leaf": [1, 3, 10]},
    "tree": {"max_depth": [2, 3, 4, 6, 8, 12, None], "min_samples_leaf": [1, 3, 10, 30]},
    "logistic": {"C": [0.001, 0.01, 0.1, 1.0, 10.0, 100.0]},
}
_FOR_A_RARE_CLASS: dict[str, dict[str, list[Any]]] = {
    "forest": {"min_samples_leaf": [1, 10, 30], "class_weight": [None, "balanced_subsample"]},
    "tree": {"class_weight": [None, "balanced"]},
    "logistic": {"class_weight": [None, "balanced"]},
}
"""Without weights, a model seldom predicts such a class."""


def classes_of(data: Dataset) -> list[Any] | None:
    return sorted(set(data.y.tolist())) if data.classification else None


def guess_of(data: Dataset) -> Predictions:
    """The constant one."""
    if not (classes := classes_of(data)):
        return Predictions(data.y, data.y).constant()
    y = place_labels(data.y, np.array(classes, data.y.dtype))
    return Predictions(y, np.broadcast_to(0.0, (len(y), len(classes))), classes).constant()


def has_a_rare_class(data: Dataset) -> bool:
    sizes = list(Counter(data.y.tolist()).values()) if data.classification else [len(data.y)]
    return min(sizes) * len(sizes) < _RARE * len(data.y)


def folds_of(data: Dataset) -> tuple[list[tuple[NDArray, NDArray]], str]:
    """Five pairs of training and test rows, or one for a large table, and their description."""
    # This takes most of a second to import, and a forest is judged without it.
    from sklearn import model_selection

    splitter, n_folds, whole = model_selection.KFold, 5, ""
    if data.groups is not None:
        splitter, whole = model_selection.GroupKFold, " by whole groups"
        n_folds = min(len(set(data.groups.tolist())), 5)
    elif has_a_rare_class(data) and max(Counter(data.y.tolist()).values()) >= n_folds:
        splitter = model_selection.StratifiedKFold
    with warnings.catch_warnings(action="ignore"):
        folds = list(
            splitter(n_folds, shuffle=True, random_state=0).split(
                data.y, data.y.tolist(), data.groups
            )
        )
    if len(data.y) > _ROWS_FOR_FOLDS:
        return folds[:1], f"a held-out {'fifth' if n_folds == 5 else 'part'}{whole}"
    return folds, f"{n_folds}-fold cross-validation{whole}"


def fit_on(model: Any, data: Dataset) -> Any:
    """A forest that draws its rows draws whole groups, if there are some."""
    draws = isinstance(model, AutoForest) or getattr(model, "bootstrap", False) is True
    is_grouped = draws and data.groups is not None and len(set(data.groups.tolist())) > 1
    return model.fit(data.X, data.y, **({"groups": data.groups} if is_grouped else {}))


def tune(model: Any, kind: str, data: Dataset, fixed: set[str], metric: str | None) -> None:
    """Set the best of a few settings, but for those that the user has `fixed`."""
    from jaxml.selection import sweep

    if kind not in _GRIDS:
        raise ValueError(f"--model {kind} chooses its own settings. Leave out --tune.")
    grid, classes = _GRIDS[kind], classes_of(data)
    if has_a_rare_class(data) and metric != "accuracy":
        grid, metric = grid | _FOR_A_RARE_CLASS[kind], metric or "balanced_accuracy"
    fixed = fixed | ({"C"} if "alpha" in fixed else set())
    grid = {name: values for name, values in grid.items() if name not in fixed}
    if not grid or len(data.y) < FEWEST_ROWS:
        raise ValueError(
            f"--tune needs {FEWEST_ROWS} rows, and one of {', '.join(_GRIDS[kind])} left unset."
        )
    note(f"Tuning {', '.join(grid)}")
    folds, how = folds_of(data)

    def scorer(model: Any, X: Any, y: NDArray) -> float:
        return Predictions.of(model, X, y, classes).score(metric)

    with warnings.catch_warnings(action="ignore"):
        results = sweep(model, data.X, data.y, grid, cv=folds, scoring=scorer)
    model.set_params(**(best := results["params"][results["rank_test_score"].argmin()]))
    chosen = ", ".join(f"{name}={value}" for name, value in best.items())
    print(f"Chosen by {how}{f', for {metric}' * bool(metric)}: {chosen}")


def unseen_predictions(model: Any, data: Dataset) -> tuple[Predictions, str]:
    """Out of bag if the fitted model has those, or else by copies of it. Also says which."""
    classes = classes_of(data)
    if not np.isnan(getattr(model, "oob_score_", np.nan)):
        outputs = model.oob_decision_function_ if classes else model.oob_prediction_
        y = place_labels(data.y, model.classes_) if classes else data.y
        rows = np.flatnonzero(~np.isnan(outputs.reshape(len(y), -1)[:, 0]))
        how = "out of bag" + " by whole groups" * (data.groups is not None)
        return Predictions(y, outputs, classes).take(rows), how
    (folds, how), parts = folds_of(data), []
    with warnings.catch_warnings(action="ignore"):
        for train, test in folds:
            copy = fit_on(clone(model), data.take(train))
            parts.append(Predictions.of(copy, data.X.take(test), data.y[test], classes)[:2])
    return Predictions._make([*map(np.concatenate, zip(*parts, strict=True)), classes]), how
