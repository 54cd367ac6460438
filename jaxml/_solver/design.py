"""The design matrix, dense or sparse. Per-class arrays have classes first, so rows vectorise."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._kernel import Buffer, Variable, kernel, loop, never_miscompiled
from jaxml._numerics import AnyArray, namespace, round_up, take

CHUNK = 2**14
HUGE = 256
"""A cell is huge if it is this many times as far from the others as is usual in its column."""
_LONG_TABLE, _ROWS_TOGETHER = 2**20, 16
Term = Callable[[Array], Array]
"""What an entry's value stands for in a product. Several terms lie along a last axis."""


def if_huge(ratio: Any) -> Any:
    return namespace(ratio).where(ratio > HUGE, ratio, 0)


def _column_sums(
    n_powers: int, by: Float[Array, "1 rows"], values: Array
) -> Float[Array, "powers features"]:
    """Of the values, and with two powers of their squares too."""
    if values.size < _LONG_TABLE or len(values) % _ROWS_TOGETHER:
        # With the same weights, the two powers would share them, spread out to the table's size.
        terms = by.T * values, (jnp.sqrt(by.T) * values) ** 2
        return jnp.stack([term.sum(0) for term in terms[:n_powers]])
    # XLA:CPU adds up a few columns at a time. This reads the table once, in its own order.
    by, values = (a.reshape(-1, _ROWS_TOGETHER, 1, a.shape[1]) for a in (by.T, values))
    is_square = jnp.arange(n_powers)[:, None] > 0
    parts = sum(
        by[:, i] * values[:, i] * jnp.where(is_square, values[:, i], 1)
        for i in range(_ROWS_TOGETHER)
    )
    return lax.optimization_barrier(parts).sum(0)


def _rough_log(x: Array) -> Array:
    """Within 0.09 of the logarithm to base 2 of the size, for a fraction of its cost. 0 at 0."""
    bits = lax.bitcast_convert_type(jnp.abs(x).astype(jnp.float64), jnp.int64)
    return jnp.where(x == 0, 0, bits * 2.0**-52 - 1023).astype(x.dtype)


def _row_sums(coef: Float[Array, "1 features"], values: Array) -> Float[Array, "1 rows"]:
    return (values * coef).sum(1)[None]


def _product(a: Array, b: Array) -> Array:
    # No device shortens float64, and XLA:CPU vectorises a product with a vector only by default.
    is_double = jnp.result_type(a, b) == jnp.float64
    return jnp.matmul(a, b, precision=lax.Precision.DEFAULT if is_double else lax.Precision.HIGHEST)


