"""What a report says: a model's scores, and what its columns do. Large tables are sampled."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray
from sklearn.base import clone

import jaxml
from jaxml._data import Columns, Frame, Values, as_objects, flag_owners
from jaxml._host import HeldTrees
from jaxml.cli._dataset import Dataset
from jaxml.cli._judging import fit_on, folds_of
from jaxml.cli._recipe import recipe_of, sample_of
from jaxml.cli._scores import Predictions
from jaxml.estimators import LinearModel, TreeEstimator, TreeModel, record_of, with_record

_MOST_SCORED = 20_000
_MOST_SHUFFLED, _CELLS_SHUFFLED, _N_SHUFFLES = 3_000, 2**20, 3
_MOST_COLUMNS = 30
_ROWS_FOR_CURVES, _POINTS, _MOST_LEVELS = 300, 20, 12
_MOST_EXPLAINED, _NODES_EXPLAINED = 256, 2**20
_LEAST_UNSEEN = 0.1
"""If fewer of a file's rows are new, it is taken for the training file."""


class Evidence(NamedTuple):
    """The predictions to score, and a model and rows on which to shuffle the columns."""

    found: Predictions
    title: str
    about: str
    model: Any
    rows: Dataset
    about_rows: str


def decoded(columns: Columns, X: NDArray) -> Frame:
    """An encoded table with its levels by name again, so that it is quick to predict from."""
    zoned = {j: is_zoned for j, is_zoned, _ in columns.date_forms}

    def one(j: int) -> Values:
        name = columns.names[j] if columns.names else j
        if j not in columns.levels:
            return Values(
                name, "date" if j in columns.dates else "number", X[:, j], zoned.get(j, False)
            )
        levels = as_objects([*columns.levels[j], None])
        return Values(name, "category", levels[np.nan_to_num(X[:, j], nan=-1).astype(int)])

    return Frame(list(map(one, range(columns.n_features))), named=bool(columns.names))


def own_evidence(model: Any, data: Dataset, title: str, about: str) -> Evidence:
    """Of the model itself, on these rows."""
    rows = data.take(sample_of(len(data.y), _MOST_SCORED))
    about += f" The scores are of a random {len(rows.y):,} of them." * (len(rows.y) < len(data.y))
    return Evidence(
        Predictions.of(model, rows.X, rows.y), title, about, model, rows, "the same rows"
    )


def evidence_for(model: Any, data: Dataset, seen: NDArray | None) -> Evidence:
    """A score counts as one on unseen rows only if they are known to be unseen."""
    if seen is None:
        about = (
            "The model does not record its training rows. If this file holds any of them, these "
            "scores flatter it. Models from the command jaxml fit do record them."
        )
        return own_evidence(model, data, "Scores on this file", about)
    if (~seen).mean() >= _LEAST_UNSEEN:
        about = f"The model was fitted on none of these {(~seen).sum():,} rows."
        about += f" Another {seen.sum():,} are like its training rows, and are left out." * bool(
            seen.any()
        )
        return own_evidence(model, data.take(np.flatnonzero(~seen)), "Scores on unseen rows", about)
    try:
        return _by_a_copy(model, data.take(sample_of(len(data.y), _MOST_SCORED)))
    except ValueError:  # There are too few rows, or the model's own criterion was not saved.
        about = "The model was fitted on these rows, so it will do worse than this on new ones."
        return own_evidence(model, data, "Scores on training rows", about)


def _by_a_copy(model: Any, data: Dataset) -> Evidence:
    """For the training file. `jaxml fit` has kept its own predictions of unseen rows."""
    train, test = map(data.take, folds_of(data)[0][0])
    copy = fit_on(clone(model), train)
    held_out = (
        f"{len(test.y):,} rows held out from a copy of the model, which learnt from "
        f"{len(train.y):,} others"
    )
    found, how = Predictions.of(copy, test.X, test.y), held_out
    if unseen := recipe_of(model)["unseen"]:
        classes = model.classes_.tolist() if data.classification else None
        found = Predictions(unseen["y"], unseen["outputs"], classes)
        how = f"{len(found.y):,} rows as they were predicted when it was fitted ({unseen['how']})"
    about = f"This is the model's training file, which would flatter it. The scores are of {how}."
    return Evidence(found, "Scores on unseen rows", about, copy, test, held_out)


