"""One feature's values in one node, as a list of cells, each `rank << 32 | position`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._numerics import bit_length
from jaxml._runtime import add, copy, read, read_block, repeat, write, write_block

_DIGIT_BITS = 11
_FEW = 32


class Span(NamedTuple):
    """How many cells are listed, and their least and greatest rank."""

    size: Int[Array, ""]
    low: Int[Array, ""]
    high: Int[Array, ""]


class SortSpace(NamedTuple):
    cells: Int[Array, " rows"]
    sorted: Int[Array, " rows"]
    counts: Int[Array, " digits"]


def new_sort_space(n_rows: int, n_presorted: int) -> SortSpace:
    cells = jnp.zeros(max(n_rows, _FEW), jnp.int64)
    ordered = jnp.zeros(len(cells) * (1 + n_presorted), jnp.int64)
    return SortSpace(cells, ordered, jnp.zeros(2**_DIGIT_BITS, jnp.int32))


def make_cell(rank: Array, position: Array) -> Array:
    return rank.astype(jnp.int64) << 32 | position.astype(jnp.uint32)


def rank_of(cell: Array) -> Array:
    return (cell >> 32).astype(jnp.int32)


def position_of(cell: Array) -> Array:
    return cell.astype(jnp.int32)


def sort_cells(space: SortSpace, span: Span) -> SortSpace:
    """Fill `sorted`. The list in `cells` is lost."""
    few = span.size <= _FEW
    window = jnp.where(jnp.arange(_FEW) < span.size, read_block(space.cells, 0, _FEW), 2**63 - 1)

    def place(i: Array, out: Array) -> Array:
        # Each cell's place is the number of smaller ones: quadratic, but with no branch.
        cell = read(window, i)
        return write(out, cell, (window < cell).sum(dtype=jnp.int32))

    space = space._replace(sorted=repeat(jnp.where(few, span.size, 0), place, space.sorted))
    return _radix_sort(space, span, few)


def _radix_sort(space: SortSpace, span: Span, skip: Array) -> SortSpace:
    """Least significant digit first, with about as many digit values as there are cells."""
    size, low, high = span
    bits, widest = bit_length((high - low) | 1), jnp.minimum(bit_length(size), _DIGIT_BITS)
    passes = lax.div(bits + widest - 1, widest)
    width = lax.div(bits + passes - 1, passes)
    n_digits = 1 << width

    def one_pass(turn: Array, space: SortSpace) -> SortSpace:
        shift = turn * width

        def digit(cell: Array) -> Array:
            return ((rank_of(cell) - low) >> (shift & 31)) & (n_digits - 1) & (2**_DIGIT_BITS - 1)

        def clear(block: Array, counts: Array) -> Array:
            return write_block(counts, jnp.zeros(16, jnp.int32), 16 * block)

        def accumulate(d: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            counts = add(state[0], state[1], d)
            return counts, read(counts, d)

        def place(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            cell = read(cells, size - 1 - i)
            counts = add(state[1], -1, digit(cell))
            return write(state[0], cell, read(counts, digit(cell))), counts

        cells, out, counts = space
        cells = copy(out, jnp.where(turn > 0, size, 0), cells)
        counts = repeat((n_digits + 15) >> 4, clear, counts)
        counts = repeat(size, lambda i, c: add(c, 1, digit(read(cells, i))), counts)
        counts, _ = repeat(n_digits, accumulate, (counts, jnp.int32(0)))
        return SortSpace(cells, *repeat(size, place, (out, counts)))

    return repeat(jnp.where(skip, 0, passes), one_pass, space)
