"""Trees without their unused slots, and the checks that make a stored one safe to walk.

The names of the parts are the file format: see docs/model-file.md.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from numpy.typing import DTypeLike, NDArray

from jaxml._compact import CompactTree, divide_trees
from jaxml._host import HeldTrees
from jaxml._nodes import AnyTree, SparseTable, Tree, blank_tree, node_arrays, number_children
from jaxml._numerics import AnyArray
from jaxml._runtime import aligned_zeros

_MOST_SLOTS = 2**32
_NARROW = np.uint8, np.uint16, np.uint32, np.float32


def require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise ValueError(fault)


def pack_stack(tree: Tree) -> dict[str, Any]:
    """The nodes in use, tree after tree, for any batch of trees."""
    n_nodes, capacity = np.asarray(tree.n_nodes), tree.left.shape[-1]
    used = np.arange(capacity) < n_nodes[..., None]
    arrays = {name: np.asarray(array)[used] for name, array in node_arrays(tree).items()}
    about = {
        "n_features": tree.n_features,
        "categories": tree.categories,
        "classifier": tree.classifier,
    }
    return arrays | about | {"n_nodes": n_nodes, "capacity": capacity}


def unpack_stack(
    n_nodes: NDArray,
    capacity: int,
    n_features: int,
    categories: Any,
    classifier: bool,
    **arrays: NDArray,
) -> Tree:
    require(
        n_nodes.dtype == np.int32 and 0 < n_nodes.size * capacity <= _MOST_SLOTS, "bad table size"
    )
    require((n_nodes > 0) & (n_nodes <= capacity), "bad node count")
    about: Any = {"n_features": n_features, "categories": categories, "classifier": classifier}
    joined = _checked(Tree(**arrays, n_nodes=n_nodes.sum(), **about))  # type: ignore[arg-type]
    ends = np.cumsum(n_nodes)[:-1]
    for left, depth in zip(
        np.split(arrays["left"], ends), np.split(arrays["depth"], ends), strict=True
    ):
        _check_links(left, depth)

    used, padded = np.arange(capacity) < n_nodes[..., None], {}
    for name, array in arrays.items():
        padded[name] = aligned_zeros(used.shape + array.shape[1:], array.dtype)
        padded[name][used] = array
    return joined.replace(**padded, n_nodes=n_nodes)


def _checked(tree: AnyTree) -> AnyTree:
    """One compact tree, or several end to end, if its fields fit together."""
    arrays, n_values, n_words = node_arrays(tree), tree.value.shape[1], tree.levels.shape[1]
    like = node_arrays(blank_tree(0, n_values, n_words, np.zeros))
    if tree.slope is not None:
        like["centre"] = np.zeros((0, tree.n_features))
        like["slope"] = np.zeros((0, tree.n_features, n_values))
    shapes = {name: (int(tree.n_nodes), *array.shape[1:]) for name, array in like.items()}
    require({name: array.shape for name, array in arrays.items()} == shapes, "bad shapes")
    for name, array in arrays.items():
        sparse = isinstance(array, SparseTable) and name in ("value", "levels")
        require(sparse or array.dtype.kind == like[name].dtype.kind, f"bad type of {name}")
    require((tree.feature >= 0) & (tree.feature < tree.n_features), "a feature is out of range")
    require((tree.label >= 0) & (tree.label < n_values), "a label is out of range")
    in_range = [0 <= j < tree.n_features and 0 < n <= 32 * n_words for j, n in tree.categories]
    require(in_range, "bad categories")
    return tree


def _check_links(left: NDArray, depth: NDArray) -> None:
    """Children follow their parents in breadth-first order, so every walk ends."""
    splits = np.flatnonzero(left)
    require(left == number_children(left != 0), "the nodes are not in breadth-first order")
    require(
        len(left) == 2 * len(splits) + 1 and np.all(left[splits] > splits), "the nodes form no tree"
    )
    require(depth == np.pad(np.repeat(depth[splits] + 1, 2), (1, 0)), "the depths are wrong")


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


def pack_trees(trees: Sequence[CompactTree]) -> dict[str, Any]:
    """In as few bytes as keep every bit."""
    first = trees[0]
    names = [name for name in node_arrays(first) if name not in ("left", "depth")]
    fields = {name: _pack([getattr(tree, name) for tree in trees]) for name in names}
    return {
        "n_nodes": np.array([len(tree.left) for tree in trees], np.int32),
        "fields": fields | {"left": _pack([tree.left > 0 for tree in trees])},
        **{name: getattr(first, name) for name in ("n_features", "categories", "classifier")},
    }


def _depths(left: Int[AnyArray, " nodes"]) -> NDArray:
    n_splits, ends = np.cumsum(left > 0), [0, 1]
    while ends[-2] < ends[-1] <= len(left):
        ends.append(1 + 2 * int(n_splits[ends[-1] - 1]))
    if ends[-1] != len(left):
        raise ValueError("the nodes form no tree")
    return np.arange(len(ends) - 1, dtype=np.int32).repeat(np.diff(ends))


def unpack_held(n_nodes: NDArray, fields: dict[str, Any], **about: Any) -> HeldTrees:
    """Raises a ValueError if the parts form no trees."""
    like, total = blank_tree(0, 0, 0, np.zeros), int(n_nodes.sum())
    types = {name: array.dtype for name, array in node_arrays(like).items()}
    arrays = {name: _unpack(part, total, types.get(name, float)) for name, part in fields.items()}
    arrays["left"] = arrays["depth"] = number_children(arrays["left"] > 0)
    trees = divide_trees(like.replace(**arrays, **about), n_nodes.cumsum() - n_nodes)
    return HeldTrees([_checked(tree.replace(depth=_depths(tree.left))) for tree in trees])
