"""Node tables without their unused slots, and the checks that make a stored one safe to walk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._nodes import SparseTable, Tree, blank_tree, node_arrays, number_children
from jaxml._runtime import aligned_zeros

_MOST_SLOTS = 2**32


def require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise ValueError(fault)


def pack(tree: Tree) -> dict[str, Any]:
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


def unpack(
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
    joined = checked(Tree(**arrays, n_nodes=n_nodes.sum(), **about))  # type: ignore[arg-type]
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


def checked(tree: Tree) -> Tree:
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
    require(depth == np.append(0, np.repeat(depth[splits] + 1, 2)), "the depths are wrong")
