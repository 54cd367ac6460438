"""A forest's out-of-bag attributes and importances."""

import functools
import warnings
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from jaxml._data import likeliest, place_labels, read_labels, read_targets, side_by_side
from jaxml._host import HeldTrees, densify
from jaxml._nodes import dense
from jaxml.estimators._fitted import TreeModel
from jaxml.estimators._growing import Data, as_predicted


def _accuracy(y: NDArray, predicted: NDArray) -> float:
    return float(np.mean((y == predicted).reshape(len(y), -1).all(1)))


def _r2(y: NDArray, predicted: NDArray) -> float:
    # The metrics are slow to import, and most fits need none.
    from sklearn.metrics import r2_score

    return r2_score(y, predicted)


_LEAST_OF_A_CLASS, _LEAST_OF_THE_WEIGHT = 0.9, 0.5
_ADVICE = (
    "Rows are drawn by their weight, so a heavy one is in every sample. Score on held-out rows, "
    "grow more trees, or replace class_weight='balanced' by 'balanced_subsample'."
)


class _OutOfBag:
    """Every row's mean prediction by the trees so far that did not draw it, or NaN."""

    def __init__(self, n_rows: int, n_values: int) -> None:
        self._total, self.n_trees = np.zeros((n_rows, n_values)), np.zeros(n_rows, np.int64)
        self.best = np.zeros(n_rows, np.intp)
        """The output of the highest mean."""

    def add(self, rows: Int[NDArray, " rows"], values: Float[NDArray, "rows outputs"]) -> None:
        total = self._total[rows] = self._total.take(rows, axis=0) + values
        self.n_trees[rows] += 1
        self.best[rows] = (total / self.n_trees[rows, None]).argmax(1)

    @property
    def mean(self) -> Float[NDArray, "rows outputs"]:
        return self._total / np.where(self.n_trees > 0, self.n_trees, np.nan)[:, None]


class _Coverage:
    """Whether the rows that have been out of bag can stand for all of them."""

    def __init__(self, model: TreeModel, y: NDArray, weight: NDArray) -> None:
        are_drawn = all(run.indices is None for run in model.record.bags or ())
        self.by_chance = are_drawn and np.ptp(weight[weight > 0]) == 0
        self.y, self.weight = y if is_classifier(model.estimator) else None, weight
        self.all_rows = np.flatnonzero(weight)
        self.class_sizes = self._class_sizes(self.all_rows)

    def _class_sizes(self, rows: NDArray) -> NDArray:
        if self.y is None:
            return np.zeros(0)
        if self.y.ndim == 2:  # the flags of several outputs
            return self.y[rows].sum(0)
        return np.bincount(self.y[rows], minlength=self.y.max() + 1)

    def lack(self, scored: NDArray) -> str | None:
        """What these rows leave out, if that would make a score of them misleading."""
        if len(scored) == len(self.all_rows):
            return None
        sizes, share = self._class_sizes(scored), len(scored) / len(self.all_rows)
        # Where every row has the same chance, those left out are a fair sample.
        least = 1 if self.by_chance else _LEAST_OF_A_CLASS * share * self.class_sizes
        if ((sizes < least) & (self.class_sizes > 0)).any():
            return "too many rows of some class"
        fair = share if self.by_chance else 1.0
        if self.weight[scored].sum() < _LEAST_OF_THE_WEIGHT * fair * self.weight.sum():
            return "most of the weight"
        return None


