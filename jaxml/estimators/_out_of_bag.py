"""A forest's out-of-bag attributes, intervals and importances."""

import functools
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from jaxml._compact import leaf_table
from jaxml._data import likeliest, place_labels, read_labels, read_targets, side_by_side
from jaxml._host import HeldTrees, Residuals, Spread, densify
from jaxml._nodes import dense
from jaxml._validation import check_number
from jaxml.criteria import named_criteria, traits_of
from jaxml.estimators._fitted import TreeModel, votes_hard
from jaxml.estimators._growing import Data, as_predicted


def accuracy_of(y: NDArray, predicted: NDArray) -> float:
    return float(np.mean((y == predicted).reshape(len(y), -1).all(1)))


def r2_of(y: NDArray, predicted: NDArray) -> float:
    # The metrics are slow to import, and most fits need none.
    from sklearn.metrics import r2_score

    return r2_score(y, predicted)


_SHARES_AT_ONCE = 2**18
_LEAST_OF_A_CLASS, _LEAST_OF_THE_WEIGHT = 0.9, 0.5
_ADVICE = (
    "Rows are drawn by their weight, so a heavy one is in every sample. Score on held-out rows, "
    "grow more trees, or replace class_weight='balanced' by 'balanced_subsample'."
)


class _OutOfBag:
    """Every row's total over the trees so far that did not draw it."""

    def __init__(self, n_rows: int, n_values: int) -> None:
        self.total, self.n_trees = np.zeros((n_rows, n_values)), np.zeros(n_rows, np.int64)
        self.best = np.zeros(n_rows, np.intp)
        """For a classifier, the class of the highest total."""

    def add(self, rows: Int[NDArray, " rows"], values: Float[NDArray, "rows outputs"]) -> None:
        self.total[rows] += values
        self.n_trees[rows] += 1

    def add_leaves(
        self,
        rows: Int[NDArray, " rows"],
        leaves: Int[NDArray, " rows"],
        shares: scipy.sparse.csr_array,
    ) -> None:
        """`shares` has a row for each node. A leaf may hold every class, so go by runs of rows."""
        step = max(_SHARES_AT_ONCE // np.diff(shares.indptr).max(initial=1), 1)
        for start in range(0, len(rows), step):
            self._add_shares(rows[start : start + step], shares[leaves[start : start + step]])

    def _add_shares(self, rows: Int[NDArray, " rows"], shares: scipy.sparse.csr_array) -> None:
        """At a cost that follows the classes in each leaf. Only those can overtake the best."""
        self.n_trees[rows] += 1
        rows, labels = rows.repeat(np.diff(shares.indptr)), shares.indices
        totals, starts = self.total.ravel(), rows * self.total.shape[1]
        totals[starts + labels] += shares.data
        while len(rows):
            own, best = totals[starts + labels], self.best[rows]
            wins = (own > totals[starts + best]) | (
                (own == totals[starts + best]) & (labels < best)
            )
            rows, labels, starts = rows[wins], labels[wins], starts[wins]
            self.best[rows] = labels

    def mean(self, rows: Int[NDArray, " rows"]) -> Float[NDArray, "rows outputs"]:
        return self.total[rows] / self.n_trees[rows, None]

    def finished(self) -> Float[NDArray, "rows outputs"]:
        """The means, or NaN, in the totals' own memory."""
        self.total /= np.where(self.n_trees > 0, self.n_trees, np.nan)[:, None]
        self.best = self.total.argmax(1)
        return self.total


class _Coverage:
    """Whether the rows that have been out of bag can stand for all of them."""

    def __init__(self, model: TreeModel, y: NDArray, weight: NDArray) -> None:
        is_even = np.ptp(weight[weight > 0]) == 0
        runs = model.record.bags or ()
        self.by_chance = all(r.indices is None and (is_even or r.groups is not None) for r in runs)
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


def _power_of_deviation(forest: Any) -> int:
    """For `Spread`."""
    criterion = getattr(forest, "criterion", "squared_error")
    kind = named_criteria(for_labels=False).get(criterion) if isinstance(criterion, str) else None
    traits = traits_of(kind() if kind else criterion)
    return 1 if traits.medians else 2 * traits.quadratic


def out_of_bag_results(
    model: TreeModel, data: Data, weight: NDArray
) -> tuple[dict[str, Any], Residuals | None]:
    """`oob_score_`, `oob_curve_` and the predictions. Rows never out of bag are not scored."""
    forest, counts = model.estimator, model.counts(data.X)
    classifier, votes = is_classifier(forest), votes_hard(forest)
    default = accuracy_of if classifier else r2_of
    metric = forest.oob_score if callable(forest.oob_score) else default

    def predictions(values: NDArray) -> NDArray:
        return likeliest(values, data.outputs) if data.outputs else as_predicted(values)

    def score(rows: NDArray, mean: Callable[[NDArray], NDArray]) -> float:
        if len(rows) < 2 or coverage.lack(rows):
            return np.nan
        if data.classes is None:
            return metric(y[rows], predictions(mean(rows)))
        if metric is default:  # Places are quicker to compare than labels.
            return metric(y[rows], found.best[rows])
        return metric(data.classes[y[rows]], data.classes[found.best[rows]])

    curve = np.full(len(model.trees), np.nan)
    y = predictions(data.y) if data.classes is None else data.y
    found, coverage = _OutOfBag(len(y), model.held.n_values), _Coverage(model, data.y, weight)
    spread = None if classifier else Spread(data.y, _power_of_deviation(forest))
    by_tree = zip(model.trees, model.leaves_in_turn(data.X), counts, strict=True)
    for number, (tree, leaves, count) in enumerate(by_tree):
        out = np.flatnonzero(count == 0)
        if data.classes is None:
            found.add(out, dense(tree.value).take(leaves[out], axis=0))
        else:
            found.add_leaves(out, leaves[out], leaf_table([tree], votes))
        if spread:
            spread.add(tree, leaves[out], out)
        scored = np.flatnonzero((found.n_trees > 0) & (weight > 0))
        if number < len(curve) - 1:
            with suppress(ValueError):  # The first trees may leave too few rows for a metric.
                curve[number] = score(scored, found.mean)
    means, lack = found.finished(), coverage.lack(scored)
    curve[-1] = score(scored, means.__getitem__)
    if n_unscored := np.count_nonzero(weight) - len(scored):
        result = f"hold {lack}, so oob_score_ is NaN" if lack else "are left out of oob_score_"
        advice = "Grow more trees." if coverage.by_chance else _ADVICE
        message = f"{n_unscored} rows were never out of bag, and {result}. {advice}"
        warnings.warn(message, UserWarning, stacklevel=2)

    residuals = None
    if spread and len(scored) and not lack:
        residuals = Residuals.of((data.y - means)[scored], spread.result()[scored], len(curve))
    name = "oob_decision_function_" if classifier else "oob_prediction_"
    means = means if classifier else as_predicted(means)
    if data.outputs:
        means = side_by_side(means, data.outputs).transpose(0, 2, 1)
    return {"oob_score_": float(curve[-1]), "oob_curve_": curve, name: means}, residuals


def intervals_of(model: TreeModel, X: Any, coverage: float) -> NDArray:
    coverage, residuals = check_number("coverage", coverage, 0, 1), model.record.residuals
    if coverage in (0, 1):
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
    if residuals is None:
        raise ValueError(
            "predict_interval needs the out-of-bag errors. Fit with oob_score=True, and with "
            "enough trees and rows for oob_score_ to be a number."
        )
    mean = model.mean(X := model.encode(X))
    spread = Spread(mean, _power_of_deviation(model.estimator))
    for tree, leaves in zip(
        model.trees[: residuals.n_trees], model.leaves_in_turn(X), strict=False
    ):
        spread.add(tree, leaves)
    return as_predicted(residuals.bounds(mean, spread.result(), coverage))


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
            return 1 - accuracy_of(y, tree.label[leaves])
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
