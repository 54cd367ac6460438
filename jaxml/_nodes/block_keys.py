"""The keys of a block of rows, laid out so that a CPU's walk finds each with one or two reads."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt

from jaxml._kernel import VECTOR, Buffer, Variable, for_vectors, loop, vectorised
from jaxml._nodes.routes import keys_of, sided
from jaxml._numerics import AnyArray

_ZERO_KEY = int(keys_of(np.zeros(1))[0])


class SparseRows(NamedTuple):
    """As in SciPy's CSR format."""

    starts: Int[AnyArray, " rows"]
    columns: Int[AnyArray, " entries"]
    values: Float[AnyArray, " entries"]
    n_at_once: Int[AnyArray, ""]
    """For any run of so many rows, the keys have room for their columns and one more."""
    has_gaps: Bool[AnyArray, ""]
    """If so, a column takes twice the room."""


class DenseKeys:
    """Row by row. If any value is missing, each cell has a key for either `sided` test."""

    def __init__(self, keys: Buffer, values: Buffer, first: Array, size: Array, width: Array):
        self.keys, gaps, n_cells = keys, Variable(False, bool, (VECTOR,)), size * width

        @for_vectors(n_cells)
        def _(at: Array) -> None:
            keys.set_block(at, lambda: keys_of(values.block(first * width + at)))
            gaps.value = vectorised(lambda: gaps.value | (keys.block(at) == -1))

        doubled = gaps.value.any()

        @loop(n_cells, only_if=doubled)
        def _(i: Array) -> None:
            cell = n_cells - 1 - i
            key = keys[cell]
            keys.set_each(2, lambda test: (2 * cell + test, sided(key, test)))

        self.shift, self.pitch = (a.astype(jnp.uint32) for a in (~doubled, width << doubled))
        """`test >> shift` is the place of its key in a row, and a row has `pitch` keys."""

    @staticmethod
    def count_rows(keys: Buffer, width: Array) -> Int[Array, ""]:
        """How many there is room for."""
        return lax.div(jnp.int32(len(keys) // 2 - VECTOR), width)

    def starts(self, rows: UInt[Array, " rows"]) -> UInt[Array, " rows"]:
        return rows * self.pitch

    def key(self, start: Array, test: Array) -> Int[Array, ""]:
        return self.keys[start + (test >> (self.shift & 31))]

    def clear(self) -> None:
        """The next block overwrites every key that it reads."""


class SparseKeys:
    """Column by column, for just the columns that the block's entries are in.

    `places` holds where the keys for each test start. Unless a value is missing, a column's two
    `sided` tests share them. The other columns share the first place, which is never written.
    Keys are kept as their difference in bits from zero's, so both buffers are zero between blocks.
    """

    def __init__(self, keys: Buffer, places: Buffer, table: SparseRows, first: Array, size: Array):
        self.keys, self.places, self.table, self.first, self.size = keys, places, table, first, size
        end = Variable(size)

        @self._for_entries
        def _(row: Array, entry: Array, column: Array) -> None:
            first = places[2 * column]
            is_new, key = first == 0, keys_of(table.values[entry])
            first = jnp.where(is_new, end.value, first)
            own = first, first + size * table.has_gaps
            places.set_each(2, lambda test: (2 * column + test, own[test]))
            keys.set_each(2, lambda test: (own[test] + row, sided(key, test) ^ _ZERO_KEY))
            end.value = jnp.where(is_new, own[1] + size, end.value)

    def _for_entries(self, body: Callable[[Array, Array, Array], None]) -> None:
        @loop(self.size)
        def _(row: Array) -> None:
            start, stop = (self.table.starts[self.first + row + i] for i in range(2))
            loop(stop - start)(lambda i: body(row, start + i, self.table.columns[start + i]))

    def starts(self, rows: UInt[Array, " rows"]) -> UInt[Array, " rows"]:
        return rows

    def key(self, start: Array, test: Array) -> Int[Array, ""]:
        return self.keys[start + self.places[test].astype(jnp.uint32)] ^ _ZERO_KEY

    def clear(self) -> None:
        @self._for_entries
        def _(row: Array, _: Array, column: Array) -> None:
            self.keys.set_each(2, lambda test: (self.places[2 * column + test] + row, 0))

        @self._for_entries
        def _(_row: Array, _entry: Array, column: Array) -> None:
            self.places.set_block(2 * column, 0, 2)