def out_of_bag_attributes(model: TreeModel, data: Data, weight: NDArray) -> dict[str, Any]:
    """`oob_score_`, `oob_curve_` and the predictions. Rows never out of bag are not scored."""
    forest, counts = model.estimator, model.counts(data.X)
    classifier = is_classifier(forest)
    default = _accuracy if classifier else _r2
    metric = forest.oob_score if callable(forest.oob_score) else default

    def predictions(values: NDArray) -> NDArray:
        return likeliest(values, data.outputs) if data.outputs else as_predicted(values)

    def score(rows: NDArray) -> float:
        if data.classes is None:
            return metric(y[rows], predictions(found.mean[rows]))
        if metric is default:  # Places are quicker to compare than labels.
            return metric(y[rows], found.best[rows])
        return metric(data.classes[y[rows]], data.classes[found.best[rows]])

    curve, y = [], predictions(data.y) if data.classes is None else data.y
    found, coverage = _OutOfBag(len(y), model.held.n_values), _Coverage(model, data.y, weight)
    leaves = model.leaves_in_turn(data.X)
    for values, leaf, count in zip(model.values(), leaves, counts, strict=True):
        out = np.flatnonzero(count == 0)
        found.add(out, values.take(leaf[out], axis=0))
        scored = np.flatnonzero((found.n_trees > 0) & (weight > 0))
        lack = coverage.lack(scored)
        try:
            curve.append(score(scored) if len(scored) > 1 and not lack else np.nan)
        except ValueError:
            # The first trees may leave out too few rows for the user's metric.
            if len(curve) == len(model.trees) - 1:
                raise
            curve.append(np.nan)
    if n_unscored := np.count_nonzero(weight) - len(scored):
        result = f"hold {lack}, so oob_score_ is NaN" if lack else "are left out of oob_score_"
        advice = "Grow more trees." if coverage.by_chance else _ADVICE
        message = f"{n_unscored} rows were never out of bag, and {result}. {advice}"
        warnings.warn(message, UserWarning, stacklevel=2)
    name = "oob_decision_function_" if classifier else "oob_prediction_"
    means = found.mean if classifier else as_predicted(found.mean)
    if data.outputs:
        means = side_by_side(means, data.outputs).transpose(0, 2, 1)
    return {"oob_score_": float(curve[-1]), "oob_curve_": np.array(curve, np.float64), name: means}


def out_of_bag_importances(model: TreeModel, X: Any, y: Any, random_state: Any) -> NDArray:
    """The mean rise of a tree's out-of-bag error when a column is shuffled."""
    X, classifier = model.encode(X), is_classifier(model.estimator)
    counts, X = model.counts(X), np.asarray(densify(X))
    if classifier:
        y = place_labels(read_labels(y, len(X)), model.estimator.classes_)
    else:
        y = read_targets(y, len(X))
    weight = (model.record.bags or [])[-1].weight
    weight = np.ones(len(X)) if weight is None else weight
    present = weight > 0
    scored = np.flatnonzero(present & (functools.reduce(np.minimum, model.counts()) == 0))
    if classifier and (y < 0).any():
        raise ValueError("y has labels that the forest never saw. Pass its training rows.")
    if len(scored) and (lack := _Coverage(model, y, weight).lack(scored)):
        raise ValueError(f"The rows that were never out of bag hold {lack}. {_ADVICE}")
    variance = np.where(y[present].var(0) > 0, y[present].var(0), np.inf)

    def error(alone: HeldTrees, table: NDArray, y: NDArray) -> float:
        (tree,), (leaves,) = alone.compact, model.leaves(table, alone)
        if classifier:
            return 1 - _accuracy(y, tree.label[leaves])
        return float(np.mean((y - dense(tree.value)[leaves]) ** 2 / variance))

    rises, random = [], check_random_state(random_state)
    for tree, count in zip(model.trees, counts, strict=True):
        if not len(rows := np.flatnonzero((count == 0) & present)):
            continue
        alone, table, rise = HeldTrees([tree]), X[rows], np.zeros(X.shape[1])
        base = error(alone, table, y[rows])
        for column in np.unique(tree.feature[tree.left > 0]):
            table[:, column] = random.permutation(kept := table[:, column].copy())
            rise[column] = error(alone, table, y[rows]) - base
            table[:, column] = kept
        rises.append(rise)
    if not rises:
        raise ValueError("No row is out of bag. Fit with bootstrap=True.")
    return np.mean(rises, axis=0)
