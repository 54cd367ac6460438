"""Dividing a node's rows between its children."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._grower.cpu.gather import mark_sides, record_sides
from jaxml._grower.cpu.output import Status
from jaxml._grower.cpu.refine import Choice, make_cell, rank_of, row_of
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.cpu.sparse import sparse_reader
from jaxml._grower.rules import Cut, missing_go_left
from jaxml._kernel import VECTOR, Extreme, Variable, as_bits, for_vectors, vectorised, when


def partition(rows: NodeRows, choice: Choice, status: Status) -> Cut:
    """Move the rows to the other permutation, and complete the cut with what that shows."""
    memory, table, size = rows.memory, rows.rules.table, rows.size
    feature, note = memory.drawn[choice.draw], memory.notes[choice.draw]
    missing, zero = table.n_values[feature], jnp.int32(0)
    seen, went_left = Variable(note != 0, bool), Variable(choice.missing_left, bool)
    left_bits: Any = memory.levels.sides[0] if memory.levels else None
    cut = Cut(choice.found, feature, choice.above, zero, zero, zero, choice.missing_left, left_bits)
    if levels := memory.levels:

        @when(table.categorical[feature])
        def _() -> None:
            seen.value, went_left.value = mark_sides(levels, note, cut, missing)

    cut = cut._replace(missing_left=went_left.value)
    read = sparse_reader(rows, feature) if table.sparse else rows.columns.reader(feature)
    lowest, highest, n_left = Extreme(-1), Extreme(1), Variable(0)
    last_left, first_right = Extreme(1, jnp.int64), Extreme(1)
    random = rows.rules.method.random_cuts
    target = rows.first ^ (len(memory.order) // 2)

    @for_vectors(size)
    def _(at: Array) -> None:
        memory.ranks.set_block(0, read(at))
        rank, offset = memory.ranks.block(0), lax.iota(jnp.int32, VECTOR)
        left = vectorised(lambda: as_bits(rows.rules.goes_left(cut, rank) & rows.inside(at)))
        number = memory.rows.number.block(at)
        if random:
            lowest.offer(rank)
            highest.offer(jnp.where(rank < missing, rank, 0))
        else:
            last_left.offer(jnp.where(rank < cut.above, make_cell(rank, number), 0))
            first_right.offer(jnp.where(rank == cut.above, number, 0))

        def places() -> Int[Array, " rows"]:
            # Right rows fill the run from its end, so each child's rows stay in a monotonic order.
            earlier = n_left.value + lax.population_count(left & ((1 << offset) - 1))
            place = target + earlier + jnp.where(left >> offset & 1, 0, size - 1 - at - offset)
            return jnp.where(rows.inside(at), place, len(memory.order) - 1)

        place, members = vectorised(places), vectorised(lambda: memory.order.block(rows.first + at))
        memory.order.set_each(VECTOR, lambda i: (place[i], members[i]))
        n_left.value += lax.population_count(left)

    missing_left = missing_go_left(seen.value, went_left.value, n_left.value, size)
    cut = cut._replace(n_left=n_left.value, missing_left=missing_left)
    if random:
        cut = cut._replace(low=lowest.result(), high=highest.result())
    else:
        cell = last_left.result()
        cut = cut._replace(
            low=rank_of(cell), high=cut.above, rows=(row_of(cell), first_right.result())
        )
    if memory.levels:
        when(table.categorical[feature])(lambda: record_sides(memory, status, note, cut))
    return cut
