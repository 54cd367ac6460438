"""Criteria as pytrees, whose leaves are the fields that hold arrays."""

import dataclasses
import weakref
from contextlib import suppress
from numbers import Number
from typing import Any, NamedTuple

import jax
import numpy as np

_LEAVES = "_array_fields"
"""JAX fills a pytree with placeholders, so a rebuilt criterion remembers its leaves."""

_registered: weakref.WeakSet[type] = weakref.WeakSet()


def _holds_arrays(value: Any) -> bool:
    others = [leaf for leaf in jax.tree.leaves(value) if not isinstance(leaf, Number)]
    return bool(others) and all(isinstance(leaf, np.ndarray | jax.Array) for leaf in others)


def _is_criterion(value: Any) -> bool:
    return type(value) in _registered


def _is_branch(value: Any) -> bool:
    """Whether a field is flattened in its turn. One criterion may hold others."""
    inner = jax.tree.leaves(value, is_leaf=_is_criterion)
    return _holds_arrays(value) or (bool(inner) and all(map(_is_criterion, inner)))


def _flatten(criterion: Any) -> tuple[list[Any], Any]:
    declared = dataclasses.fields(criterion) if dataclasses.is_dataclass(criterion) else ()
    state = object.__getstate__(criterion)
    slots = state[1] if isinstance(state, tuple) else ()
    names = {*vars(criterion), *slots, *(f.name for f in declared if hasattr(criterion, f.name))}
    fields = {name: getattr(criterion, name) for name in sorted(names)}
    leaves = fields.pop(_LEAVES, None) or tuple(n for n in fields if _is_branch(fields[n]))
    return [fields.pop(name) for name in leaves], (type(criterion), leaves, tuple(fields.items()))


def _unflatten(about: Any, arrays: Any) -> Any:
    kind, leaves, static = about
    criterion = object.__new__(kind)
    for name, value in *static, *zip(leaves, arrays, strict=True), (_LEAVES, leaves):
        object.__setattr__(criterion, name, value)
    return criterion


def register(kind: type) -> None:
    """Called for a class's first instance, by when its author may have registered it already."""
    if kind not in _registered:
        _registered.add(kind)
        with suppress(ValueError):
            jax.tree_util.register_pytree_node(kind, _flatten, _unflatten)


class Blank(NamedTuple):
    """A criterion with only the shapes of its arrays, which can be a static argument."""

    structure: Any
    shapes: tuple[jax.ShapeDtypeStruct, ...]


def _is_hashable(thing: Any) -> bool:
    try:
        hash(thing)
    except TypeError:
        return False
    return True


def static_and_fields(criterion: Any) -> tuple[Any, tuple[Any, ...]]:
    """What a program is compiled for, and the arrays that it is given.

    A user's criterion is known by all that it holds now. Its own equality may leave something out.
    """
    if type(criterion).__module__.startswith("jaxml.criteria") and _is_hashable(criterion):
        return criterion, ()
    leaves, structure = jax.tree.flatten(criterion)
    if not _is_hashable(_flatten(criterion)[1]):
        raise ValueError(
            f"criterion {type(criterion).__name__} must be hashable but for its arrays: make it a "
            "frozen dataclass, and keep its settings in numbers, tuples or arrays."
        )
    fields = tuple(leaf if isinstance(leaf, jax.Array) else np.asarray(leaf) for leaf in leaves)
    return Blank(structure, tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in fields)), fields


def with_fields(static: Any, fields: tuple[Any, ...]) -> Any:
    """The inverse of `static_and_fields`."""
    return static.structure.unflatten(fields) if isinstance(static, Blank) else static
