"""A cell is one row's rank in one feature, as `rank << 32 | row`. This module sorts them."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._runtime import Buffer, Variable, loop, when

_DIGIT_BITS = 8
_FEW = 32


def make_cell(rank: Array, row: Any) -> Int[Array, ""]:
    return rank.astype(jnp.int64) << 32 | jnp.asarray(row).astype(jnp.uint32)


def rank_of(cell: Array) -> Int[Array, ""]:
    return (cell >> 32).astype(jnp.int32)


def row_of(cell: Array) -> Int[Array, ""]:
    return cell.astype(jnp.int32)


def sort_cells(cells: Buffer, n: Array, low: Any, high: Any, shift: int) -> Int[Array, ""]:
    """Order the first `n` cells, all distinct, by `cell >> shift`, which runs from `low` to `high`.

    Returns where they then start.
    """
    spare, few = len(cells) // 2, n <= _FEW

    @when(few & (n > 1))
    def by_comparison() -> None:
        # A cell's place is the number of smaller ones: quadratic, but with no branch.
        window, smaller = cells.block(0, _FEW), Variable(0, jnp.int64, (_FEW,))

        @loop(n)
        def _(i: Array) -> None:
            smaller.value += cells[i] < window

        places = Buffer(smaller.value)

        @loop(n)
        def _(i: Array) -> None:
            cells[spare + places[i]] = cells[i]

    n_bits = 64 - lax.clz(jnp.asarray(high - low, jnp.int64)).astype(jnp.int32)
    n_passes = jnp.where(few, 0, (n_bits + _DIGIT_BITS - 1) // _DIGIT_BITS)

    @loop(n_passes)
    def by_digit(turn: Array) -> None:
        source = (turn & 1) * spare
        target, width = spare - source, lax.div(n_bits - 1, n_passes | few) + 1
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

    return jnp.where(few, n > 1, n_passes & 1) * spare
