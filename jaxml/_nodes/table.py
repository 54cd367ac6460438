"""The node table, the sparse form of its wide fields, and what its splits gain."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped, UInt
from numpy.typing import NDArray

from jaxml._numerics import (
    AnyArray,
    KeepsPrecision,
    divide,
    flushed,
    namespace,
    ordered_sum,
    product,
    scattered,
    segment_sum,
)

Categories = tuple[tuple[int, int], ...]
SLACK = 1 + 2.0**-30
"""Gains are differences of rounded numbers. Those within this ratio count as equal."""


@dataclass(frozen=True)
class Nodes:
    """The fields that a `Tree` shares with the host's compact form. `Tree` describes them."""

    feature: Int[AnyArray, " nodes"]
    threshold: Float[AnyArray, " nodes"]
    left: Int[AnyArray, " nodes"]
    missing_left: Bool[AnyArray, " nodes"]
    levels: UInt[AnyArray, "nodes words"]
    value: Float[AnyArray, "nodes outputs"]
    label: Int[AnyArray, " nodes"]
    impurity: Float[AnyArray, " nodes"]
    weight: Float[AnyArray, " nodes"]
    n_rows: Int[AnyArray, " nodes"]
    depth: Int[AnyArray, " nodes"]
    n_nodes: Int[AnyArray, ""]
    centre: Float[AnyArray, "nodes features"] | None = None
    slope: Float[AnyArray, "nodes features outputs"] | None = None
    n_features: int = field(default=0, metadata={"static": True})
    categories: Categories = field(default=(), metadata={"static": True})
    classifier: bool = field(default=False, metadata={"static": True})

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tree(Nodes, KeepsPrecision):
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


AnyTree = TypeVar("AnyTree", bound=Nodes)
SPLIT_FIELDS = ("feature", "threshold", "left", "missing_left", "levels")
NODE_FIELDS = (*SPLIT_FIELDS, "value", "label", "impurity", "weight", "n_rows", "depth")
LINEAR_FIELDS = ("centre", "slope")


def node_arrays(tree: Nodes) -> dict[str, Any]:
    """The fields that have an entry for each node."""
    arrays = {name: getattr(tree, name) for name in NODE_FIELDS + LINEAR_FIELDS}
    return {name: array for name, array in arrays.items() if array is not None}


def map_nodes(function: Callable[[Any], Any], tree: AnyTree) -> AnyTree:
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


def number_children(is_split: Bool[AnyArray, " nodes"]) -> Int[AnyArray, " nodes"]:
    """`Tree.left` for nodes in breadth-first order. Takes NumPy arrays too."""
    return (2 * is_split.cumsum(dtype="int32") - 1) * is_split


def level_counts(categories: Categories, n_features: int) -> NDArray[np.int32]:
    """Each column's number of levels; zero if it is numeric."""
    counts = np.zeros(n_features, np.int32)
    for column, n_levels in categories:
        counts[column] = n_levels
    return counts


def is_level(x: Shaped[AnyArray, "*shape"], n_levels: Int[NDArray, "..."]) -> Any:
    return (x >= 0) & (n_levels > x) & (namespace(x).floor(x) == x)


def with_unseen_as_missing(
    X: Shaped[AnyArray, "rows features"], categories: Categories
) -> AnyArray:
    if not categories:
        return X
    n_levels = level_counts(categories, X.shape[1])
    return namespace(X).where((n_levels == 0) | is_level(X, n_levels), X, np.nan)


def resized(tree: Tree, n_slots: int) -> Tree:
    """With this many slots, which must hold its nodes."""

    def one(array: Array) -> Array:
        margins = [(0, max(n_slots - len(array), 0))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array[:n_slots], margins)

    return map_nodes(one, tree)


class SparseTable(NamedTuple):
    """The nonzero entries of a table. Those of one row lie together."""

    rows: Int[AnyArray, " entries"]
    columns: Int[AnyArray, " entries"]
    values: Shaped[AnyArray, " entries"]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, table: Any) -> "SparseTable":
        if isinstance(table, SparseTable):
            return table
        places = table.nonzero()
        rows, columns = (place.astype(np.int32) for place in places)
        return cls(rows, columns, table[places], table.shape)

    def only(self, kept: NDArray) -> "SparseTable":
        """The table with just these of its entries."""
        return SparseTable(self.rows[kept], self.columns[kept], self.values[kept], self.shape)

    def take(self, rows: NDArray) -> "SparseTable":
        """The table of these distinct rows."""
        numbers = np.arange(1, len(rows) + 1, dtype=np.int32)
        places = scattered(self.shape[0], rows, numbers)[self.rows] - 1
        return self._replace(rows=places, shape=(len(rows), self.shape[1])).only(places >= 0)

    def dense(self) -> Any:
        return scattered(self.shape, (self.rows, self.columns), self.values)


def dense(table: Any) -> Any:
    return table.dense() if isinstance(table, SparseTable) else table


def left_levels(against_missing: UInt[AnyArray, "*nodes words"], missing_left: Any) -> Any:
    """`Tree.levels` from the levels that do not go the way of missing values, or the reverse.

    So a level that is absent from the node follows the missing values. Takes NumPy arrays too.
    """
    return against_missing ^ (missing_left[..., None] * np.uint32(2**32 - 1))


def flipped_levels(tree: Nodes, levels: UInt[AnyArray, "nodes words"]) -> AnyArray:
    return left_levels(levels, tree.missing_left & (tree.threshold == -np.inf))


def expanded(nodes: Nodes) -> Tree:
    """With a plain array in place of each `SparseTable`."""
    levels = nodes.levels
    levels = flipped_levels(nodes, levels.dense()) if isinstance(levels, SparseTable) else levels
    return Tree(**vars(nodes) | {"value": dense(nodes.value), "levels": levels})


def costs(tree: Nodes) -> Float[Array, " nodes"]:
    """Each node's impurity times its share of the weight."""
    share = flushed(divide(tree.weight, tree.weight[0]))
    return flushed(product(share, tree.impurity.astype("float64")))


def split_costs(tree: Nodes) -> Float[Array, " nodes"]:
    cost = costs(tree)
    return cost.take(tree.left, mode="clip") + cost.take(tree.left + 1, mode="clip")


def gains(tree: Nodes) -> Float[Array, " nodes"]:
    """The weighted impurity decrease of each split. It is zero at leaves and if only rounding."""
    cost = costs(tree)
    gain = flushed(cost - split_costs(tree))
    return namespace(gain).where((tree.left > 0) & (gain * 2.0**46 > abs(cost)), gain, 0.0)


def normalised(x: Float[Array, " features"]) -> Float[Array, " features"]:
    return flushed(divide(x, ordered_sum(x)))


def importances_of(tree: Nodes) -> Float[Array, " features"]:
    return normalised(segment_sum(gains(tree), tree.feature, tree.n_features))
