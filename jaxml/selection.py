"""Scoring models and choosing their parameters."""

import copy
import dataclasses
import inspect
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, check_scoring, r2_score
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.utils import _safe_indexing, indexable

from jaxml._data import Frame, learn_columns, read_weights
from jaxml._grower import PruneParams
from jaxml._host import HeldTrees
from jaxml._migrations import publish
from jaxml._pruning import cut_back
from jaxml._runtime import on_own_devices
from jaxml._validation import check_number
from jaxml.estimators import Data, TreeBased, record_of, with_record

__all__ = ["Score", "evaluate", "sweep"]

_NESTED = ("max_depth", "n_estimators", "ccp_alpha")


class Score(NamedTuple):
    """Accuracy, or R² for regression."""

    train: float
    test: float


def evaluate(model: Any, X_train: Any, X_test: Any, y_train: Any, y_test: Any) -> Score:
    """Fit `model`, any object with `fit` and `predict`, in place, and score it on both parts."""
    model.fit(X_train, y_train)
    predictions = model.predict(X_train), model.predict(X_test)
    if hasattr(model, "__sklearn_tags__"):
        regression = is_regressor(model)
    else:
        arrays = map(np.asarray, (y_train, *predictions))
        regression = any(a.dtype.kind == "f" and (a % 1).any() for a in arrays)
    metric = r2_score if regression else accuracy_score
    return Score(float(metric(y_train, predictions[0])), float(metric(y_test, predictions[1])))


def _readable_parameters(model: Any) -> tuple[str, ...]:
    """The parameters for which reading off gives exactly the model that refitting would."""
    after_growth = (getattr(model, name, None) for name in ("pruning", "oob_score", "store_leaves"))
    if any(after_growth) or getattr(model, "leaf_model", "constant") != "constant":
        return ()
    # A leaf budget spent without a depth limit is not the one spent with it.
    return tuple(
        n
        for n in _NESTED
        if hasattr(model, n) and (n != "max_depth" or model.max_leaf_nodes is None)
    )


def _enclosing(models: Sequence[Any]) -> dict[str, Any]:
    """The parameters of a model that contains all of these."""
    widest: dict[str, Any] = {}
    for name in _readable_parameters(models[0]):
        values = [getattr(model, name) for model in models]
        for value in values:
            if value is not None or name != "max_depth":
                check_number(name, value, int(name != "ccp_alpha"), whole=name != "ccp_alpha")
        widest[name] = 0.0 if name == "ccp_alpha" else None if None in values else max(values)
    return widest


def _read_off(grown: Any, parameters: dict[str, Any]) -> Any:
    """The fitted estimator with these values of its `_readable_parameters`."""
    wanted, record = copy.copy(grown).set_params(**parameters), record_of(grown)
    trees, bags = record.model.compact, record.bags
    if n_trees := parameters.get("n_estimators"):
        trees, bags = trees[:n_trees], [dataclasses.replace(bags[0], n_trees=n_trees)]
        wanted.estimators_features_ = grown.estimators_features_[:n_trees]
    if wanted.max_depth != grown.max_depth:
        trees = [tree.cut_at_depth(wanted.max_depth) for tree in trees]
    if wanted.ccp_alpha != grown.ccp_alpha:
        rule = PruneParams(None, None, np.float64(wanted.ccp_alpha))
        trees = [cut_back(tree, rule) for tree in trees]
    return with_record(wanted, model=HeldTrees(trees), bags=bags)


def _rows_of(table: Any, rows: NDArray) -> Any:
    return table.take(rows) if isinstance(table, Frame) else _safe_indexing(table, rows)


def _families(models: list[Any], grid: list[dict[str, Any]]) -> list[list[int]]:
    """Group the candidates that differ only in what can be read off one model."""
    families: dict[Any, list[int]] = {}
    for number, (model, parameters) in enumerate(zip(models, grid, strict=True)):
        readable = _readable_parameters(model) if isinstance(model, TreeBased) else ()
        key = frozenset(
            (name, id(value)) for name, value in parameters.items() if name not in readable
        )
        families.setdefault(key, []).append(number)
    return list(families.values())


def _weights_make_the_fold(model: Any, data: Data, X: Any, train: NDArray) -> bool:
    """Whether zero weights on the other rows give the model that the fold alone would."""
    order_matters = (
        getattr(model, "pruning", None) or getattr(model, "tie_break", "") == "first_seen"
    )
    if (np.diff(train if order_matters else np.sort(train)) <= 0).any():
        return False
    if data.outputs and not data.y[train].any(0).all():
        return False
    if data.classes is not None and len(np.unique(data.y[train])) < len(data.classes):
        return False
    if model.splitter == "random" and data.columns.levels and not hasattr(model, "n_estimators"):
        return False
    if not (data.columns.levels or data.columns.left_out or data.columns.dates):
        return True
    with warnings.catch_warnings(action="ignore"):
        own, _ = learn_columns(_rows_of(X, train), model.categorical_features)
    return (own.left_out, own.date_forms, own.levels.keys()) == (
        data.columns.left_out,
        data.columns.date_forms,
        data.columns.levels.keys(),
    )


