"""Which of jaxml's own objects are stored, and under which names. See docs/model-file.md."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from jaxml import criteria
from jaxml._data import Columns, Notation
from jaxml._format import trees, values
from jaxml._nodes import HeldTrees, Rounding, Tree, pack_trees, trim, unpack_trees, unstack
from jaxml.forest import Forest, Samples, StoredLeaves
from jaxml.softmax import Softmax

VERSION = 3

ESTIMATOR_PARTS = (
    *("columns", "model", "bags", "stored", "class_weights"),
    *("recipe", "medians", "means", "in_forest"),
)
"""An estimator holds each under its name with an underscore before it."""

# The tags and field names below are the format: renaming a field needs a migration.
_CRITERIA = criteria.Gini, criteria.Entropy, criteria.SquaredError, criteria.Poisson
_RECORDS: dict[str, Any] = {
    "Forest": Forest,
    "Softmax": Softmax,
    "Columns": Columns,
    "Notation": Notation,
    "Rounding": Rounding,
    "Bags": Samples,
    "StoredLeaves": StoredLeaves,
    **{kind.__name__: kind for kind in _CRITERIA},
}
_TAGS = {kind: tag for tag, kind in _RECORDS.items()}


def is_record(value: Any) -> bool:
    return type(value) in _TAGS


def _as_record(value: Any) -> values.Record | None:
    if isinstance(value, Tree):
        return "Tree", trees.pack(value)
    if isinstance(value, HeldTrees):
        return "PackedTrees", pack_trees(value.compact)
    if not is_record(value):
        return None
    names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
    return _TAGS[type(value)], {name: getattr(value, name) for name in names}


def _packed_trees(**fields: Any) -> HeldTrees:
    return HeldTrees([trees.checked(tree) for tree in unpack_trees(**fields)])


def _version_1_trees(**fields: Any) -> HeldTrees:
    stacked = trees.unpack(**fields)
    trees.require(stacked.n_nodes.ndim == 1, "bad trees")
    return HeldTrees([trim(unstack(stacked, number)) for number in range(len(stacked.n_nodes))])


def describe(
    value: Any, others: Callable[[Any], values.Record | None] = lambda _: None, as_json: bool = True
) -> tuple[Any, dict[str, NDArray]]:
    """A description and its tensors. `others` knows further records."""
    writer = values.Writer(lambda value: _as_record(value) or others(value), as_json)
    return writer.write(value), writer.tensors


def rebuild(
    description: Any, tensors: dict[str, NDArray], others: Mapping[str, Callable[..., Any]]
) -> Any:
    """The inverse of `describe`. `others` builds the further records, by their tags."""
    own: dict[str, Any] = {
        "Tree": trees.unpack,
        "Trees": _version_1_trees,
        "PackedTrees": _packed_trees,
    }
    return values.read(description, tensors, {**_RECORDS, **own, **others})


def packed_parts(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes for a pickle, which then names none of jaxml's private classes."""
    state = dict(state)
    parts = {name: state.pop(f"_{name}") for name in ESTIMATOR_PARTS if f"_{name}" in state}
    return state | {"_parts": (VERSION, *describe(parts, as_json=False))}


def unpacked_parts(state: dict[str, Any]) -> dict[str, Any]:
    """The inverse. Pickles of format versions 1 and 2 hold the parts themselves."""
    state = dict(state)
    version, description, tensors = state.pop("_parts", (VERSION, {"dict": []}, {}))
    if version > VERSION:
        raise ValueError(f"This pickle has format version {version}. Upgrade jaxml to open it.")
    return state | {f"_{name}": part for name, part in rebuild(description, tensors, {}).items()}
