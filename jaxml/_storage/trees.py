"""Node tables without their unused slots, and the checks that make a stored one safe to walk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._nodes import NODE_FIELDS, Tree, blank_tree, node_arrays, number_children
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
    total = int(n_nodes.sum())
    n_values = arrays["value"].shape[1]
    n_words = arrays["levels"].shape[1]
    shapes = {
        name: a.shape[1:]
        for name, a in node_arrays(blank_tree(0, n_values, n_words, np.zeros)).items()
    }
    shapes |= (
        {"centre": (n_features,), "slope": (n_features, n_values)} if "slope" in arrays else {}
    )
    require(
        {name: a.shape for name, a in arrays.items()}
        == {k: (total, *v) for k, v in shapes.items()},
        "bad shapes",
    )
    like = blank_tree(0, 0, 0, np.zeros)
    for name in NODE_FIELDS:
        require(arrays[name].dtype.kind == getattr(like, name).dtype.kind, f"bad type of {name}")
    require(
        (arrays["feature"] >= 0) & (arrays["feature"] < n_features), "a feature is out of range"
    )
    require((arrays["label"] >= 0) & (arrays["label"] < n_values), "a label is out of range")
    require(
        [0 <= column < n_features and 0 < n <= 32 * n_words for column, n in categories],
        "bad categories",
    )
    ends = np.cumsum(n_nodes)[:-1]
    for left, depth in zip(
        np.split(arrays["left"], ends), np.split(arrays["depth"], ends), strict=True
    ):
        _check_links(left, depth)

    used, padded = np.arange(capacity) < n_nodes[..., None], {}
    for name, array in arrays.items():
        padded[name] = aligned_zeros(used.shape + array.shape[1:], array.dtype)
        padded[name][used] = array
    about: dict[str, Any] = {
        "n_features": n_features,
        "categories": categories,
        "classifier": classifier,
    }
    return Tree(**padded, n_nodes=n_nodes, **about)  # type: ignore[arg-type]


def _check_links(left: NDArray, depth: NDArray) -> None:
    """Children follow their parents in breadth-first order, so every walk ends."""
    splits = np.flatnonzero(left)
    require(left == number_children(left != 0), "the nodes are not in breadth-first order")
    require(
        len(left) == 2 * len(splits) + 1 and np.all(left[splits] > splits), "the nodes form no tree"
    )
    require(depth == np.append(0, np.repeat(depth[splits] + 1, 2)), "the depths are wrong")
