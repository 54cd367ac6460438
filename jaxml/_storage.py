"""The model file: one safetensors file with a JSON description. See docs/model-file.md."""

import hashlib
import json
import os
import shutil
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from jaxml import estimators
from jaxml._data import flag_owners
from jaxml._format import VERSION, describe_value, is_record, rebuild, require
from jaxml._migrations import publish
from jaxml._nodes import Tree
from jaxml._numerics import x64
from jaxml._solver import Softmax
from jaxml.estimators import (
    CODE_PARAMETERS,
    Estimator,
    LinearModel,
    TreeEstimator,
    TreeModel,
    learnt_attributes,
    parts_of,
    record_from,
    record_of,
)
from jaxml.forest import Forest

_ESTIMATORS = {name: getattr(estimators, name) for name in estimators.__all__}
_FAULTS = LookupError, ValueError, TypeError, AttributeError, ArithmeticError


def _parameters(model: Estimator) -> dict[str, Any]:
    parameters = model.get_params(deep=False) | {"device": None}
    for name in set(CODE_PARAMETERS) & set(parameters):
        if not isinstance(parameters[name], str | bool) and not is_record(parameters[name]):
            parameters[name] = "custom"  # which a later fit refuses by name
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    return parameters


def _as_record(model: Any) -> tuple[str, dict[str, Any]] | None:
    if _ESTIMATORS.get(name := type(model).__name__) is not type(model):
        return None
    parts, attributes = parts_of(model), learnt_attributes(model)
    if "coef_" in attributes:
        attributes["coef_"] = np.asarray(LinearModel(model).coef)
    return name, {"parameters": _parameters(model), "attributes": attributes, **parts}


def _estimator(
    kind: type[Estimator], parameters: dict[str, Any], attributes: dict[str, Any], **parts: Any
) -> Estimator:
    model: Any = kind(**parameters)
    vars(model).update(attributes, _fitted=record_from(model, parts))
    require(attributes.keys() == learnt_attributes(model).keys(), "unknown attributes")
    columns = record_of(model).columns
    if isinstance(model, TreeEstimator):
        tree = TreeModel(model).trees[0]
        require(tree.categories == columns.categories, "bad trees")
        width, n_features = tree.value.shape[-1], tree.n_features
    else:
        softmax, n_features = LinearModel(model).softmax(), columns.n_features
        width, n_flags = softmax.coef.shape
        require(n_flags == len(flag_owners(columns)), "the parts do not match")
        require(softmax.intercept.shape == (width,), "bad intercepts")
    expected = len(model.classes_) if "Regressor" not in kind.__name__ else attributes["n_outputs_"]
    if isinstance(attributes.get("classes_"), list):
        expected = sum(map(len, model.classes_))
    require((width, n_features) == (expected, columns.n_features), "the parts do not match")
    return model


def to_description(model: Any) -> tuple[Any, dict[str, NDArray]]:
    if not isinstance(model, Tree | Forest | Softmax) and type(model) not in _ESTIMATORS.values():
        raise ValueError(
            "Only jaxml's own estimators, Tree, Forest and Softmax can be saved, not "
            f"{type(model).__name__}."
        )
    return describe_value(model, _as_record)


def from_description(description: Any, tensors: dict[str, NDArray]) -> Any:
    builders = {name: partial(_estimator, kind) for name, kind in _ESTIMATORS.items()}
    model = rebuild(description, tensors, **builders)
    require(isinstance(model, Estimator | Tree | Forest | Softmax), "no model")
    return model if isinstance(model, Estimator) else x64(jax.device_put)(model)


def _digest(text: str, tensors: dict[str, NDArray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name}:{array.dtype.name}:{','.join(map(str, array.shape))};".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, `Tree`, `Forest` or `Softmax`. A failure leaves `path` as it was.

    A custom criterion, optimiser or metric is not saved; the model predicts without it.
    """
    description, tensors = to_description(model)
    text = json.dumps(description, separators=(",", ":"), allow_nan=False)
    metadata = {
        "format": "jaxml",
        "version": str(VERSION),
        "model": text,
        "sha256": _digest(text, tensors),
    }
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise IsADirectoryError(f"Cannot save to {path}: it is not a regular file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: the folder {target.parent} does not exist."
        )
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(safetensors.numpy.save(tensors, metadata))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. No code in the file is run, and a damaged file raises ValueError."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    damaged = (
        f"{path} is truncated, altered or not a jaxml model. Copy it again, or save the model anew."
    )
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        version = int(metadata["version"]) if metadata["format"] == "jaxml" else 0
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError, AttributeError):
        raise ValueError(damaged) from None
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this jaxml's {VERSION}. Upgrade "
            "jaxml."
        )
    if version < 1 or metadata.get("sha256") != _digest(metadata.get("model", ""), tensors):
        raise ValueError(damaged)
    try:
        return from_description(json.loads(metadata["model"]), tensors)
    except (*_FAULTS, RecursionError, MemoryError) as error:
        raise ValueError(f"{damaged} ({error})") from None


publish("jaxml", save, load)
