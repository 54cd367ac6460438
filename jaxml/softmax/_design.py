"""The design matrix, dense or sparse. Per-class arrays have classes first, so rows vectorise."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._numerics import take
from jaxml._runtime import never_miscompiled, pad_rows, round_up
from jaxml._validation import as_table
from jaxml.softmax._sparse_kernels import Entries, Term, multiply

_CHUNK = 2**14
_MOST_NATIVE_CLASSES = 64
_HUGE = 256
"""A cell is huge if it is this many times as far from the others as is usual in its column."""
_SAMPLE = 127
_LONG_TABLE, _ROWS_TOGETHER = 2**20, 16


def _if_huge(ratio: Array) -> Array:
    return jnp.where(ratio > _HUGE, ratio, 0)


def _column_sums(
    power: int, by: Float[Array, "1 rows"], values: Array
) -> Float[Array, "1 features"]:
    # With the same weights, the two powers would share them, spread out to the table's size.
    by = by.T if power == 1 else jnp.sqrt(by.T)
    if values.size < _LONG_TABLE or len(values) % _ROWS_TOGETHER:
        return ((by * values) ** power).sum(0, keepdims=True)
    # XLA:CPU adds up a few columns at a time. This reads the table once, in its own order.
    by, values = (a.reshape(-1, _ROWS_TOGETHER, a.shape[1]) for a in (by, values))
    parts = sum((by[:, i] * values[:, i]) ** power for i in range(_ROWS_TOGETHER))
    return lax.optimization_barrier(parts).sum(0, keepdims=True)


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

    def sums(self, by: Float[Array, "k rows"], power: int = 1) -> Float[Array, "k features"]:
        """Weighted column sums of the values, or of their squares."""
        by = by.astype(self.values.dtype)
        if len(by) == 1:  # XLA:CPU's product of a vector and a table is several times slower.
            column_sums = partial(_column_sums, power)
            return never_miscompiled(column_sums, by, self.values).astype(jnp.float64)
        return matmul(by, self.values**power).astype(jnp.float64)

    def sums_and_squares(self, by: Float[Array, "k rows"]) -> tuple[Array, Array]:
        return self.sums(by), self.sums(by, power=2)

    def excess(self, present: Bool[Array, " rows"]) -> Float[Array, " rows"]:
        """How many times the usual size each row's largest huge cell has, or zero."""
        ends = jnp.cumsum(present, dtype=jnp.int64)
        places = jnp.arange(_SAMPLE) * ends[-1] // _SAMPLE
        sample = self.values[jnp.searchsorted(ends, places, side="right")]
        a, b, c = sample[0], sample[_SAMPLE // 2], sample[-1]
        middle = jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c))
        gap = jnp.abs(sample - middle)
        usual = jnp.exp(jnp.log(jnp.where(gap > 0, gap, 1)).sum(0) / (gap > 0).sum(0, gap.dtype))
        unit, (low, high) = jnp.nan_to_num(1 / usual), self.extent()
        return lax.cond(
            (jnp.maximum(high - middle, middle - low) * unit).max() > _HUGE,
            lambda: _if_huge((jnp.abs(self.values - middle) * unit).max(1)),
            lambda: jnp.zeros(len(present), unit.dtype),
        )

    def extent(self) -> tuple[Float[Array, " features"], Float[Array, " features"]]:
        return self.values.min(0), self.values.max(0)

    def rows(self, index: Int[Array, " batch"]) -> "Dense":
        return Dense(self.values[index])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sparse:
    """Entries in row order, padded with zeros and taken a chunk at a time to bound memory."""

    values: Float[Array, " entries"]
    row: Int[Array, " entries"]
    column: Int[Array, " entries"]
    starts: Int[Array, " rows+1"]
    shape: tuple[int, int] = field(metadata={"static": True})
    longest_row: int = field(metadata={"static": True})
    native: bool = field(default=False, metadata={"static": True})
    """Whether to multiply in a CPU kernel, which can be neither mapped nor differentiated."""

    def astype(self, dtype: Any) -> "Sparse":
        return replace(self, values=self.values.astype(dtype))

    def _apply(self, by: Array, by_row: bool, *terms: Term) -> Float[Array, "terms k n"]:
        """The product for each of `terms`, all in one pass."""
        # Sparse columns are not centred, so they need float64 to cancel their means.
        by = by.T.astype(jnp.float64)[:, :, None]
        zeros = jnp.zeros((self.shape[not by_row], by.shape[1], len(terms)), by.dtype)

        def term(value: Array) -> Array:
            return jnp.stack([one(value).astype(by.dtype) for one in terms], -1)

        if self.native and by.shape[1] <= _MOST_NATIVE_CLASSES:
            entries = Entries(self.starts, self.column, self.values)
            return multiply(entries, by, zeros, by_row, term).T

        def add(out: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, None]:
            return out.at[chunk[2]].add(
                term(chunk[0][:, None].astype(by.dtype)) * by[chunk[1]]
            ), None

        ends = (self.column, self.row) if by_row else (self.row, self.column)
        values, source, target = (a.reshape(-1, min(_CHUNK, len(a))) for a in (self.values, *ends))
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
        return lax.cond(
            jnp.any(jnp.abs(self.values) > _HUGE * take(usual, self.column)),
            lambda: none.at[self.row].max(_if_huge(jnp.abs(self.values) / usual[self.column])),
            lambda: none,
        )

    def rows(self, index: Int[Array, " batch"]) -> "Sparse":
        size = min(round_up(len(index) * self.longest_row, 1), len(self.values))
        starts = jnp.pad(jnp.cumsum(self.starts[index + 1] - self.starts[index]), (1, 0))
        place = jnp.arange(size)
        row = jnp.minimum(jnp.searchsorted(starts, place, side="right") - 1, len(index) - 1)
        entry = self.starts[index[row]] + place - starts[row]
        values = jnp.where(place < starts[-1], self.values[entry], 0)
        shape = len(index), self.shape[1]
        return Sparse(values, row, self.column[entry], starts, shape, self.longest_row)


Design = Dense | Sparse


def as_design(X: Any, n_features: int | None = None) -> Design:
    """Wrap an array or a SciPy sparse matrix."""
    if isinstance(X, Design):
        return X
    if scipy.sparse.issparse(X):
        as_table(np.broadcast_to(np.zeros((), X.dtype), X.shape), n_features)
        return jax.tree.map(jnp.asarray, sparse_design(X, X.shape))
    X = as_table(X, n_features)
    return Dense(jnp.asarray(X if X.dtype in (np.float32, np.float64) else X.astype("float64")))


def sparse_design(X: Any, shape: tuple[int, int], dtype: Any = np.float64) -> Sparse:
    """A SciPy sparse matrix in NumPy arrays, with empty rows and columns up to `shape`."""
    X = scipy.sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    lengths, size = np.diff(X.indptr), round_up(X.nnz, _CHUNK, steps=4 if X.nnz > 8 * _CHUNK else 1)
    row = np.repeat(np.arange(X.shape[0], dtype=np.int32), lengths)
    arrays: Any = (
        pad_rows(X.data, size, dtype),
        pad_rows(row, size),
        pad_rows(X.indices, size, np.int32),
        np.pad(X.indptr.astype(np.int64), (0, shape[0] - X.shape[0]), mode="edge"),
    )
    return Sparse(*arrays, shape=shape, longest_row=round_up(lengths.max(), 16))  # type: ignore[misc]
