"""Products with a sparse table, as CPU kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._runtime import Buffer, Variable, kernel, loop

Term = Callable[[Array], Array]
"""What an entry's value stands for in a product. Several terms lie along a last axis."""


class Entries(NamedTuple):
    starts: Int[Any, " rows+1"]
    column: Int[Any, " entries"]
    values: Float[Any, " entries"]


def _add_rows(by_row: bool, term: Term, out: Buffer, entries: Entries, by: Buffer) -> None:
    starts, column, values = entries

    @loop(jnp.int32(len(starts) - 1))
    def _(row: Array) -> None:
        start, total = starts[row].astype(jnp.int32), Variable(0, out.dtype, out.shape[1:])
        own = total.value if by_row else by[row]

        @loop(starts[row + 1] - start)
        def _(i: Array) -> None:
            at, value = column[start + i], term(values[start + i].astype(out.dtype))
            if by_row:
                total.value += value * by[at]
            else:
                out.add(at, value * own)

        if by_row:
            out[row] = total.value


def multiply(entries: Entries, by: Array, zeros: Array, by_row: bool, term: Term) -> Array:
    """Each row's or each column's sum of its terms times `by`."""
    return kernel(partial(_add_rows, by_row, term))(zeros, entries, by)