def _with_column(X: Frame, j: int, cells: NDArray) -> Frame:
    return replace(X, columns=[*X.columns[:j], X.columns[j].with_array(cells), *X.columns[j + 1 :]])


def candidate_columns(model: Any, X: NDArray) -> Int[NDArray, " columns"]:
    """Of a wide table, only the columns that the model relies on most are shuffled."""
    columns = record_of(model).columns
    if isinstance(model, TreeEstimator):
        reliance = model.feature_importances_
    else:
        spread = [
            1.0 if j in columns.levels else np.nanstd(np.append(X[:, j].astype(float), 0))
            for j in range(X.shape[1])
        ]
        reliance = (
            np.bincount(flag_owners(columns), np.abs(LinearModel(model).coef).max(0), len(spread))
            * spread
        )
    return columns.usable[np.argsort(-reliance[columns.usable], kind="stable")[:_MOST_COLUMNS]]


def importances(evidence: Evidence, columns: NDArray) -> tuple[str, dict[int, float]]:
    """The name of a score, and its fall when each column is shuffled, the greatest first."""
    model, data = evidence.model, evidence.rows
    data = data.take(
        sample_of(len(data.y), min(_MOST_SHUFFLED, _CELLS_SHUFFLED // len(data.X.columns)))
    )
    random, scores = np.random.default_rng(0), Predictions.of(model, data.X, data.y).summary()
    name = next(name for name in ("AUC", "accuracy", "R²") if name in scores)

    def fall(j: int) -> float:
        X = _with_column(data.X, j, random.permutation(data.X.columns[j].array))
        return scores[name] - Predictions.of(model, X, data.y).summary()[name]

    falls = {j: float(np.mean([fall(j) for _ in range(_N_SHUFFLES)])) for j in columns.tolist()}
    return name, dict(sorted(falls.items(), key=lambda item: -item[1]))


class Curve(NamedTuple):
    """The mean prediction if every row had each of some values in one column."""

    column: Values
    """Those values."""
    means: Float[NDArray, "values outputs"]


def partial_dependence(model: Any, X: Frame, j: int) -> Curve | None:
    column = X.columns[j]
    if column.kind == "category":
        common = Counter(v for v in column.array.tolist() if v is not None).most_common(
            _MOST_LEVELS
        )
        points = as_objects(level for level, _ in common)
    else:
        known = column.array[~np.isnan(column.array)]
        shares = np.linspace(0.02, 0.98, _POINTS)
        points = np.unique(np.quantile(known, shares, method="nearest") if len(known) else [])
        points = distinct if len(distinct := np.unique(known)) <= _POINTS else points
    if not len(points):
        return None
    rows = sample_of(len(X), min(_ROWS_FOR_CURVES, _CELLS_SHUFFLED // len(X.columns) // 4))
    table = _with_column(X.take(np.tile(rows, len(points))), j, points.repeat(len(rows)))
    outputs = getattr(model, "predict_proba", model.predict)(table)
    return Curve(column.with_array(points), outputs.reshape(len(points), len(rows), -1).mean(1))


def explained(model: Any, X: Frame) -> tuple[Any, Frame, str]:
    """The SHAP values of some rows, those rows, and what was sampled."""
    X = X.take(sample_of(len(X), min(_MOST_EXPLAINED, _CELLS_SHUFFLED // len(X.columns))))
    about = f"{len(X):,} rows"
    if isinstance(model, TreeEstimator):
        trees = TreeModel(model).trees
        step = -(-sum(len(tree.left) for tree in trees) // _NODES_EXPLAINED)
        if len(some := trees[::step]) < len(trees):
            model = with_record(model, model=HeldTrees(some))
            about += f", by {len(some)} of the {len(trees)} trees"
    return jaxml.explain.shap_values(model, X), X, about
