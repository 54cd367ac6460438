"""An entry of the store: a line of text that describes a program's results, and then its code."""

import ast
import sys
from typing import Any

import jax
from jax.tree_util import PyTreeDef, default_registry

_PLAIN = {kind.__name__: kind for kind in (tuple, list, dict, type(None))}


def _describe(structure: Any) -> Any:
    if (node := structure.node_data()) is None:
        return None
    kind, static = node
    name = kind.__name__ if kind in _PLAIN.values() else (kind.__module__, kind.__name__)
    return name, static, list(map(_describe, structure.children()))


def _structure(description: Any) -> Any:
    if description is None:
        return jax.tree.structure(0)
    name, static, children = description
    kind = _PLAIN[name] if isinstance(name, str) else getattr(sys.modules[name[0]], name[1])
    parts = list(map(_structure, children))
    return PyTreeDef.from_node_data_and_children(default_registry, (kind, static), parts)


def pack_entry(results: Any, code: bytes) -> bytes:
    """`results` is a pytree of shapes, whose static parts are Python literals."""
    leaves, structure = jax.tree.flatten(results)
    shapes = [(leaf.shape, leaf.dtype.name) for leaf in leaves]
    return repr((_describe(structure), shapes)).encode() + b"\n" + code


def unpack_entry(entry: bytes) -> tuple[Any, bytes]:
    line, _, code = entry.partition(b"\n")
    description, shapes = ast.literal_eval(line.decode())
    return _structure(description).unflatten(jax.ShapeDtypeStruct(*s) for s in shapes), code