def _weighted(weight: NDArray | None, rows: NDArray) -> dict[str, NDArray]:
    return {} if weight is None else {"sample_weight": weight[rows]}


def _fit_folds(
    model: Any, X: Any, y: Any, weight: NDArray | None, folds: list[Any], ranked: dict[str, Data]
) -> Iterator[Any]:
    data = None
    if isinstance(model, TreeBased):
        key = repr((model.categorical_features, model.device, model.monotonic_cst))
        data = ranked[key] = ranked.get(key) or on_own_devices(model._read)(X, y)
    for train, _ in folds:
        if data is not None and _weights_make_the_fold(model, data, X, train):
            counts = np.bincount(train, minlength=len(data.y))
            fit = on_own_devices(clone(model)._fit)
            yield fit(data, counts if weight is None else counts * weight)
        else:
            yield clone(model).fit(
                _rows_of(X, train), _rows_of(y, train), **_weighted(weight, train)
            )


def _takes_weights(scorer: Any) -> bool:
    accepts = getattr(scorer, "_accept_sample_weight", None)
    takes = accepts() if accepts else "sample_weight" in inspect.signature(scorer).parameters
    if not takes:
        message = "The scoring does not support sample_weight, so only the fits are weighted."
        warnings.warn(message, UserWarning, stacklevel=3)
    return takes


def sweep(
    estimator: Any,
    X: Any,
    y: Any,
    grid: Any,
    *,
    cv: Any = 5,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
) -> dict[str, Any]:
    """Cross-validate every combination in `grid`, and return GridSearchCV's `cv_results_`.

    For jaxml's trees and forests the data is ranked once, folds are zero weights, and values of
    `max_depth`, `n_estimators` and `ccp_alpha` are read off one grown model wherever that is
    exact. Anything else is refitted. Candidates that share a fit share its time equally.
    `groups` goes to the splitter, and `sample_weight` to each fit and each score.
    """
    X, y, groups = (X, y, groups) if isinstance(X, Frame) else indexable(X, y, groups)
    weight = None if sample_weight is None else read_weights(sample_weight, len(y))
    candidates, scorer = list(ParameterGrid(grid)), check_scoring(estimator, scoring)
    splits = check_cv(cv, y, classifier=is_classifier(estimator)).split(
        np.zeros((len(y), 1)) if isinstance(X, Frame) else X, y, groups
    )
    folds = [
        tuple(np.flatnonzero(p) if np.asarray(p).dtype == bool else np.asarray(p) for p in s)
        for s in splits
    ]
    if not candidates or not folds:
        raise ValueError("sweep needs at least one candidate in grid and one fold in cv.")
    models = [clone(estimator).set_params(**parameters) for parameters in candidates]
    scores_by_weight = weight is not None and _takes_weights(scorer)
    cells: list[list[dict[str, float]]] = [[] for _ in candidates]
    ranked: dict[str, Data] = {}
    for family in _families(models, candidates):
        members = [models[number] for number in family]
        widest = _enclosing(members) if isinstance(members[0], TreeBased) else {}
        fits = _fit_folds(clone(members[0]).set_params(**widest), X, y, weight, folds, ranked)
        for _, test in folds:
            start = time.perf_counter()
            grown = next(fits)
            fit_time = (time.perf_counter() - start) / len(family)
            held_out = (_rows_of(X, test), _rows_of(y, test))
            for number, member in zip(family, members, strict=True):
                start = time.perf_counter()
                nested = {name: getattr(member, name) for name in widest}
                model = _read_off(grown, nested) if nested else grown
                weights = _weighted(weight if scores_by_weight else None, test)
                scores = scorer(model, *held_out, **weights)
                scores = scores if isinstance(scores, dict) else {"score": scores}
                times = {"fit_time": fit_time, "score_time": time.perf_counter() - start}
                scores = {f"test_{name}": score for name, score in scores.items()}
                cells[number].append(times | scores)
    return _results(candidates, cells)


def _results(
    candidates: list[dict[str, Any]], cells: list[list[dict[str, float]]]
) -> dict[str, Any]:
    results: dict[str, Any] = {"params": candidates}
    for name in sorted({name for parameters in candidates for name in parameters}):
        values = np.fromiter((parameters.get(name) for parameters in candidates), object)
        results[f"param_{name}"] = np.ma.array(values, mask=[name not in p for p in candidates])
    for name in cells[0][0]:
        table = np.array([[cell[name] for cell in row] for row in cells], np.float64)
        results |= {f"mean_{name}": table.mean(1), f"std_{name}": table.std(1)}
        if name.startswith("test_"):
            results |= {f"split{fold}_{name}": scores for fold, scores in enumerate(table.T)}
            worst_last = np.nan_to_num(-table.mean(1), nan=np.inf)
            results[f"rank_{name}"] = rankdata(worst_last, method="min").astype(np.int32)
    return results


publish(__name__, *map(globals().get, __all__))
