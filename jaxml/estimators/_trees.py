"""The decision tree estimators."""

import sys
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.utils import Bunch

from jaxml._compact import CompactTree
from jaxml._data import hold_out, likeliest, place_labels, read_labels, read_targets, read_weights
from jaxml._grower import count_features
from jaxml._host import HeldTrees, Pruner, Samples, densify
from jaxml._nodes import Tree, leaf_values
from jaxml._pruning import Sample, path_of
from jaxml._runtime import local_device, on_own_devices
from jaxml._validation import check_choice, check_number, check_share
from jaxml.criteria import SquaredError
from jaxml.estimators._fitted import TreeModel, set_fitted, with_record
from jaxml.estimators._growing import Data, TreeBased, as_predicted, log_of, probabilities_of
from jaxml.estimators._tree_view import TreeView, partial_dependence_of, refuse_misreaders


def pruning_rules(pruning: Any) -> list[str]:
    rules = [] if pruning is None else pruning if isinstance(pruning, list | tuple) else [pruning]
    return [check_choice("pruning", rule, "reduced_error", "critical_value") for rule in rules]


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTree(TreeBased):
    splitter: str = "best"
    pruning: Any = None
    graft: bool = False
    critical_fraction: float | None = None
    validation_fraction: float | None = 0.25

    __metadata_request__fit = {"check_input": "$UNUSED$"}  # noqa: RUF012

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A tree is a virtual subclass of scikit-learn's, as `plot_tree` and `export_text` require.

        Their module is slow to import, so that is declared here, when `isinstance` first looks.
        """
        for name in "DecisionTreeClassifier", "DecisionTreeRegressor":
            if theirs := getattr(sys.modules.get("sklearn.tree"), name, None):
                theirs.register(globals()[name])
        return type(self)

    @on_own_devices
    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grow the tree, then prune it as the parameters say. The input is always checked."""
        return self._fit(self._read(X, y), sample_weight)

    def _fit(self, data: Data, sample_weight: Any) -> Self:
        rules, alpha = pruning_rules(self.pruning), self._leaf_alpha()
        fraction = self.critical_fraction
        check_choice("graft", self.graft, True, False)
        if fraction is not None:
            check_share("critical_fraction", fraction)
        if self.validation_fraction is not None:
            check_number("validation_fraction", self.validation_fraction, 1e-9, 1 - 1e-9)
        weight, by_class = self._weights(data, sample_weight, getattr(self, "class_weight", None))
        seed, n_columns = self._seed(data.table.devices), len(data.columns.usable)
        n_drawn = count_features(self.max_features, n_columns)
        X = np.asarray(densify(data.X)) if rules or alpha else None

        def grow(weight: NDArray) -> tuple[CompactTree, Pruner]:
            shuffle = n_drawn < n_columns or self.splitter == "random"
            settings = self._settings(data, weight, shuffle=shuffle)
            (tree,) = data.grow(Samples(seed, 0, 1, len(weight), weight=weight), settings)
            return tree, self._pruner(Sample(X, data.y, weight), data.classes)

        needs_rows = "reduced_error" in rules or (bool(rules) and fraction is None)
        kept, held = self._divide(data, weight, seed) if needs_rows else (weight, weight)
        tree, pruner = grow(kept)
        if rules:
            rows = Sample._make(array[held > 0] for array in (X, data.y, held))  # type: ignore[index]
        if needs_rows and "reduced_error" not in rules:
            # Only the fraction is taken from the held-out rows, so they can then be learnt from.
            fraction = pruner.best_fraction(tree, rows)
            tree, pruner = grow(weight)
        for rule in rules:
            if rule == "reduced_error":
                tree = pruner.reduced_error(tree, rows)
            else:
                tree = pruner.critical_value(tree, fraction or pruner.best_fraction(tree, rows))
        tree = pruner.linear_leaves(tree, alpha) if alpha else tree
        record = data.record([tree], class_weights=by_class)
        return set_fitted(self, record, **data.attributes(), max_features_=n_drawn)

    def _divide(self, data: Data, weight: NDArray, seed: int) -> tuple[NDArray, NDArray]:
        """The weights to grow on, and those to prune by."""
        if self.validation_fraction is None:
            return weight, weight
        held = weight * hold_out(data.y, weight, self.validation_fraction, seed)
        return weight - held, held

    def _leaf_alpha(self) -> float | None:
        """The ridge penalty, if the leaves are linear."""
        return None

    def _pruner(self, training: Sample | None, classes: NDArray | None) -> Pruner:
        criterion = self._criterion(classes) if self.graft else None
        first_seen = getattr(self, "tie_break", "") == "first_seen"
        return Pruner(training, criterion, self.graft, first_seen)

    def _sample(self, X: Any, y: Any, sample_weight: Any) -> Sample:
        model = TreeModel(self)
        X = np.asarray(densify(model.encode(X)))
        weight = read_weights(sample_weight, len(X))
        if not is_classifier(self):
            return Sample(X, read_targets(y, len(X)), weight)
        # A label that the tree never saw is wrong at every node, so it can decide nothing.
        place = place_labels(read_labels(y, len(X)), self.classes_)
        if (place < 0).all():
            raise ValueError(
                f"y has none of the labels that the tree was fitted on: {self.classes_.tolist()}."
            )
        by_class = model.record.class_weights
        weight = weight * (place >= 0) * (1.0 if by_class is None else by_class[place])
        return Sample(X, np.maximum(place, 0), weight)

    @on_own_devices
    def prune(
        self,
        X: Any,
        y: Any,
        *,
        X_train: Any = None,
        y_train: Any = None,
        sample_weight: Any = None,
        train_weight: Any = None,
    ) -> Self:
        """A new estimator, pruned by reduced error on these rows.

        Grafting and linear leaves need the training rows too, and their weights if they had any.
        """
        rows, alpha = self._sample(X, y, sample_weight), self._leaf_alpha()
        training = None
        if self.graft or alpha:
            if X_train is None or y_train is None:
                raise ValueError(
                    "With graft=True or linear leaves, prune needs X_train and y_train."
                )
            training = self._sample(X_train, y_train, train_weight)
        pruner, (tree,) = self._pruner(training, vars(self).get("classes_")), TreeModel(self).trees
        tree = pruner.reduced_error(tree.replace(centre=None, slope=None), rows)
        return with_record(
            self, model=HeldTrees([pruner.linear_leaves(tree, alpha) if alpha else tree])
        )

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """`ccp_alphas` at which the pruned tree changes, and its total leaf `impurities`."""
        grown = clone(self).set_params(ccp_alpha=0.0, pruning=None).fit(X, y, sample_weight)
        alphas, impurities, length = path_of(TreeModel(grown).trees[0])
        return Bunch(ccp_alphas=alphas[:length], impurities=impurities[:length])

    @property
    def model_(self) -> Tree:
        """The tree for the functions of `jaxml.tree`."""
        tree = TreeModel(self).trees[0].padded()
        return on_own_devices(jax.device_put)(tree, local_device(self.device))

    @property
    def tree_(self) -> TreeView:
        """The tree in scikit-learn's arrays."""
        model = TreeModel(self)
        refuse_misreaders(tree := model.trees[0])
        return model.held.cached("view", lambda: TreeView(tree, model.outputs))

    def get_depth(self) -> int:
        """The number of splits on the longest path."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self.tree_.n_leaves

    def apply(self, X: Any, check_input: bool = True) -> NDArray:
        """The leaf that each row reaches."""
        model = TreeModel(self)
        return model.leaves(model.encode(X))[0].astype(np.intp)

    def decision_path(self, X: Any, check_input: bool = True) -> scipy.sparse.csr_matrix:
        """Which nodes each row passes, of shape (rows, nodes)."""
        return TreeModel(self).trees[0].decision_path(self.apply(X))


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeClassifier(ClassifierMixin, DecisionTree):
    """An exact classification tree.

    It takes the parameters of scikit-learn's, and these.

    Args:
        criterion: "gini", "entropy", "log_loss" or a `jaxml.criteria.ClassCriterion`.
        categorical_features: "from_dtype" splits a dataframe's category, text and object
            columns by subsets. A list names more such columns; None allows none.
        level_smoothing: Rows' worth of weight that pulls each level toward its node's mean
            before the levels are lined up. A lighter level is treated as average. "auto" chooses
            it for each column. It may also be a list, or a dict by column.
        tie_break: "first_seen" gives a tied leaf the tied label of its earliest training row.
        pruning: "reduced_error", "critical_value" or a sequence of them, applied in order.
        graft: Whether pruning replaces a node by one of its branches, not by a leaf.
        critical_fraction: The share of splits that set the critical value. None chooses it on
            held-out rows, and then grows the tree on all the rows.
        validation_fraction: The share of rows held out for pruning. None prunes on the training
            rows.
        device: "cpu", "gpu" or a JAX device. None chooses by the table.
    """

    criterion: Any = "gini"
    class_weight: Any = None
    tie_break: str = "class_order"

    __metadata_request__predict = {"check_input": "$UNUSED$"}  # noqa: RUF012
    __metadata_request__predict_proba = {"check_input": "$UNUSED$"}  # noqa: RUF012

    def predict(self, X: Any, check_input: bool = True) -> NDArray:
        """The label of each row's leaf."""
        model = TreeModel(self)
        if model.outputs:
            return likeliest(model.mean(model.encode(X)), model.outputs)
        return self.classes_[model.trees[0].label[model.leaves(model.encode(X))[0]]]

    def predict_proba(self, X: Any, check_input: bool = True) -> NDArray:
        """The class shares of each row's leaf; with several outputs, a list of those."""
        return probabilities_of(self, X)

    def predict_log_proba(self, X: Any) -> NDArray:
        """The logarithm of `predict_proba`."""
        return log_of(self.predict_proba(X))


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeRegressor(RegressorMixin, DecisionTree):
    """An exact regression tree, for one target or several.

    It takes the parameters of scikit-learn's, the additions of `DecisionTreeClassifier` but for
    `tie_break`, and these.

    Args:
        criterion: "squared_error", "absolute_error", "poisson" or a `jaxml.criteria.Criterion`.
        leaf_model: "linear" fits a ridge regression in each leaf.
        leaf_alpha: Its penalty, on columns scaled to unit variance over all training rows.
    """

    criterion: Any = "squared_error"
    leaf_model: str = "constant"
    leaf_alpha: float = 1e-3

    __metadata_request__predict = {"check_input": "$UNUSED$"}  # noqa: RUF012

    def _leaf_alpha(self) -> float | None:
        alpha = check_number("leaf_alpha", self.leaf_alpha, 1e-12, 1e300)
        if check_choice("leaf_model", self.leaf_model, "constant", "linear") == "constant":
            return None
        if self._criterion(None) != SquaredError():
            raise ValueError(
                "leaf_model='linear' fits by least squares, so it needs criterion='squared_error'."
            )
        return alpha

    def predict(self, X: Any, check_input: bool = True) -> NDArray:
        """The value of each row's leaf."""
        model = TreeModel(self)
        X, (tree,) = model.encode(X), model.trees
        rows: Any = None if tree.slope is None else np.asarray(densify(X))
        return as_predicted(np.asarray(leaf_values(tree, model.leaves(X)[0], rows)))

    def _compute_partial_dependence_recursion(self, grid: NDArray, features: NDArray) -> NDArray:
        """scikit-learn's `partial_dependence` calls this for a regression tree."""
        model = TreeModel(self)
        table = np.full((len(grid), model.columns.n_features), None)
        table[:, features] = grid
        X = model.columns.encode(table, type(self).__name__, warn=False)
        return partial_dependence_of(model.trees[0], X, features).T


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreeClassifier(DecisionTreeClassifier):
    """`DecisionTreeClassifier` with one random cut for each drawn feature."""

    splitter: str = "random"
    max_features: float | str | None = "sqrt"


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreeRegressor(DecisionTreeRegressor):
    """`DecisionTreeRegressor` with one random cut for each drawn feature."""

    splitter: str = "random"
    max_features: float | str | None = 1.0
