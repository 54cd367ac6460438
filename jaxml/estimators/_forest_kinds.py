"""The forest estimators."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin

from jaxml._data import Table, by_output, likeliest
from jaxml._host import leaf_quantiles
from jaxml._validation import check_number
from jaxml.estimators._fitted import TreeModel
from jaxml.estimators._forest_base import BaseForest
from jaxml.estimators._growing import as_predicted, check_unconstrained, log_of, probabilities_of
from jaxml.estimators._out_of_bag import intervals_of


def _first_seen_winner(
    model: TreeModel, X: Table, shares: Float[NDArray, "rows classes"]
) -> Int[NDArray, " rows"]:
    """The class of the largest share. A tie goes to the earliest vote for one of the tied."""
    best, tied = shares.argmax(1), shares == shares.max(1, keepdims=True)
    if len(rows := np.flatnonzero(tied.sum(1) > 1)):
        pairs = zip(model.trees, model.leaves(X[rows]), strict=True)
        votes = np.array([tree.label[leaves] for tree, leaves in pairs])
        counted = tied[rows, votes]
        earliest = votes[counted.argmax(0), np.arange(len(rows))]
        best[rows] = np.where(counted.any(0), earliest, best[rows])
    return best


@dataclass(eq=False, repr=False, kw_only=True)
class ForestClassifier(ClassifierMixin, BaseForest):
    criterion: Any = "gini"
    max_features: float | str | None = "sqrt"
    class_weight: Any = None
    tie_break: str = "class_order"
    voting: str = "soft"

    def predict_proba(self, X: Any) -> NDArray:
        """The mean of the trees' class shares, or with hard voting the shares of their votes."""
        return probabilities_of(self, X)

    def predict_log_proba(self, X: Any) -> NDArray:
        """The logarithm of `predict_proba`."""
        return log_of(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray:
        """The most probable label."""
        model = TreeModel(self)
        shares = model.mean(X := model.encode(X))
        if model.outputs:
            return likeliest(shares, model.outputs)
        first_seen = self.tie_break == "first_seen"
        return self.classes_[
            _first_seen_winner(model, X, shares) if first_seen else shares.argmax(1)
        ]

    def predict_trees(self, X: Any) -> NDArray:
        """Each tree's class shares, of shape (trees, rows, classes), or a list of those."""
        shares, outputs = self._tree_values(X), TreeModel(self).outputs
        return by_output(shares, outputs) if outputs else shares  # type: ignore[return-value]


@dataclass(eq=False, repr=False, kw_only=True)
class ForestRegressor(RegressorMixin, BaseForest):
    criterion: Any = "squared_error"
    max_features: float | str | None = 1.0

    def predict(self, X: Any) -> NDArray:
        """The mean of the trees' values."""
        model = TreeModel(self)
        return as_predicted(model.mean(model.encode(X)))

    def predict_trees(self, X: Any) -> NDArray:
        """Each tree's prediction, of shape (trees, rows), then outputs if there are several."""
        return as_predicted(self._tree_values(X))

    def predict_quantiles(self, X: Any, quantiles: Any) -> NDArray:
        """Meinshausen's quantile forest. Needs `store_leaves=True`.

        The shape is (rows, quantiles), then outputs if there are several.
        """
        model = TreeModel(self)
        X, stored = model.encode(X), model.stored("predict_quantiles")
        check_unconstrained(self, model.columns, "predict_quantiles")
        levels = np.array(
            [check_number("quantiles", q, 0, 1) for q in np.ravel(quantiles)], np.float64
        )
        return as_predicted(leaf_quantiles(stored, model.leaves(X), levels))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> NDArray:
        """Bounds that hold this share of new targets, by the out-of-bag errors.

        They are wider where the noise is larger. The shape is (rows, 2), then outputs if there
        are several. Needs `oob_score=True`.
        """
        return intervals_of(TreeModel(self), X, coverage)


class RandomForestClassifier(ForestClassifier):
    """A random forest of exact classification trees.

    It takes the parameters of scikit-learn's, and these.

    Args:
        criterion: "gini", "entropy", "log_loss" or a `jaxml.criteria.ClassCriterion`.
        categorical_features: As for `DecisionTreeClassifier`.
        feature_sampling: "tree" draws `max_features` columns once for each tree, not each split.
        voting: "hard" gives each tree one vote.
        level_smoothing: Rows' worth of weight that pulls each level toward its node's mean
            before the levels are lined up. A lighter level is treated as average. "auto" chooses
            it for each column. It may also be a list, or a dict by column.
        tie_break: "first_seen" gives a tied leaf the tied label of its earliest training row,
            and a tied vote that of the earliest tree.
        store_leaves: Whether to keep the training rows' leaves, for `forest_weights` and a
            regressor's `predict_quantiles`.
        n_jobs: None uses every core. It never changes the result.
        device: "cpu", "gpu", a JAX device or a list of them. None chooses by the table.
    """


class RandomForestRegressor(ForestRegressor):
    """A random forest of exact regression trees, for one target or several.

    It takes the parameters of scikit-learn's, the additions of `RandomForestClassifier` but for
    `voting` and `tie_break`, and these.

    Args:
        criterion: "squared_error", "absolute_error", "poisson" or a `jaxml.criteria.Criterion`.
    """


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesClassifier(ForestClassifier):
    """`RandomForestClassifier` with one random cut for each drawn feature, and no bootstrap."""

    bootstrap: bool = False
    splitter: ClassVar[str] = "random"


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesRegressor(ForestRegressor):
    """`RandomForestRegressor` with one random cut for each drawn feature, and no bootstrap."""

    bootstrap: bool = False
    splitter: ClassVar[str] = "random"
