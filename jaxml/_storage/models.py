"""An estimator as a record of the model file."""

from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxml import estimators
from jaxml._data import Columns, flag_owners
from jaxml._format import ESTIMATOR_PARTS, describe, is_record, rebuild, require
from jaxml._nodes import Tree
from jaxml._numerics import x64
from jaxml.estimators import CODE_PARAMETERS, Estimator, TreeBased
from jaxml.forest import Forest
from jaxml.softmax import Softmax

_ESTIMATORS = {name: getattr(estimators, name) for name in estimators.__all__}


def _parameters(model: Estimator) -> dict[str, Any]:
    parameters = model.get_params(deep=False) | {"device": None}
    for name in set(CODE_PARAMETERS) & set(parameters):
        if not isinstance(parameters[name], str | bool) and not is_record(parameters[name]):
            parameters[name] = "custom"  # which a later fit refuses by name
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    return parameters


def _as_record(model: Any) -> tuple[str, dict[str, Any]] | None:
    name, own = type(model).__name__, getattr(model, "__dict__", {})
    if _ESTIMATORS.get(name) is not type(model):
        return None
    model._require_fitted()
    fitted = {k: v for k, v in own.items() if k.endswith("_") and not k.startswith("_")}
    if "coef_" in fitted:
        fitted["coef_"] = np.asarray(model._dense_coef())
    parts = {part: own[f"_{part}"] for part in ESTIMATOR_PARTS if f"_{part}" in own}
    return name, {"parameters": _parameters(model), "attributes": fitted, **parts}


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
    require(set(state) <= set(ESTIMATOR_PARTS), "unknown parts")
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
    return describe(model, _as_record)


def from_description(description: Any, tensors: dict[str, NDArray]) -> Any:
    builders = {name: partial(_estimator, kind) for name, kind in _ESTIMATORS.items()}
    model = rebuild(description, tensors, builders)
    require(isinstance(model, Estimator | Tree | Forest | Softmax), "no model")
    return model if isinstance(model, Estimator) else x64(jax.device_put)(model)
