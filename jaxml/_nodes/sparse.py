"""Class shares as a list, so that a node's size does not grow with the classes that it lacks."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, Shaped
from numpy.typing import NDArray

from jaxml._nodes.table import Tree
from jaxml._numerics import scattered


class SparseTable(NamedTuple):
    """The nonzero entries of a table. Those of one row lie together."""

    rows: Int[Any, " entries"]
    columns: Int[Any, " entries"]
    values: Shaped[Any, " entries"]
    shape: tuple[int, int]

    @classmethod
    def of(cls, table: "SparseTable | NDArray") -> "SparseTable":
        if isinstance(table, SparseTable):
            return table
        rows, columns = table.nonzero()
        return cls(
            rows.astype(np.int32), columns.astype(np.int32), table[rows, columns], table.shape
        )

    def take(self, rows: NDArray) -> "SparseTable":
        """The table of these distinct rows."""
        places = scattered(self.shape[0], rows, np.arange(1, len(rows) + 1, dtype=np.int32))[
            self.rows
        ]
        kept, shape = np.flatnonzero(places), (len(rows), self.shape[1])
        return SparseTable(places[kept] - 1, self.columns[kept], self.values[kept], shape)

    def dense(self) -> Any:
        return scattered(self.shape, (self.rows, self.columns), self.values)


def expanded(tree: Tree) -> Tree:
    """A compact tree has just the nodes in use, and its `value` may be `SparseTable`. Here it is not."""
    value: Any = tree.value
    return tree.replace(value=value.dense()) if isinstance(value, SparseTable) else tree
