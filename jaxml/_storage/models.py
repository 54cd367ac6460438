"""Which parts of each kind of model are stored, and under which names."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxml import criteria, estimators
from jaxml._data import Columns, Notation, flag_owners
from jaxml._nodes import HeldTrees, Rounding, Tree, pack_trees, trim, unpack_trees, unstack
from jaxml._numerics import x64
from jaxml._storage import trees, values
from jaxml._storage.trees import require
from jaxml.estimators import CODE_PARAMETERS, Estimator, StoredLeaves, TreeBased
from jaxml.forest import Forest, Samples
from jaxml.softmax import Softmax

# The tags and field names below are the file format: renaming a field needs a migration.
_RECORDS: dict[str, Any] = {
    "Forest": Forest,
    "Softmax": Softmax,
    "Columns": Columns,
    "Notation": Notation,
    "Rounding": Rounding,
    "Bags": Samples,
    "StoredLeaves": StoredLeaves,
    **{
        kind.__name__: kind
        for kind in (criteria.Gini, criteria.Entropy, criteria.SquaredError, criteria.Poisson)
    },
}
_TAGS = {kind: tag for tag, kind in _RECORDS.items()}
_STATE = (
    "columns",
    "model",
    "bags",
    "stored",
    "class_weights",
    "recipe",
    "medians",
    "means",
    "in_forest",
)
_ESTIMATORS = {name: getattr(estimators, name) for name in estimators.__all__}


def _parameters(model: Estimator) -> dict[str, Any]:
    parameters = model.get_params(deep=False) | {"device": None}
    for name in set(CODE_PARAMETERS) & set(parameters):
        if not isinstance(parameters[name], str | bool) and type(parameters[name]) not in _TAGS:
            parameters[name] = "custom"  # which a later fit refuses by name
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    return parameters


def _to_record(value: Any) -> tuple[str, dict[str, Any]] | None:
    name = type(value).__name__
    if isinstance(value, Tree):
        return "Tree", trees.pack(value)
    if isinstance(value, HeldTrees):
        return "PackedTrees", pack_trees(value.compact)
    if tag := _TAGS.get(type(value)):
        names = getattr(value, "_fields", None) or [
            field.name for field in dataclasses.fields(value)
        ]
        return tag, {field: getattr(value, field) for field in names}
    if _ESTIMATORS.get(name) is type(value):
        value._require_fitted()
        fitted = {k: v for k, v in vars(value).items() if k.endswith("_") and not k.startswith("_")}
        if "coef_" in fitted:
            fitted["coef_"] = np.asarray(value._dense_coef())
        state = {part: vars(value)[f"_{part}"] for part in _STATE if f"_{part}" in vars(value)}
        return name, {"parameters": _parameters(value), "attributes": fitted, **state}
    return None


def _packed_trees(**fields: Any) -> HeldTrees:
    return HeldTrees([trees.checked(tree) for tree in unpack_trees(**fields)])


def _version_1_trees(**fields: Any) -> HeldTrees:
    stacked = trees.unpack(**fields)
    require(stacked.n_nodes.ndim == 1, "bad trees")
    return HeldTrees([trim(unstack(stacked, number)) for number in range(len(stacked.n_nodes))])


def _adopt_flags(model: Any) -> None:
    """Version 1 kept a logistic model's levels and medians in the command's recipe.

    `n_features_in_` and `feature_names_in_` go on describing the flags, as they were saved.
    """
    recipe = vars(model).get("_recipe", {})
    if recipe.get("fill") is None:
        return
    names, kinds = tuple(recipe["kinds"]), list(recipe["kinds"].values())
    levels = {names.index(name): found for name, found in recipe["levels"].items()}
    dates = tuple(j for j, kind in enumerate(kinds) if kind == "date")
    model._columns = Columns(len(names), names, levels, dates, unused=(recipe["target"],))
    model._medians = np.array([recipe["fill"].get(name, 0.0) for name in names])
    model._recipe = {"target": recipe["target"]}


def _estimator(
    kind: type[Estimator], parameters: dict[str, Any], attributes: dict[str, Any], **state: Any
) -> Estimator:
    require(set(state) <= set(_STATE), "unknown parts")
    require(
        [name.endswith("_") and not name.startswith("_") for name in attributes],
        "unknown attributes",
    )
    model: Any = kind(**parameters)
    vars(model).update(attributes | {f"_{part}": value for part, value in state.items()})
    if isinstance(model, TreeBased):
        table = model._model.compact[0]
        require(table.categories == model._columns.categories, "bad trees")
        width, n_features = table.value.shape[-1], table.n_features
    else:
        _adopt_flags(model)
        width, n_flags = model._softmax().coef.shape
        n_features = model._columns.n_features
        require(n_flags == len(flag_owners(model._columns)), "the parts do not match")
        require(model._softmax().intercept.shape == (width,), "bad intercepts")
    expected = len(model.classes_) if "Regressor" not in kind.__name__ else attributes["n_outputs_"]
    if isinstance(attributes.get("classes_"), list):
        expected = sum(map(len, model.classes_))
    require((width, n_features) == (expected, model._columns.n_features), "the parts do not match")
    return model


def to_description(model: Any) -> tuple[Any, dict[str, NDArray]]:
    if not isinstance(model, Tree | Forest | Softmax) and type(model) not in _ESTIMATORS.values():
        raise ValueError(
            "Only jaxml's own estimators, Tree, Forest and Softmax can be saved, not "
            f"{type(model).__name__}."
        )
    writer = values.Writer(_to_record)
    return writer.write(model), writer.tensors


def from_description(description: Any, tensors: dict[str, NDArray]) -> Any:
    builders: dict[str, Callable[..., Any]] = {
        **_RECORDS,
        **{name: partial(_estimator, kind) for name, kind in _ESTIMATORS.items()},
        "Tree": trees.unpack,
        "Trees": _version_1_trees,
        "PackedTrees": _packed_trees,
    }
    model = values.read(description, tensors, builders)
    require(isinstance(model, Estimator | Tree | Forest | Softmax), "no model")
    return model if isinstance(model, Estimator) else x64(jax.device_put)(model)
