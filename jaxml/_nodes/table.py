"""The node table."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped, UInt
from numpy.typing import NDArray

from jaxml._numerics import KeepsPrecision, namespace

Categories = tuple[tuple[int, int], ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tree(KeepsPrecision):
    """A tree as fixed-size arrays, with its nodes in breadth-first order from the root, 0.

    Slots from `n_nodes` on are zero, and so are the fields that describe a leaf's split.

    Attributes:
        feature: The column that a node splits on.
        threshold: `x <= threshold` goes left. It is -inf at a categorical split, and inf where
            missing values alone go right.
        left: The left child, or 0 at a leaf. The right child is `left + 1`.
        missing_left: Whether missing values go left.
        levels: The levels that go left: level `i` is bit `i % 32` of word `i // 32`.
        value: What each node predicts: class shares or target values.
        label: The class that each node predicts, with ties broken. Zero for regression.
        impurity: Each node's impurity.
        weight: The total weight of each node's training rows.
        n_rows: How many training rows of positive weight each node has.
        depth: Each node's distance from the root.
        n_nodes: How many slots are in use.
        centre: For linear leaves, the mean of each leaf's training rows. Otherwise None.
        slope: For linear leaves, the prediction is `value + (x - centre) @ slope`.
        n_features: The number of columns.
        categories: Pairs of a categorical column and its number of levels.
        classifier: Whether the targets were class labels.
    """

    feature: Int[Array, " nodes"]
    threshold: Float[Array, " nodes"]
    left: Int[Array, " nodes"]
    missing_left: Bool[Array, " nodes"]
    levels: UInt[Array, "nodes words"]
    value: Float[Array, "nodes outputs"]
    label: Int[Array, " nodes"]
    impurity: Float[Array, " nodes"]
    weight: Float[Array, " nodes"]
    n_rows: Int[Array, " nodes"]
    depth: Int[Array, " nodes"]
    n_nodes: Int[Array, ""]
    centre: Float[Array, "nodes features"] | None = None
    slope: Float[Array, "nodes features outputs"] | None = None
    n_features: int = field(default=0, metadata={"static": True})
    categories: Categories = field(default=(), metadata={"static": True})
    classifier: bool = field(default=False, metadata={"static": True})

    def replace(self, **changes: Any) -> "Tree":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)


SPLIT_FIELDS = ("feature", "threshold", "left", "missing_left", "levels")
NODE_FIELDS = (*SPLIT_FIELDS, "value", "label", "impurity", "weight", "n_rows", "depth")
LINEAR_FIELDS = ("centre", "slope")


def node_arrays(tree: Tree) -> dict[str, Any]:
    """The fields that have an entry for each node."""
    arrays = {name: getattr(tree, name) for name in NODE_FIELDS + LINEAR_FIELDS}
    return {name: array for name, array in arrays.items() if array is not None}


def map_nodes(function: Callable[[Any], Any], tree: Tree) -> Tree:
    return tree.replace(**{name: function(array) for name, array in node_arrays(tree).items()})


def blank_tree(capacity: int, n_values: int, level_words: int, zeros: Any = jnp.zeros) -> Tree:
    return Tree(
        feature=zeros(capacity, "int32"),
        threshold=zeros(capacity, "float64"),
        left=zeros(capacity, "int32"),
        missing_left=zeros(capacity, "bool"),
        levels=zeros((capacity, level_words), "uint32"),
        value=zeros((capacity, n_values), "float64"),
        label=zeros(capacity, "int32"),
        impurity=zeros(capacity, "float64"),
        weight=zeros(capacity, "float64"),
        n_rows=zeros(capacity, "int32"),
        depth=zeros(capacity, "int32"),
        n_nodes=zeros((), "int32"),
    )


def zero_unless(keep: Bool[Array, "*batch"], array: Array) -> Array:
    keep = keep.reshape(keep.shape + (1,) * (array.ndim - keep.ndim))
    return jnp.where(keep, array, jnp.zeros((), array.dtype))


def number_children(is_split: Bool[Any, " nodes"]) -> Int[Any, " nodes"]:
    """`Tree.left` for nodes in breadth-first order. Takes NumPy arrays too."""
    return (2 * is_split.cumsum(dtype="int32") - 1) * is_split


def level_counts(categories: Categories, n_features: int) -> NDArray[np.int32]:
    """Each column's number of levels; zero if it is numeric."""
    counts = np.zeros(n_features, np.int32)
    for column, n_levels in categories:
        counts[column] = n_levels
    return counts


def with_unseen_as_missing(X: Shaped[Any, "rows features"], categories: Categories) -> Array:
    if not categories:
        return X
    n_levels = level_counts(categories, X.shape[1])
    xp = namespace(X)
    known = (X >= 0) & (n_levels > X) & (xp.floor(X) == X)
    return xp.where((n_levels == 0) | known, X, np.nan)


def resized(tree: Tree, n_slots: int) -> Tree:
    """With this many slots, which must hold its nodes."""

    def one(array: Array) -> Array:
        margins = [(0, max(n_slots - len(array), 0))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array[:n_slots], margins)

    return map_nodes(one, tree)


def parents_of(left: Int[Any, " nodes"]) -> Int[NDArray, " nodes"]:
    """In a compact tree. The root is its own parent."""
    return np.append(0, np.flatnonzero(left).repeat(2))
