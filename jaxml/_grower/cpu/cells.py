"""A cell is one row's rank in one feature, as `rank << 32 | row`. This module sorts them."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._runtime import VECTOR, Buffer, Variable, loop, when

_DIGIT_BITS = 8


def make_cell(rank: Array, row: Any) -> Int[Array, ""]:
    return rank.astype(jnp.int64) << 32 | jnp.asarray(row).astype(jnp.uint32)


def rank_of(cell: Array) -> Int[Array, ""]:
    return (cell >> 32).astype(jnp.int32)


def row_of(cell: Array) -> Int[Array, ""]:
    return cell.astype(jnp.int32)


def spare_start(cells: Buffer, n: Array) -> Int[Array, ""]:
    """Where the room begins that a sort of up to `n` cells needs."""
    return len(cells) - VECTOR - n


def sort_cells(cells: Buffer, first: Array, n: Array, low: Any, high: Any, shift: int) -> Array:
    """Order `n` distinct cells by `cell >> shift`, which lies from `low` to `high`.

    Returns where they then start.
    """
    spare, few = spare_start(cells, n), n <= VECTOR

    @when(few & (n > 1))
    def by_comparison() -> None:
        # A cell's place is the number of smaller ones: quadratic, but with no branch.
        window, smaller = cells.block(first), Variable(0, jnp.int64, (VECTOR,))

        @loop(n)
        def _(i: Array) -> None:
            smaller.value += cells[first + i] < window

        places = Buffer(smaller.value)

        @loop(n)
        def _(i: Array) -> None:
            cells[spare + places[i]] = cells[first + i]

    n_bits = 64 - lax.clz(jnp.asarray(high - low, jnp.int64)).astype(jnp.int32)
    n_passes = jnp.where(few, 0, (n_bits + _DIGIT_BITS - 1) // _DIGIT_BITS)

    @loop(n_passes)
    def by_digit(turn: Array) -> None:
        source = jnp.where(turn & 1, spare, first)
        target, width = first + spare - source, lax.div(n_bits - 1, n_passes | few) + 1
        starts, total = Buffer.zeros(2**_DIGIT_BITS), Variable(0)

        def digit(cell: Array) -> Array:
            rest = ((cell >> shift) - low) >> (turn * width & 63)
            return rest.astype(jnp.int32) & ((1 << (width & 31)) - 1)

        @loop(n)
        def count(i: Array) -> None:
            starts.add(digit(cells[source + i]), 1)

        @loop(1 << width)
        def accumulate(d: Array) -> None:
            size = starts[d]
            starts[d] = total.value
            total.value += size

        @loop(n)
        def move(i: Array) -> None:
            cell = cells[source + i]
            place = starts[digit(cell)]
            starts[digit(cell)], cells[target + place] = place + 1, cell

    return jnp.where(jnp.where(few, n > 1, n_passes & 1), spare, first)
