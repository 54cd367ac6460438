"""Where a table's ranks lie among its 32-bit words."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, UInt
from numpy.typing import NDArray

from jaxml._numerics import AnyArray

MAX_COLUMNS = 2**25
"""Of a dense table. The first bits of so many fit in `Packing.fields`."""


class Column(NamedTuple):
    """Where a feature's ranks lie in `Ranks.words`, taken as units of `2 ** log_bits` bits.

    A row's unit is at `first + row * stride`. Its rank is the `mask` of that unit's bits from
    `shift` on, and the other bits may belong to other features.
    """

    unit: Int[Array, "*features"]
    """Equal for features that share their units."""
    first: UInt[Array, "*features"]
    stride: UInt[Array, "*features"]
    log_bits: UInt[Array, "*features"]
    shift: UInt[Array, "*features"]
    mask: UInt[Array, "*features"]

    def place(self, row: Int[Array, "*rows"]) -> UInt[Array, "*rows"]:
        return self.first + row.astype(jnp.uint32) * self.stride

    def word_of(self, place: UInt[Array, "*rows"]) -> UInt[Array, "*rows"]:
        return place >> ((5 - self.log_bits) & 31)

    def unit_in(self, word: UInt[Array, "*rows"], place: Array) -> UInt[Array, "*rows"]:
        return word >> ((place << (self.log_bits & 31)) & 31)

    def rank_in(self, unit: UInt[Array, "*rows"]) -> Int[Array, "*rows"]:
        return (unit >> (self.shift & 31) & self.mask).astype(jnp.int32)


class Packing(NamedTuple):
    """How `Ranks.words` are laid out."""

    fields: UInt[AnyArray, " features"]
    """Each feature's first bit in a row, times 8, plus the logarithm of its number of bits."""
    row_words: UInt[AnyArray, ""]
    column_words: UInt[AnyArray, ""]
    """Of all the columns, which come before the rows. Zero if the ranks lie by row alone."""
    log_bits: UInt[AnyArray, ""]
    """Of a rank in those columns."""

    @classmethod
    def of(cls, log_bits: NDArray, n_rows: int, room: int) -> "Packing":
        """For ranks of these widths. In a row the widest come first, so none spans two words."""
        order = np.argsort(-log_bits, kind="stable")
        widths, fields = 1 << log_bits[order].astype(np.int64), np.zeros(room, np.uint32)
        first_bits = widths.cumsum() - widths
        fields[order] = first_bits << 3 | log_bits[order]
        widest = max(int(log_bits.max()), 3)
        column_words = -(-(n_rows * len(order) << widest) // 32)
        return cls(fields, *map(np.uint32, (-(-widths.sum() // 32), column_words, widest)))

    @property
    def column_type(self) -> np.dtype:
        return np.dtype(f"u{2 ** int(self.log_bits) // 8}")

    def size(self, n_rows: int) -> int:
        """In words."""
        return int(self.column_words) + n_rows * int(self.row_words)
