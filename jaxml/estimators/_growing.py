"""What single trees and forests share: their parameters, reading the data, and growing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from jaxml._compact import CompactTree, Rounding, rounding_of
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
from jaxml._grower import KEYWORDS, Settings, resolve
from jaxml._host import HeldTrees, Job, Samples, TrainingTable, grow_trees
from jaxml._runtime import form_for, resolve_devices
from jaxml._validation import check_number
from jaxml.criteria import (
    BUILT_IN,
    Criterion,
    SeveralOutputs,
    check_criterion,
    layout_of,
    named_criteria,
    static_and_fields,
)
from jaxml.estimators._base import Estimator
from jaxml.estimators._fitted import FittedTrees, TreeModel, count_threads, record_of


class Data(NamedTuple):
    """A table as read, which any number of fits can share."""

    columns: Columns
    X: Table
    y: NDArray
    classes: NDArray | None
    table: TrainingTable
    outputs: list[NDArray] | None = None
    """The classes of several outputs. `classes` is then None, and `y` holds their flags."""

    def grow(self, samples: Samples, settings: Settings) -> Iterator[CompactTree]:
        about = samples.bootstrap(), samples.seeds, samples.indices, settings
        return grow_trees(Job(self.table, self.y, *about, will_predict=True))

    def record(self, trees: list[CompactTree], **parts: Any) -> FittedTrees:
        # After a warm start, the columns already say something of the earlier trees.
        rounding = rounding_of(trees, self.X).joined(self.columns.rounding or Rounding())
        return FittedTrees(replace(self.columns, rounding=rounding), HeldTrees(trees), **parts)

    def attributes(self) -> dict[str, Any]:
        """Those that follow from the targets."""
        if self.outputs:
            sizes = list(map(len, self.outputs))
            return {"classes_": self.outputs, "n_classes_": sizes, "n_outputs_": len(sizes)}
        if self.classes is None:
            return {"n_outputs_": self.y.shape[1]}
        return {"classes_": self.classes, "n_classes_": len(self.classes), "n_outputs_": 1}


class TreeEstimator(Estimator):
    """Any estimator whose model is the mean of some trees."""

    criterion: Any
    categorical_features: Any
    classes_: NDArray
    _record_type = FittedTrees

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    def _read(self, X: Any, y: Any, columns: Columns | None = None) -> Data:
        if columns is None:
            columns, X = learn_columns(X, self.categorical_features)
        else:
            columns, X = columns.extended(X, type(self).__name__)
        refuse_values(X, columns, "Replace it with NaN or a large number.", allow_nan=True)
        devices = resolve_devices(self.device, X)
        n_rows, table = (
            X.shape[0],
            TrainingTable(X, columns.categories, devices, count_threads(self)),
        )
        if not is_classifier(self):
            return Data(columns, X, read_targets(y, n_rows), None, table)
        if several := learn_outputs(y, n_rows):
            return Data(columns, X, several[1], None, table, several[0])
        classes, y = learn_labels(y, n_rows)
        return Data(columns, X, y, classes, table)

    @property
    def is_categorical_(self) -> NDArray | None:
        """Which columns are split by subsets, or None if there is none."""
        columns = record_of(self).columns
        return np.isin(range(columns.n_features), list(columns.levels)) if columns.levels else None


@dataclass(eq=False, repr=False, kw_only=True)
class TreeBased(TreeEstimator):
    """One whose trees all follow the same rules."""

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

    def _criterion(self, classes: NDArray | None) -> Criterion:
        criterion, names = self.criterion, named_criteria(for_labels=classes is not None)
        if isinstance(criterion, str) and criterion in names:
            return names[criterion]() if classes is None else names[criterion](len(classes))
        if not isinstance(criterion, Criterion):
            raise ValueError(
                f"criterion must be {', '.join(map(repr, names))} or a "
                f"jaxml.criteria.Criterion, not {criterion!r}."
            )
        if getattr(criterion, "n_classes", None) != (None if classes is None else len(classes)):
            wanted = "not a ClassCriterion"
            if classes is not None:
                wanted = f"a ClassCriterion of {len(classes)} classes"
            raise ValueError(f"criterion must be {wanted} for this y, but is {criterion!r}.")
        return criterion

    def _weights(
        self, data: Data, sample_weight: Any, class_weight: Any
    ) -> tuple[NDArray, NDArray | None]:
        """Each row's weight with its class's, and the classes' weights."""
        weight = read_weights(sample_weight, len(data.y))
        if data.outputs:
            weight = weight * output_weights(class_weight, data.outputs, data.y, weight)
            return read_weights(weight, len(weight)), None
        if data.classes is None:
            return weight, None
        by_class = class_weights(class_weight, data.classes, data.y, weight)
        # The product may be too small or too large for a weight.
        product = (
            weight if class_weight is None else read_weights(weight * by_class[data.y], len(weight))
        )
        return product, by_class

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
        rules = {name: getattr(self, name) for name in KEYWORDS if hasattr(self, name)} | more
        rules["level_smoothing"] = self._smoothing(data, weight)
        if (directions := read_directions(self, data.columns, data.y, data.classes)).any():
            rules["directions"] = directions.astype(np.int32)
        form = form_for(data.table.devices[0])
        about = np.count_nonzero(weight), data.columns.usable, data.y.shape[1:]
        return resolve(criterion, form, *about, n_features=data.columns.n_features, **rules)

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

    @property
    def feature_importances_(self) -> NDArray:
        """Each column's share of the impurity removed."""
        return TreeModel(self).held.importances()


