"""Criteria as pytrees, whose leaves are the fields that hold arrays."""

import dataclasses
import inspect
import weakref
from collections.abc import Mapping
from contextlib import suppress
from numbers import Number
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxml._numerics import is_traced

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
    state: Any
    """What else it can read that may change while it stays equal to itself."""


def _state_of(thing: Any, depth: int = 4) -> Any:
    """A hashable copy of an object's attributes and of its class's, but not of code."""
    if isinstance(thing, np.ndarray | jax.Array):
        return None if is_traced(thing) else (thing.shape, np.asarray(thing).tobytes())
    if isinstance(thing, Mapping) and depth:
        items = (item for item in thing.items() if not str(item[0]).startswith(("__", "_abc")))
        return tuple((name, _state_of(value, depth - 1)) for name, value in items)
    if isinstance(thing, list | tuple) and depth:
        return tuple(_state_of(item, depth - 1) for item in thing)
    if hasattr(thing, "__dict__") and depth and not (callable(thing) or inspect.ismodule(thing)):
        return _state_of(vars(thing), depth), _class_state(type(thing), depth)
    return thing if isinstance(thing, Number | str) else None


def _class_state(kind: type, depth: int = 4) -> Any:
    own = (base for base in kind.__mro__[:-1] if not base.__module__.startswith("jaxml."))
    return tuple(_state_of(vars(base), depth) for base in own)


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
    kind, _, static = _flatten(criterion)[1]
    if not _is_hashable(static):
        raise ValueError(
            f"criterion {type(criterion).__name__} must be hashable but for its arrays: make it a "
            "frozen dataclass, and keep its settings in numbers, tuples or arrays."
        )
    fields = tuple(leaf if isinstance(leaf, jax.Array) else np.asarray(leaf) for leaf in leaves)
    shapes = tuple(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in fields)
    return Blank(structure, shapes, (_state_of(dict(static)), _class_state(kind))), fields


def with_fields(static: Any, fields: tuple[Any, ...]) -> Any:
    """The inverse of `static_and_fields`."""
    return static.structure.unflatten(fields) if isinstance(static, Blank) else static
