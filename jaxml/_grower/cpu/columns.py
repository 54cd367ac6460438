"""Reading a node's ranks from a dense table, once for all the features that share a word."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxml._grower.cpu.memory import KEPT_UNITS, Memory
from jaxml._grower.ranks import Ranks
from jaxml._kernel import VECTOR, Buffer, in_whole_vectors, vectorised, when
from jaxml._numerics import bit_length

Reader = Callable[[Array], Callable[[], Int[Array, " rows"]]]
"""From the start of a vector of rows to the statement that gives their ranks in one feature."""


class Columns:
    """Keeps the node's units of the last few `Column`s read, each in a slot of `memory.units`."""

    def __init__(self, memory: Memory, table: Ranks, size: Array) -> None:
        self.memory, self.table, self.size = memory, table, size
        self.pitch = in_whole_vectors(size)
        room = len(memory.units) >> (bit_length(self.pitch - 1) & 31)
        self.n_slots, self.fits = jnp.clip(room, 1, KEPT_UNITS), room > 0
        """The units of a node that is too large for a slot overwrite each other."""
        self.kept = Buffer(jnp.full(KEPT_UNITS, -1, jnp.int32))

    def reader(self, feature: Array) -> Reader:
        """It must be called for every vector of the node's rows."""
        table, numbers, units = self.table, self.memory.rows.number, self.memory.units
        column = table.column(feature, table.packing.fields[feature], self.size)
        slot = column.unit & (self.n_slots - 1)
        first, is_new = slot * self.pitch, (self.kept[slot] != column.unit) | ~self.fits
        self.kept[slot] = column.unit

        def read(at: Array) -> Callable[[], Int[Array, " rows"]]:
            start = (first + at) & (len(units) - VECTOR)

            @when(is_new)
            def fetch() -> None:
                # In one statement with the loads, the addresses would be computed as scalars.
                place = vectorised(lambda: column.place(numbers.block(at)))
                word = vectorised(lambda: column.word_of(place))
                units.set_block(start, lambda: column.unit_in(table.words[word], place))

            return lambda: column.rank_in(units.block(start))

        return read
