"""A table as ranks, which are found once, before any tree is grown."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, Shaped, UInt
from numpy.typing import NDArray

from jaxml._nodes import Categories, level_counts, with_unseen_as_missing
from jaxml._numerics import order_key, sort, take, widen
from jaxml._runtime import round_up

MAX_CELLS = 2**31
"""Both copies of the ranks are addressed with 32 bits."""


_CELLS_AT_ONCE = 2**17


class SparseColumns(NamedTuple):
    """Of a table whose `words` hold the row of each stored cell, and then the rank of each."""

    first_cell: Int[Array, " features+1"]
    """A column's cells lie together, in the order of their rows."""
    n_cells: Int[Array, ""]
    zero_rank: Int[Array, " features"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ranks:
    """A column's missing values have rank `n_values`, above the rest. A level is its own rank.

    Widths are run-time values, and any array may be padded, so that tables share programs.
    """

    words: UInt[Any, " words"]
    """The ranks, of `2 ** log_bits` bits each: row by row, and mostly again column by column."""
    values: UInt[Any, " values"]
    """Each numeric column's distinct values from `first_value` on, as float32 or float64."""
    first_value: Int[Any, " features"]
    n_values: Int[Any, " features"]
    categorical: Bool[Any, " features"]
    n_rows: Int[Any, ""]
    n_features: Int[Any, ""]
    log_bits: UInt[Any, ""]
    is_float64: Bool[Any, ""]
    by_column_above: Int[Any, ""]
    """A node of more rows uses most of a column's cache lines; a smaller one, those of its rows."""
    has_values: Bool[Any, ""]
    """If not, a cut names the rows beside it, and the host finds its threshold."""
    max_rank: int = field(metadata={"static": True})
    max_levels: int = field(metadata={"static": True})
    """The most levels that a column has; zero if none is categorical."""
    total_levels: int = field(metadata={"static": True})
    """Of all columns together, with each one's missing values as a level."""
    may_miss: bool = field(metadata={"static": True})
    sparse: SparseColumns | None = None
    """Only the CPU form takes a sparse table."""

    @property
    def level_words(self) -> int:
        return -(-self.max_levels // 32)

    def places(self, feature: Array, node_size: Array) -> Callable[[Array], Array]:
        """A function from row numbers to where their ranks in this feature are."""
        by_column = node_size > self.by_column_above
        column = (self.n_features + feature) * self.n_rows
        first = jnp.where(by_column, column, feature).astype(jnp.uint32)
        stride = jnp.where(by_column, 1, self.n_features).astype(jnp.uint32)
        return lambda rows: first + rows.astype(jnp.uint32) * stride

    def word_of(self, place: UInt[Array, "*rows"]) -> UInt[Array, "*rows"]:
        return place >> ((5 - self.log_bits) & 31)

    def rank_in(self, word: UInt[Array, "*rows"], place: Array) -> Int[Array, "*rows"]:
        log_bits = self.log_bits & 31
        mask = np.uint32(2**32 - 1) >> ((32 - (1 << log_bits)) & 31)
        return (word >> ((place << log_bits) & 31) & mask).astype(jnp.int32)

    def rank(self, feature: Array, row: Array, node_size: Array) -> Int[Array, ""]:
        place = self.places(feature, node_size)(row)
        return self.rank_in(self.words[self.word_of(place)], place)

    def value(self, feature: Array, rank: Array) -> Float[Array, ""]:
        at = (self.first_value[feature] + rank) << self.is_float64.astype(jnp.int64)
        low, high = self.values[at], self.values[at + 1]
        wide = lax.bitcast_convert_type(high.astype(jnp.uint64) << 32 | low, jnp.float64)
        return jnp.where(self.is_float64, wide, widen(lax.bitcast_convert_type(low, jnp.float32)))


def described_ranks(
    words: Any, values: Any, first_value: Any, n_values: Any, n_levels: NDArray, **about: Any
) -> Ranks:
    """`about` holds the sizes and widths, as Python numbers."""
    scalars: Any = {name: np.int64(about[name]) for name in ("n_rows", "n_features")}
    return Ranks(
        *(words, values, first_value, n_values, n_levels > 0),
        **scalars,
        log_bits=np.uint32(about["bits"].bit_length() - 1),
        is_float64=np.bool_(about["is_float64"]),
        by_column_above=np.int32(
            about["n_rows"] >> 4 if about.get("has_columns", True) else 2**31 - 1
        ),
        has_values=np.bool_(about.get("has_values", True)),
        max_rank=max(round_up(about["n_rows"], 512), int(n_levels.max())),
        max_levels=int(n_levels.max()),
        total_levels=int(n_levels.sum() + np.count_nonzero(n_levels)),
        may_miss=about["may_miss"],
    )


def _as_words(array: Array) -> UInt[Array, " words"]:
    each = 4 // array.dtype.itemsize
    if each > 1:
        array = jnp.pad(array, (0, -len(array) % each)).reshape(-1, each)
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
def rank(X: Shaped[Array, "rows features"], categories: Categories, may_miss: bool) -> Ranks:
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
    return described_ranks(
        _as_words(jnp.concatenate([narrow.T.ravel(), narrow.ravel()])),
        _as_words(values.ravel()),
        n_rows * np.arange(X.shape[1], dtype=np.int64),
        n_values,
        n_levels,
        n_rows=n_rows,
        n_features=X.shape[1],
        bits=8 * narrow.dtype.itemsize,
        is_float64=X.dtype == jnp.float64,
        may_miss=may_miss,
    )
