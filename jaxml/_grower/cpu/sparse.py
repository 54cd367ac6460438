"""Reading a sparse table, at the cost of its stored cells.

A lane of a sparse column gets rows of its own, after the node's: a copy of each row that has a
stored cell, and a few that stand for all the rows that have none.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxml._grower.cpu.columns import Reader
from jaxml._grower.cpu.memory import count_planes
from jaxml._grower.cpu.refine import make_cell, rank_of, row_of
from jaxml._grower.cpu.rows import MOST_OWN_GAIN, NodeRows
from jaxml._kernel import Variable, for_vectors, loop, when, while_loop

_SEARCH_BITS = 5
"""Finding one row in a column by halving costs as much as scanning 2 to this power of cells."""


def note_positions(rows: NodeRows) -> None:
    """Number the node's rows on from all the numbers given before, so none needs clearing."""
    memory = rows.memory
    first = memory.clock[0] + 1

    @loop(rows.size)
    def _(i: Array) -> None:
        memory.positions[memory.rows.number[i]] = first + i

    memory.clock[0] = first + rows.size - 1


def _stored_cells(rows: NodeRows, feature: Array) -> Int[Array, ""]:
    """List the node's stored cells of a column for `_stored_cell`, and return their number.

    In place of its rank, each has its number in the table.
    """
    memory, table, n = rows.memory, rows.rules.table, Variable(0)
    assert table.sparse
    words: Any = table.words
    start, end = table.sparse.first_cell[feature], table.sparse.first_cell[feature + 1]
    first = memory.clock[0] + 1 - rows.size
    searches = (end - start) >> _SEARCH_BITS > rows.size

    @loop(end - start, only_if=~searches)
    def scan(k: Array) -> None:
        place = memory.positions[words[start + k]] - first
        memory.cells[n.value] = make_cell(start + k, place)
        n.value += place >= 0

    @loop(rows.size, only_if=searches)
    def search(i: Array) -> None:
        row = memory.rows.number[i].astype(jnp.uint32)

        def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) >> 1
            below = words[middle] <= row
            return jnp.where(below, middle, bounds[0]), jnp.where(below, bounds[1], middle)

        at, _ = while_loop(lambda bounds: bounds[0] < bounds[1] - 1, halve, (start, end))
        memory.cells[n.value] = make_cell(at, i)
        n.value += words[at] == row

    return n.value


def _stored_cell(rows: NodeRows, k: Array) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """Its row's place in the node, and its rank, which is fetched only for the cells listed."""
    cell, table = rows.memory.cells[k], rows.rules.table
    assert table.sparse
    return row_of(cell), table.words[table.sparse.n_cells + rank_of(cell)].astype(jnp.int32)


def list_lane(
    rows: NodeRows, feature: Array, first: Array, standing_in: Callable[[Array], Array]
) -> tuple[Int[Array, ""], Int[Array, ""], Int[Array, ""]]:
    """Write a lane's rows and ranks from `first` on.

    Returns their number, or 0 if all are zero, and the lowest and the highest rank.
    """
    memory, n_stored, end = rows.memory, _stored_cells(rows, feature), Variable(first)
    n_planes, low, high = count_planes(rows.rules.layout), Variable(2**31 - 1), Variable(0)

    def append(
        rank: Array, group: Any, amount: Callable[[Any], Array], is_kept: Any = True
    ) -> None:
        memory.ranks[end.value] = rank
        low.value = jnp.where(is_kept, jnp.minimum(low.value, rank), low.value)
        high.value = jnp.where(is_kept, jnp.maximum(high.value, rank), high.value)
        if memory.groups is not None:
            memory.groups[end.value] = group

        @loop(n_planes)
        def _(plane: Any) -> None:
            memory.amounts[rows.place(plane, end.value)] = amount(plane)

        end.value += is_kept

    @when(n_stored > 0)
    def _() -> None:
        assert rows.rules.table.sparse
        zero_rank = rows.rules.table.sparse.zero_rank[feature]

        @loop(rows.n_channels)
        def _(channel: Any) -> None:
            memory.right[channel] = 0

        @loop(n_stored)
        def copy_row(k: Array) -> None:
            i, rank = _stored_cell(rows, k)
            group = None if memory.groups is None else memory.groups[i]
            append(standing_in(rank), group, lambda plane: memory.amounts[rows.place(plane, i)])
            rows.add_row(i, memory.right, 0)

        @loop(1 if memory.groups is None else rows.n_channels)
        def sum_up_zeros(group: Any) -> None:
            n_zeros = (rows.size - n_stored) * (end.value == first + n_stored)

            def rest(plane: Any) -> Array:
                total = memory.whole[group + plane] - memory.right[group + plane]
                further = jnp.where(plane == rows.width, n_zeros.astype(jnp.int64), MOST_OWN_GAIN)
                return jnp.where(plane < rows.width, total, further)

            append(zero_rank, group, rest, rest(0) > 0)

        memory.ranks.set_block(end.value, low.value)
        loop(n_planes)(lambda plane: memory.amounts.set_block(rows.place(plane, end.value), 0))
        if memory.groups is not None:
            memory.groups.set_block(end.value, 0)

    return end.value - first, low.value, high.value


def sparse_reader(rows: NodeRows, feature: Array) -> Reader:
    """`Columns.reader`. It spells the column out in `memory.slots`."""
    assert rows.rules.table.sparse
    memory, zero_rank = rows.memory, rows.rules.table.sparse.zero_rank[feature]
    for_vectors(rows.size)(lambda at: memory.slots.set_block(at, zero_rank))

    @loop(_stored_cells(rows, feature))
    def _(k: Array) -> None:
        i, rank = _stored_cell(rows, k)
        memory.slots[i] = rank

    return lambda at: (
        lambda: jnp.where(rows.inside(at), memory.slots.block(at), memory.slots.block(0, 1))
    )
