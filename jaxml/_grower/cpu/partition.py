"""Dividing a node's rows between its children."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxml._grower.cpu.levels import mark_sides, record_sides
from jaxml._grower.cpu.memory import Status
from jaxml._grower.cpu.refine import Choice
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.frontier import Cut
from jaxml._grower.rules import missing_go_left
from jaxml._runtime import Variable, loop, when


def partition(rows: NodeRows, choice: Choice, status: Status) -> Cut:
    """Move the rows to the other permutation, and complete the cut with what that shows."""
    memory, table, size = rows.memory, rows.rules.table, rows.size
    feature, note = memory.drawn[choice.draw], memory.notes[choice.draw]
    missing, zero = table.n_values[feature], jnp.int32(0)
    seen, went_left = Variable(note != 0, bool), Variable(choice.missing_left, bool)
    left_bits: Any = memory.levels.sides[0] if memory.levels else None
    cut = Cut(choice.found, feature, zero, choice.above, zero, choice.missing_left, left_bits)
    if levels := memory.levels:

        @when(table.categorical[feature])
        def _() -> None:
            seen.value, went_left.value = mark_sides(levels, note, cut, missing)

    cut = cut._replace(missing_left=went_left.value)
    first_bit, stride = table.first_bit(feature, size), table.row_stride(size)
    target, n_left, below = rows.first ^ (len(memory.order) // 2), Variable(0), Variable(0)

    @loop(size)
    def _(i: Array) -> None:
        rank = table.rank_at(first_bit + memory.numbers[i] * stride)
        left = rows.rules.goes_left(cut, rank)
        # Right rows fill the run from its end, so each child's rows stay in a monotonic order.
        place = n_left.value + ((size - 1 - i) & (left.astype(jnp.int32) - 1))
        memory.order[target + place] = memory.order[rows.first + i]
        n_left.value += left
        below.value = jnp.maximum(below.value, jnp.where(rank < cut.above, rank, 0))

    missing_left = missing_go_left(seen.value, went_left.value, n_left.value, size)
    cut = cut._replace(below=below.value, n_left=n_left.value, missing_left=missing_left)
    if memory.levels:
        record_sides(memory, status, cut, jnp.where(table.categorical[feature], missing, 0))
    return cut
