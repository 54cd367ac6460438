"""Columns that are sorted once, at the root, and stay sorted through every partition.

That pays where every node searches every column. Their cells lie in `SortSpace.sorted`, a
stretch for each column, after the stretch in which any other column is sorted.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from jaxml._grower.cpu.cells import SortSpace, Span, make_cell, position_of, rank_of, sort_cells
from jaxml._grower.frontier import Open, Ranks
from jaxml._runtime import copy, read, repeat, when, write

_MOST_CELLS = 2**23
_FEWEST_VALUES = 1024
_FEWEST_ROWS = 8


class Kept(NamedTuple):
    """What is kept of one column in one node."""

    ready: Bool[Array, ""]
    """Whether its sorted cells can be used. They begin at `first`, and cover `span`."""
    due: Bool[Array, ""]
    """Whether they must be sorted and stored there now."""
    first: Int[Array, ""]
    span: Span


def n_columns(table: Ranks, all_drawn: bool) -> int:
    """How many columns to make room for."""
    n_features = len(table.n_values)
    fits = table.max_rank >= _FEWEST_VALUES and n_features * table.n_rows <= _MOST_CELLS
    return n_features if all_drawn and fits else 0


def in_use(space: SortSpace) -> bool:
    return len(space.sorted) > len(space.cells)


def _is_kept(table: Ranks, feature: Array, size: Array) -> Bool[Array, ""]:
    """It is faster to count few values, to skip zeros, and to sort a few rows afresh."""
    plain = ~read(table.categorical, feature) & ~read(table.sparse, feature)
    return plain & (read(table.n_values, feature) >= _FEWEST_VALUES) & (size >= _FEWEST_ROWS)


def _first_cell(space: SortSpace, feature: Array, node: Open) -> Int[Array, ""]:
    return (feature + 1) * len(space.cells) + node.start


def _store(space: SortSpace, cells: Array, first: Array, size: Array) -> SortSpace:
    return space._replace(cells=cells, sorted=copy(cells, size, space.sorted, first))


def look_up(space: SortSpace, table: Ranks, feature: Array, node: Open) -> Kept | None:
    if not in_use(space):
        return None
    first, kept = _first_cell(space, feature, node), _is_kept(table, feature, node.size)
    low, high = (rank_of(read(space.sorted, first + i)) for i in (0, node.size - 1))
    # Missing values are totalled from a gathered list.
    ready = kept & (node.depth > 0) & (high != read(table.n_values, feature))
    return Kept(ready, kept & (node.depth == 0), first, Span(node.size, low, high))


def sort_unless_kept(space: SortSpace, span: Span, kept: Kept | None) -> tuple[SortSpace, Array]:
    """`sort_cells`, and where in `sorted` the result begins."""
    if kept is None:
        return sort_cells(space, span), jnp.int32(0)
    space = when(~kept.ready, lambda space: sort_cells(space, span), space)
    size = jnp.where(kept.due, span.size, 0)
    cells = copy(space.sorted, size, space.cells)
    return _store(space, cells, kept.first, size), jnp.where(kept.ready, kept.first, 0)


def partition(
    space: SortSpace, table: Ranks, node: Open, moved: Int[Array, " rows"], n_left: Array
) -> SortSpace:
    """Divide a node's cells between its children. The row at position `i` went to `moved[i]`."""

    def divide(feature: Array, space: SortSpace) -> SortSpace:
        first = _first_cell(space, feature, node)
        size = jnp.where(_is_kept(table, feature, node.size), node.size, 0)

        def place(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            cells, n = state
            cell = read(space.sorted, first + i)
            position = read(moved, position_of(cell))
            left = position < n_left
            cell = make_cell(rank_of(cell), jnp.where(left, position, position - n_left))
            return write(cells, cell, jnp.where(left, n, n_left + i - n)), n + left

        return _store(space, repeat(size, place, (space.cells, jnp.int32(0)))[0], first, size)

    return repeat(jnp.where(node.size >= _FEWEST_ROWS, len(table.n_values), 0), divide, space)
