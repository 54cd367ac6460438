"""Class shares and levels as lists, so that a node's size does not grow with those that it lacks.

A compact tree is a `Tree` of NumPy arrays with just the nodes in use. A classifier's `value` is a
`SparseTable` there. So is `levels`, which lists those that do not go the way of missing values.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, Shaped, UInt
from numpy.typing import NDArray

from jaxml._nodes.table import Categories, Tree
from jaxml._numerics import scattered


class SparseTable(NamedTuple):
    """The nonzero entries of a table. Those of one row lie together."""

    rows: Int[Any, " entries"]
    columns: Int[Any, " entries"]
    values: Shaped[Any, " entries"]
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


def left_levels(against_missing: UInt[Any, "*nodes words"], missing_left: Any) -> Any:
    """`Tree.levels` from the levels that do not go the way of missing values, or the reverse.

    So a level that is absent from the node follows the missing values. Takes NumPy arrays too.
    """
    return against_missing ^ (missing_left[..., None] * np.uint32(2**32 - 1))


def _flipped(tree: Tree, levels: Any) -> Any:
    return left_levels(levels, tree.missing_left & (tree.threshold == -np.inf))


def expanded(tree: Tree) -> Tree:
    """A compact tree with plain arrays in every field."""
    levels: Any = tree.levels
    levels = _flipped(tree, levels.dense()) if isinstance(levels, SparseTable) else levels
    return tree.replace(value=dense(tree.value), levels=levels)


def compacted(tree: Tree) -> Tree:
    """The inverse of `expanded`."""
    if isinstance(tree.levels, np.ndarray) and tree.levels.shape[1]:
        tree = tree.replace(levels=SparseTable.of(_flipped(tree, tree.levels)))
    if isinstance(tree.value, np.ndarray) and tree.classifier:
        tree = tree.replace(value=SparseTable.of(tree.value))
    return tree


def with_categories(tree: Tree, categories: Categories) -> Tree:
    """A compact tree whose columns have gained levels. Those go the way of missing values."""
    levels: Any = tree.levels
    if categories:
        levels = levels._replace(shape=(len(tree.left), -(-max(n for _, n in categories) // 32)))
    return tree.replace(categories=categories, levels=levels)
