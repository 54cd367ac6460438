"""A table as ranks, which are found once, before any tree is grown."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, Shaped, UInt

from jaxml._grower.packing import Column, Packing
from jaxml._nodes import Categories, level_counts, with_unseen_as_missing
from jaxml._numerics import AnyArray, order_key, sort, take, widen

MAX_ROWS = 2**27
MAX_LEVELS = 2**14
MAX_CELLS = 2**31
"""Both copies of the ranks are addressed with 32 bits."""

_CELLS_AT_ONCE = 2**17


class SparseColumns(NamedTuple):
    """Of a table whose `words` hold the row of each stored cell, and then the rank of each."""

    first_cell: Int[Array, " features+1"]
    """A column's cells lie together, in the order of their rows."""
    n_cells: Int[Array, ""]
    zero_rank: Int[Array, " features"]


class TableFacts(NamedTuple):
    """What a program that is traced for one table may rely on."""

    shape: tuple[int, int]
    categories: Categories
    may_miss: bool

    @property
    def max_levels(self) -> int:
        return max((n_levels for _, n_levels in self.categories), default=0)

    @property
    def total_levels(self) -> int:
        """Of all columns together, with each one's missing values as a level."""
        return sum(n_levels + 1 for _, n_levels in self.categories)

    @property
    def level_words(self) -> int:
        return -(-self.max_levels // 32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ranks:
    """A column's missing values have rank `n_values`, above the rest. A level is its own rank.

    For the CPU's random cuts, the ranks may be those of `literal.py`, which have no `values`.
    Widths are run-time values, and any array may be padded, so that tables share programs.
    `tree.rank` returns this. Its fields are private, and hold 32 bits to pass any `jit`.
    """

    words: UInt[AnyArray, " words"]
    """The ranks, row by row, and for most tables also column by column."""
    values: UInt[AnyArray, " values"]
    """Each numeric column's distinct values from `first_value` on, as float32 or float64."""
    first_value: UInt[AnyArray, " features"]
    n_values: Int[AnyArray, " features"]
    categorical: Bool[AnyArray, " features"]
    n_rows: Int[AnyArray, ""]
    n_features: Int[AnyArray, ""]
    packing: Packing
    is_float64: Bool[AnyArray, ""]
    has_levels: bool = field(metadata={"static": True})
    facts: TableFacts = field(metadata={"static": True})
    """None for the program that serves all tables."""
    sparse: SparseColumns | None = None
    """Only the CPU form takes a sparse table."""

    @classmethod
    def of(
        cls, facts: TableFacts, *arrays: AnyArray, packing: Packing, is_float64: bool
    ) -> "Ranks":
        """From the first four fields."""
        (words, values, first_value, n_values), (n_rows, n_features) = arrays, facts.shape
        return cls(
            *(words, values, first_value, n_values),
            categorical=level_counts(facts.categories, len(n_values)) > 0,
            n_rows=np.int32(n_rows),
            n_features=np.int32(n_features),
            packing=packing,
            is_float64=np.bool_(is_float64),
            has_levels=bool(facts.categories),
            facts=facts,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.facts.shape

    def column(self, feature: Array, field: Array, node_size: Array) -> Column:
        """`field` is the feature's in `packing`.

        A large node uses most of a column's cache lines, and a small one those of its rows.
        """
        _, row_words, column_words, log_bits = self.packing
        by_column = (node_size > self.n_rows >> 4) & (column_words > 0)
        first = (feature * self.n_rows).astype(jnp.uint32)
        return Column(
            unit=jnp.where(by_column, feature, (field >> 8).astype(jnp.int32)),
            first=jnp.where(by_column, first, column_words + (field >> 8)),
            stride=jnp.where(by_column, 1, row_words),
            log_bits=jnp.where(by_column, log_bits, 5),
            shift=jnp.where(by_column, 0, field >> 3 & 31),
            mask=np.uint32(2**32 - 1) >> ((32 - (1 << (field & 7))) & 31),
        )

    def rank(self, feature: Array, row: Array, node_size: Array) -> Int[Array, ""]:
        column = self.column(feature, take(self.packing.fields, feature), node_size)
        place = column.place(row)
        return column.rank_in(column.unit_in(self.words[column.word_of(place)], place))

    def value(self, feature: Array, rank: Array) -> Float[Array, ""]:
        at = (self.first_value[feature].astype(jnp.int64) + rank) << self.is_float64.astype(
            jnp.int64
        )
        low, high = self.values[at], self.values[at + 1]
        wide = lax.bitcast_convert_type(high.astype(jnp.uint64) << 32 | low, jnp.float64)
        return jnp.where(self.is_float64, wide, widen(lax.bitcast_convert_type(low, jnp.float32)))


def ranked_values(table: Ranks) -> Float[Array, "rows features"]:
    """The table that was ranked."""
    table, (n_rows, n_features) = jax.tree.map(jnp.asarray, table), table.shape

    def column(feature: Array) -> Float[Array, " rows"]:
        rank = table.rank(feature, jnp.arange(n_rows), table.n_rows)
        value = jnp.where(table.categorical[feature], rank, table.value(feature, rank))
        return jnp.where(rank == table.n_values[feature], jnp.nan, value)

    return jax.vmap(column, out_axes=1)(jnp.arange(n_features))


def _as_words(array: Shaped[Array, "*rows n"]) -> UInt[Array, " words"]:
    """Each row fills whole words."""
    each = 4 // array.dtype.itemsize
    if each > 1:
        spare = [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % each)]
        array = jnp.pad(array, spare).reshape(-1, each)
    return lax.bitcast_convert_type(array, jnp.uint32).ravel()


def _in_order(column: Float[Array, " rows"]) -> tuple[Int[Array, " rows"], Int[Array, " rows"]]:
    """Sorted keys and their rows. Sorting 32 bits with their place is several times faster than
    sorting keys with a payload, so a float64 is sorted by its halves, the low one first."""
    if column.dtype == jnp.float32:
        bits = lax.bitcast_convert_type(column, jnp.int32)
        key = jnp.where(column != column, 2**31 - 1, jnp.where(bits < 0, -(2**31) - bits, bits))
        digits = [key.astype(jnp.int64) + 2**31]
    else:
        key = order_key(column)
        digits = [key & 2**32 - 1, (key >> 32) + 2**31]
    order = place = jnp.arange(len(column), dtype=jnp.uint32)
    for digit in digits:
        (packed,) = sort(take(digit, order).astype(jnp.uint64) << 32 | place)
        order = take(order, packed.astype(jnp.uint32))
    return take(key, order), order.astype(jnp.int32)


@partial(jax.jit, static_argnums=(1, 2))
def rank_table(X: Shaped[Array, "rows features"], categories: Categories, may_miss: bool) -> Ranks:
    """Rank on the device, or under a trace."""
    X = with_unseen_as_missing(X if X.dtype == jnp.float32 else X.astype(jnp.float64), categories)
    n_rows, n_levels = len(X), level_counts(categories, X.shape[1])

    def one(column: Float[Array, " rows"]) -> tuple[Array, Array, Array]:
        index = jnp.arange(n_rows, dtype=jnp.int32)
        key, order = _in_order(column)
        new = (key != jnp.roll(key, 1)) | (index == 0)
        dense = jnp.cumsum(new, dtype=jnp.int32) - 1
        example = jnp.zeros_like(index).at[jnp.where(new, dense, n_rows)].set(order, mode="drop")
        ranks = jnp.zeros_like(index).at[order].set(dense, unique_indices=True)
        return ranks, column[example], (new & ~jnp.isnan(column[order])).sum(dtype=jnp.int32)

    # A few columns at a time, so that their sorts' memory stays small.
    batch = -(-X.shape[1] // -(-X.size // _CELLS_AT_ONCE))
    columns = jnp.pad(X.T, ((0, -X.shape[1] % batch), (0, 0))).reshape(-1, batch, n_rows)
    ranks, values, n_values = (
        a.reshape(-1, *a.shape[2:])[: X.shape[1]] for a in lax.map(jax.vmap(one), columns)
    )
    if categories:
        level = jnp.where(jnp.isnan(X), n_levels, X).astype(jnp.int32).T
        ranks = jnp.where(n_levels[:, None] > 0, level, ranks)
        n_values = jnp.where(n_levels > 0, n_levels, n_values)
    narrow = ranks.astype(np.min_scalar_type(max(n_rows, n_levels.max())))  # type: ignore[arg-type]
    log_bits = np.full(X.shape[1], narrow.dtype.itemsize.bit_length() + 2)
    return Ranks.of(
        TableFacts(X.shape, categories, may_miss),  # type: ignore[arg-type]
        jnp.concatenate([_as_words(narrow.ravel()), _as_words(narrow.T)]),
        _as_words(values.ravel()),
        n_rows * np.arange(X.shape[1], dtype=np.uint32),
        n_values,
        packing=Packing.of(log_bits, n_rows, X.shape[1]),
        is_float64=X.dtype == jnp.float64,
    )
