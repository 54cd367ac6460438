"""What single trees and forests share: parameters, reading the data, growing and routing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from jaxml import criteria
from jaxml._data import (
    Columns,
    Table,
    by_output,
    choose_smoothing,
    class_weights,
    learn_columns,
    learn_labels,
    learn_outputs,
    output_weights,
    read_targets,
    read_weights,
    refuse_values,
)
from jaxml._grower import Settings, TrainingTable, constrained, resolve
from jaxml._nodes import HeldTrees, Rounding, Tree, rounding_of
from jaxml._runtime import form_for, local_device, resolve_devices
from jaxml._validation import check_number
from jaxml.criteria import AbsoluteError, check_criterion, layout_of, static_and_fields
from jaxml.estimators._base import Estimator, count_threads
from jaxml.estimators._combinations import criterion_of_outputs, read_directions
from jaxml.estimators._tools import KnownToTools
from jaxml.forest import Job, Samples, grow_trees

_BUILT_IN: dict[bool, dict[str, Any]] = {
    True: {"gini": criteria.Gini, "entropy": criteria.Entropy, "log_loss": criteria.Entropy},
    # Friedman's improvement ranks the cuts of a node just as squared error does.
    False: {
        "squared_error": criteria.SquaredError,
        "friedman_mse": criteria.SquaredError,
        "poisson": criteria.Poisson,
        "absolute_error": AbsoluteError,
    },
}
_RULES = (
    *("max_depth", "min_samples_split", "min_samples_leaf", "min_weight_fraction_leaf"),
    *("min_impurity_decrease", "max_leaf_nodes", "ccp_alpha", "max_features"),
    *("feature_sampling", "splitter", "tie_break"),
)


class Data(NamedTuple):
    """A table as read, which any number of fits can share."""

    columns: Columns
    X: Table
    y: NDArray
    classes: NDArray | None
    table: TrainingTable
    outputs: list[NDArray] | None = None
    """The classes of several outputs. `classes` is then None, and `y` holds their flags."""


class _Fitted(KnownToTools, Estimator):
    """Attributes that are no parameters of `TreeBased` itself."""

    criterion: Any
    classes_: NDArray
    _model: HeldTrees


@dataclass(eq=False, repr=False, kw_only=True)
class TreeBased(_Fitted):
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    categorical_features: Any = "from_dtype"
    level_smoothing: Any = "auto"
    random_state: Any = None
    device: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    @property
    def _n_threads(self) -> int:
        return count_threads(getattr(self, "n_jobs", 1))

    def _read(self, X: Any, y: Any, columns: Columns | None = None) -> Data:
        if columns is None:
            columns, X = learn_columns(X, self.categorical_features)
        else:
            columns, X = columns.extended(X, type(self).__name__)
        refuse_values(X, columns, "Replace it with NaN or a large number.", allow_nan=True)
        devices = resolve_devices(self.device, X)
        n_rows, table = X.shape[0], TrainingTable(X, columns.categories, devices, self._n_threads)
        if not is_classifier(self):
            return Data(columns, X, read_targets(y, n_rows), None, table)
        if several := learn_outputs(y, n_rows):
            return Data(columns, X, several[1], None, table, several[0])
        classes, y = learn_labels(y, n_rows)
        return Data(columns, X, y, classes, table)

    @property
    def _outputs(self) -> list[NDArray] | None:
        """The classes, if they are those of several outputs."""
        classes = vars(self).get("classes_")
        return classes if isinstance(classes, list) else None

    def _criterion(self, classes: NDArray | None) -> criteria.Criterion:
        criterion, names = self.criterion, _BUILT_IN[classes is not None]
        if isinstance(criterion, str) and criterion in names:
            return names[criterion]() if classes is None else names[criterion](len(classes))
        if not isinstance(criterion, criteria.Criterion):
            raise ValueError(
                f"criterion must be {', '.join(map(repr, names))} or a "
                f"jaxml.criteria.Criterion, not {criterion!r}."
            )
        if getattr(criterion, "n_classes", None) != (None if classes is None else len(classes)):
            wanted = (
                "not a ClassCriterion"
                if classes is None
                else f"a ClassCriterion of {len(classes)} classes"
            )
            raise ValueError(f"criterion must be {wanted} for this y, but is {criterion!r}.")
        return criterion

    def _weights(
        self, data: Data, sample_weight: Any, class_weight: Any
    ) -> tuple[NDArray, NDArray | None]:
        """Each row's weight with its class's, and the classes' weights."""
        weight = read_weights(sample_weight, len(data.y))
        if data.outputs:
            return weight * output_weights(class_weight, data.outputs, data.y, weight), None
        if data.classes is None:
            return weight, None
        by_class = class_weights(class_weight, data.classes, data.y, weight)
        return weight * by_class[data.y], by_class

    def _settings(self, data: Data, weight: NDArray, **more: Any) -> Settings:
        criterion = (
            criterion_of_outputs(self, len(data.outputs))
            if data.outputs
            else self._criterion(data.classes)
        )
        check_criterion(criterion, data.y, weight)
        width = data.y.shape[1] if data.classes is None else len(data.classes)
        layout = layout_of(static_and_fields(criterion)[0], data.y.shape[1:])
        if layout.n_values != width:
            name = type(criterion).__name__
            raise ValueError(
                f"The criterion's method {name}.value must return {width} values here, not "
                f"{layout.n_values}."
            )
        if self.max_depth is not None:
            check_number("max_depth", self.max_depth, 1, whole=True)
        rules = {name: getattr(self, name) for name in _RULES if hasattr(self, name)} | more
        form = form_for(data.table.devices[0])
        about = np.count_nonzero(weight), data.columns.usable, data.y.shape[1:]
        rules["level_smoothing"] = self._smoothing(data, weight)
        settings = resolve(criterion, form, *about, n_features=data.columns.n_features, **rules)
        directions = read_directions(self, data.columns, data.y, data.classes)
        return constrained(settings, directions) if directions.any() else settings

    def _smoothing(self, data: Data, weight: NDArray) -> Any:
        given = self.level_smoothing
        named = data.columns.by_place("level_smoothing", given)
        if named is None and not isinstance(given, str):
            return given
        if named is None and given != "auto":
            raise ValueError(
                f"level_smoothing must be 'auto', a number or one for each column, not {given!r}."
            )
        if getattr(self, "splitter", "") == "random":  # Its levels are lined up at random.
            return 0.0
        chosen = choose_smoothing(data.X, data.columns, data.y, weight)
        for j, value in (named or {}).items():
            if value != "auto":
                chosen[j] = check_number("level_smoothing", value, 0)
        return chosen

    def _grow(
        self, data: Data, samples: Samples, settings: Settings, balance: int = 0
    ) -> Iterator[Tree]:
        job = Job(
            data.table,
            data.y,
            samples.bootstrap(balance),
            samples.numbers,
            samples.indices,
            settings,
            data.table.devices,
            self._n_threads,
        )
        about = {"n_features": data.columns.n_features, "categories": data.columns.categories}
        return (
            tree.replace(**about, classifier=data.classes is not None) for tree in grow_trees(job)
        )

    def _set_trees(self, data: Data, trees: list[Tree], **attributes: Any) -> Self:
        if data.classes is not None:
            attributes |= {"classes_": data.classes, "n_classes_": len(data.classes)}
        n_outputs = data.y.shape[1] if data.classes is None else 1
        if data.outputs:
            n_outputs = len(data.outputs)
            attributes |= {"classes_": data.outputs, "n_classes_": list(map(len, data.outputs))}
        # After a warm start, the columns already say something of the earlier trees.
        rounding = rounding_of(trees, data.X).joined(data.columns.rounding or Rounding())
        columns, model = replace(data.columns, rounding=rounding), HeldTrees(trees)
        return self._set_fitted(columns, _model=model, n_outputs_=n_outputs, **attributes)

    def _encode(self, X: Any) -> Table:
        self._require_fitted()
        return self._columns.encode(X, type(self).__name__, warn="_in_forest" not in vars(self))

    def _leaves(self, X: Table, model: HeldTrees | None = None) -> NDArray:
        """Shape (trees, rows)."""
        return (model or self._model).leaves(X, local_device(self.device, X), self._n_threads)

    def _leaves_in_turn(self, X: Table) -> Iterator[NDArray]:
        return self._model.leaves_in_turn(X, local_device(self.device, X), self._n_threads)

    def _votes_hard(self) -> bool:
        return False

    def _mean(self, X: Table) -> NDArray:
        """Shape (rows, classes or outputs)."""
        device = local_device(self.device, X)
        return self._model.mean(X, device, self._n_threads, self._votes_hard())

    def _probabilities(self, X: Any) -> Any:
        shares = self._mean(self._encode(X))
        return by_output(shares, self._outputs) if self._outputs else shares

    def _averaged_values(self) -> Iterator[NDArray]:
        """For each tree, the values that the model averages: under hard voting, its votes."""
        return self._model.values(self._votes_hard())

    def _as_averaged(self) -> Iterator[Tree]:
        pairs = zip(self._model, self._averaged_values(), strict=True)
        return (tree.replace(value=value) for tree, value in pairs)

    @property
    def is_categorical_(self) -> NDArray | None:
        """Which columns are split by subsets, or None if there is none."""
        self._require_fitted()
        levels = self._columns.levels
        return np.isin(np.arange(self._columns.n_features), list(levels)) if levels else None

    @property
    def feature_importances_(self) -> NDArray:
        """Each column's share of the impurity removed."""
        self._require_fitted()
        return self._model.importances()


def log_of(probabilities: Any) -> Any:
    if isinstance(probabilities, list):
        return list(map(log_of, probabilities))
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def as_predicted(values: NDArray) -> NDArray:
    """Drop the last axis where there is one output."""
    return values[..., 0] if values.shape[-1] == 1 else values