def matmul(a: Array, b: Array) -> Array:
    """At full precision: GPUs default to a shorter format."""
    return never_miscompiled(_product, a, b)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Dense:
    values: Float[Array, "rows features"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def astype(self, dtype: Any) -> "Dense":
        return Dense(self.values.astype(dtype))

    def times(self, coef: Float[Array, "k features"]) -> Float[Array, "k rows"]:
        if len(coef) == 1:
            return never_miscompiled(_row_sums, coef.astype(self.values.dtype), self.values)
        # Barriers keep XLA:CPU from folding the transposes into a product that is ten times slower.
        columns = lax.optimization_barrier(coef.astype(self.values.dtype).T)
        return lax.optimization_barrier(matmul(self.values, columns)).T

    def _sums(self, by: Float[Array, "k rows"], n_powers: int) -> Float[Array, "powers k features"]:
        by = by.astype(self.values.dtype)
        if len(by) == 1:  # XLA:CPU's product of a vector and a table is several times slower.
            sums = never_miscompiled(partial(_column_sums, n_powers), by, self.values)[:, None]
        else:
            sums = jnp.stack([matmul(by, self.values ** (i + 1)) for i in range(n_powers)])
        return sums.astype(jnp.float64)

    def sums(self, by: Float[Array, "k rows"]) -> Float[Array, "k features"]:
        """Weighted column sums."""
        return self._sums(by, 1)[0]

    def sums_and_squares(self, by: Float[Array, "k rows"]) -> Float[Array, "2 k features"]:
        return self._sums(by, 2)

    def excess(
        self, middle: Array, unit: Array, suspect: Bool[Array, " features"]
    ) -> Float[Array, " rows"]:
        """How many times the usual size each row's largest huge cell has, or zero."""
        return lax.cond(
            suspect.any(),
            lambda: if_huge((jnp.abs(self.values - middle) * unit).max(1)),
            lambda: jnp.zeros(len(self.values), unit.dtype),
        )

    def extent(self) -> tuple[Float[Array, " features"], Float[Array, " features"]]:
        return self.values.min(0), self.values.max(0)

    def rows(self, index: Int[Array, " batch"]) -> "Dense":
        return Dense(self.values[index])

    def masked(self, present: Bool[Array, " rows"]) -> "Dense":
        """The other rows copy a present one, so that their cells neither scale nor overflow."""
        first = self.values[lax.argmax(present, 0, jnp.int32)]
        return Dense(jnp.where(present[:, None], self.values, first))


class _Entries(NamedTuple):
    starts: Int[AnyArray, " rows+1"]
    column: Int[AnyArray, " entries"]
    values: Float[AnyArray, " entries"]


def _add_rows(by_row: bool, term: Term, out: Buffer, entries: _Entries, by: Buffer) -> None:
    """The kernel: each row's or each column's sum of its terms times `by`."""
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse:
    """Entries in row order, padded with zeros and taken a chunk at a time to bound memory."""

    values: Float[Array, " entries"]
    column: Int[Array, " entries"]
    starts: Int[Array, " rows+1"]
    shape: tuple[int, int] = field(metadata={"static": True})
    longest_row: int = field(metadata={"static": True})
    row: Int[Array, " entries"] | None
    """Without it, products run in a CPU kernel, which can be neither mapped nor differentiated."""

    def astype(self, dtype: Any) -> "Sparse":
        return replace(self, values=self.values.astype(dtype))

    def _apply(self, by: Array, by_row: bool, *terms: Term) -> Float[Array, "terms k n"]:
        """The product for each of `terms`, all in one pass."""
        # Sparse columns are not centred, so they need float64 to cancel their means.
        by = by.T.astype(jnp.float64)[:, :, None]
        zeros = jnp.zeros((self.shape[not by_row], by.shape[1], len(terms)), by.dtype)

        def term(value: Array) -> Array:
            return jnp.stack([one(value).astype(by.dtype) for one in terms], -1)

        if self.row is None:
            entries = _Entries(self.starts, self.column, self.values)
            return kernel(partial(_add_rows, by_row, term))(zeros, entries, by).T

        def add(out: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, None]:
            values, source, target = chunk
            return out.at[target].add(term(values[:, None].astype(by.dtype)) * by[source]), None

        ends = (self.column, self.row) if by_row else (self.row, self.column)
        values, source, target = (a.reshape(-1, min(CHUNK, len(a))) for a in (self.values, *ends))
        return lax.scan(add, zeros, (values, source, target))[0].T

    def times(self, coef: Float[Array, "k features"]) -> Float[Array, "k rows"]:
        return self._apply(coef, True, jnp.positive)[0]

    def sums(self, by: Float[Array, "k rows"]) -> Float[Array, "k features"]:
        return self._apply(by, False, jnp.positive)[0]

    def sums_and_squares(self, by: Float[Array, "k rows"]) -> Float[Array, "2 k features"]:
        return self._apply(by, False, jnp.positive, jnp.square)

    def excess(self, present: Bool[Array, " rows"]) -> Float[Array, " rows"]:
        logs, counts = self._apply(present[None], False, _rough_log, lambda x: x != 0)[:, 0]
        usual, none = jnp.exp2(logs / jnp.maximum(counts, 1)), jnp.zeros(self.shape[0])

        def of_rows() -> Float[Array, " rows"]:
            row = jnp.zeros_like(self.column).at[self.starts[1:]].add(1, mode="drop").cumsum()
            ratio = jnp.abs(self.values) / take(usual, self.column)
            return none.at[row].max(if_huge(ratio), mode="drop")

        any_is_huge = jnp.any(jnp.abs(self.values) > HUGE * take(usual, self.column))
        return lax.cond(any_is_huge, of_rows, lambda: none)

    def rows(self, index: Int[Array, " batch"]) -> "Sparse":
        size = min(round_up(len(index) * self.longest_row, 1), len(self.values))
        starts = jnp.pad(jnp.cumsum(self.starts[index + 1] - self.starts[index]), (1, 0))
        place = jnp.arange(size)
        row = jnp.minimum(jnp.searchsorted(starts, place, side="right") - 1, len(index) - 1)
        entry = self.starts[index[row]] + place - starts[row]
        values = jnp.where(place < starts[-1], self.values[entry], 0)
        shape = len(index), self.shape[1]
        return Sparse(values, self.column[entry], starts, shape, self.longest_row, row)

    def masked(self, present: Bool[Array, " rows"]) -> "Sparse":
        return replace(self, values=jnp.where(present[self.row], self.values, 0))


Design = Dense | Sparse