def probabilities_of(estimator: TreeEstimator, X: Any) -> Any:
    model = TreeModel(estimator)
    shares = model.mean(model.encode(X))
    return by_output(shares, model.outputs) if model.outputs else shares


def log_of(probabilities: Any) -> Any:
    if isinstance(probabilities, list):
        return list(map(log_of, probabilities))
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def as_predicted(values: NDArray) -> NDArray:
    """Drop the last axis where there is one output."""
    return values[..., 0] if values.shape[-1] == 1 else values


def _refuse(model: Any, what: str, **allowed: Any) -> None:
    for name, value in allowed.items():
        if getattr(model, name, value) != value:
            raise ValueError(
                f"{what} cannot go with {name}={getattr(model, name)!r}. Leave it as {value!r}."
            )


def criterion_of_outputs(model: Any, n_outputs: int) -> SeveralOutputs:
    what = "A y with several columns"
    kinds = named_criteria(for_labels=True).items()
    terms = {name: own for name, kind in kinds if (own := BUILT_IN[kind].terms)}
    if not isinstance(model.criterion, str) or model.criterion not in terms:
        names = ", ".join(map(repr, terms))
        raise ValueError(f"{what} needs one of the criteria {names}, not {model.criterion!r}.")
    _refuse(model, what, tie_break="class_order", voting="soft", pruning=None, graft=False)
    if isinstance(model.class_weight, str) and model.class_weight == "balanced_subsample":
        raise ValueError(
            f"{what} cannot go with class_weight='balanced_subsample'. Use 'balanced'."
        )
    return SeveralOutputs(terms[model.criterion], n_outputs)


def check_unconstrained(model: Any, columns: Columns, method: str) -> None:
    """A constraint holds for the leaves' values, but not for the targets that lie in them."""
    named = columns.by_place("monotonic_cst", model.monotonic_cst)
    if np.any(model.monotonic_cst if named is None else list(named.values())):
        raise ValueError(
            f"{method} cannot obey monotonic_cst, which constrains only the means. Fit a forest "
            "without it for that."
        )


def read_directions(model: Any, columns: Columns, y: NDArray, classes: NDArray | None) -> NDArray:
    """`monotonic_cst`, with an entry for each column."""
    if model.monotonic_cst is None:
        return np.zeros(columns.n_features, int)
    named = columns.by_place("monotonic_cst", model.monotonic_cst)
    directions = np.asarray(
        model.monotonic_cst
        if named is None
        else [named.get(j, 0) for j in range(columns.n_features)]
    )
    if directions.shape != (columns.n_features,) or not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must be None, or hold -1, 0 or 1 for each of the {columns.n_features} "
            f"columns of X, not {model.monotonic_cst!r}."
        )
    if y.shape[1:] > (1,) or (classes is not None and len(classes) > 2):
        raise ValueError(
            "monotonic_cst needs one target or two classes, not multiple outputs or a multiclass "
            "y. Leave it as None."
        )
    if unordered := [columns.label(j) for j in columns.levels if directions[j]]:
        raise ValueError(
            f"monotonic_cst must be 0 for the categorical columns {', '.join(unordered)}, whose "
            "levels have no order. To constrain one, encode it as numbers."
        )
    _refuse(model, "monotonic_cst", graft=False, leaf_model="constant")
    return directions
