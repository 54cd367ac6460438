"""Compact trees in as few bytes as keep every bit. Model files and pickles hold this form.

The names of the parts are the file format: see docs/model-file.md.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from numpy.typing import DTypeLike, NDArray

from jaxml._nodes.compact import divide_trees
from jaxml._nodes.sparse import SparseTable
from jaxml._nodes.table import Tree, blank_tree, node_arrays, number_children

_NARROW = np.uint8, np.uint16, np.uint32, np.float32


def _same_bits(values: NDArray, narrow: DTypeLike) -> bool:
    with np.errstate(all="ignore"):
        return values.astype(narrow).astype(values.dtype).tobytes() == values.tobytes()


def _squeeze(array: NDArray) -> tuple[NDArray, NDArray]:
    """A bit for each element that is not zero, and those elements, or one if they are equal."""
    bits = array.ravel().view(f"u{array.itemsize}")
    kept = bits[bits != 0]
    values = (kept[:1] if (kept == kept[:1]).all() else kept).view(array.dtype)
    fits = (t for t in _NARROW if _same_bits(values[:256], t) and _same_bits(values, t))
    return np.packbits(bits != 0), values.astype(next(fits, array.dtype))


def _unsqueeze(parts: Sequence[NDArray], shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    flags, values = parts
    if len(flags) != -(-np.prod(shape, dtype=object) // 8):
        raise ValueError("bad shapes")
    array = np.zeros(shape, dtype)
    array.ravel()[np.unpackbits(flags, count=array.size).view(bool)] = values
    return array


def _pack(parts: Sequence[Any]) -> dict[str, Any]:
    """One field of every tree."""
    if not isinstance(parts[0], SparseTable):
        return {"shape": parts[0].shape[1:], "values": _squeeze(np.concatenate(parts))}
    tables = [part.only(np.argsort(part.rows, kind="stable")) for part in parts]
    lists = {
        "counts": [np.bincount(table.rows, minlength=table.shape[0]) for table in tables],
        "columns": [table.columns for table in tables],
        "values": [table.values for table in tables],
    }
    squeezed = {name: _squeeze(np.concatenate(arrays)) for name, arrays in lists.items()}
    return {"shape": parts[0].shape[1:], **squeezed}


def _unpack(field: dict[str, Any], n_nodes: int, dtype: DTypeLike) -> Any:
    shape = (n_nodes, *field["shape"])
    if "counts" not in field:
        return _unsqueeze(field["values"], shape, dtype)
    counts = _unsqueeze(field["counts"], (n_nodes,), np.int64)
    columns = _unsqueeze(field["columns"], (int(counts.sum()),), np.int32)
    if not ((columns >= 0) & (columns < shape[1])).all():
        raise ValueError("a class or a level is out of range")
    rows = np.arange(n_nodes, dtype=np.int32).repeat(counts)
    return SparseTable(rows, columns, _unsqueeze(field["values"], columns.shape, dtype), shape)


def pack_trees(trees: Sequence[Tree]) -> dict[str, Any]:
    first = trees[0]
    names = [name for name in node_arrays(first) if name not in ("left", "depth")]
    fields = {name: _pack([getattr(tree, name) for tree in trees]) for name in names}
    return {
        "n_nodes": np.array([len(tree.left) for tree in trees], np.int32),
        "fields": fields | {"left": _pack([tree.left > 0 for tree in trees])},
        **{name: getattr(first, name) for name in ("n_features", "categories", "classifier")},
    }


def _depths(left: Int[Any, " nodes"]) -> NDArray:
    n_splits, ends = np.cumsum(left > 0), [0, 1]
    while ends[-2] < ends[-1] <= len(left):
        ends.append(1 + 2 * int(n_splits[ends[-1] - 1]))
    if ends[-1] != len(left):
        raise ValueError("the nodes form no tree")
    return np.arange(len(ends) - 1, dtype=np.int32).repeat(np.diff(ends))


def unpack_trees(n_nodes: NDArray, fields: dict[str, Any], **about: Any) -> list[Tree]:
    """Raises a ValueError if the parts form no trees."""
    like, total = blank_tree(0, 0, 0, np.zeros), int(n_nodes.sum())
    types = {name: array.dtype for name, array in node_arrays(like).items()}
    arrays = {name: _unpack(part, total, types.get(name, float)) for name, part in fields.items()}
    arrays["left"] = arrays["depth"] = number_children(arrays["left"] > 0)
    trees = divide_trees(like.replace(**arrays, **about), n_nodes.cumsum() - n_nodes)
    return [tree.replace(depth=_depths(tree.left)) for tree in trees]
