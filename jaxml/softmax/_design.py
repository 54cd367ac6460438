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

from jaxml._runtime import Buffer, kernel, loop, never_miscompiled, pad_rows, round_up
from jaxml._validation import as_table

_CHUNK = 2**14
_MOST_NATIVE_CLASSES = 64
_HUGE = 256
"""A cell is huge if it is this many times as far from the others as is usual in its column."""
_SAMPLE = 127


def _if_huge(ratio: Array) -> Array:
    return jnp.where(ratio > _HUGE, ratio, 0)


@kernel
def _add_products(
    out: Buffer, values: Buffer, by: Buffer, source: Buffer, target: Buffer, n: Array
) -> None:
    loop(n)(lambda i: out.add(target[i], values[i] * by[source[i]]))


def _column_sums(
    power: int, by: Float[Array, "1 rows"], values: Array
) -> Float[Array, "1 features"]:
    return (by.T * values**power).sum(0, keepdims=True)


def _row_sums(coef: Float[Array, "1 features"], values: Array) -> Float[Array, "1 rows"]:
    return (values * coef).sum(1)[None]


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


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

    def excess(self, present: Bool[Array, " rows"]) -> Float[Array, " rows"]:
        """How many times the usual size each row's largest huge cell has, or zero."""
        ends = jnp.cumsum(present, dtype=jnp.int64)
        places = jnp.arange(_SAMPLE) * ends[-1] // _SAMPLE
        sample = self.values[jnp.searchsorted(ends, places, side="right")]
        a, b, c = sample[0], sample[_SAMPLE // 2], sample[-1]
        middle = jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c))
        gap = jnp.abs(sample - middle)
        usual = jnp.exp(jnp.log(jnp.where(gap > 0, gap, 1)).sum(0) / (gap > 0).sum(0, gap.dtype))
        return _if_huge((jnp.abs(self.values - middle) * jnp.nan_to_num(1 / usual)).max(1))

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

    def _apply(self, by: Array, source: Array, target: Array, size: int, power: int) -> Array:
        by = by.T.astype(self.values.dtype)
        zeros = jnp.zeros((size, by.shape[1]), by.dtype)
        if self.native and by.shape[1] <= _MOST_NATIVE_CLASSES:
            return _add_products(zeros, self.values**power, by, source, target, self.starts[-1]).T

        def add(out: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, None]:
            return out.at[chunk[2]].add(chunk[0][:, None] ** power * by[chunk[1]]), None

        width = min(_CHUNK, len(source))
        values, source, target = (a.reshape(-1, width) for a in (self.values, source, target))
        return lax.scan(add, zeros, (values, source, target))[0].T

    def times(self, coef: Float[Array, "k features"]) -> Float[Array, "k rows"]:
        return self._apply(coef, self.column, self.row, self.shape[0], 1)

    def sums(self, by: Float[Array, "k rows"], power: int = 1) -> Float[Array, "k features"]:
        return self._apply(by, self.row, self.column, self.shape[1], power).astype(jnp.float64)

    def excess(self, present: Bool[Array, " rows"]) -> Float[Array, " rows"]:
        size = jnp.abs(self.values)
        logs, counts = (
            replace(self, values=values).sums(present[None])[0]
            for values in (jnp.log(jnp.where(size > 0, size, 1)), jnp.sign(size))
        )
        ratio = size * jnp.exp(-logs / jnp.maximum(counts, 1))[self.column]
        return jnp.zeros(self.shape[0]).at[self.row].max(_if_huge(ratio))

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


def sparse_design(X: Any, shape: tuple[int, int]) -> Sparse:
    """A SciPy sparse matrix in NumPy arrays, with empty rows and columns up to `shape`."""
    X = scipy.sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    lengths, size = np.diff(X.indptr), round_up(X.nnz, _CHUNK, steps=4 if X.nnz > 8 * _CHUNK else 1)
    row = np.repeat(np.arange(X.shape[0], dtype=np.int32), lengths)
    # Sparse columns are not centred, so they need float64 to cancel their means.
    arrays: Any = (
        pad_rows(X.data, size, np.float64),
        pad_rows(row, size),
        pad_rows(X.indices, size, np.int32),
        np.pad(X.indptr.astype(np.int64), (0, shape[0] - X.shape[0]), mode="edge"),
    )
    return Sparse(*arrays, shape=shape, longest_row=round_up(lengths.max(), 16))  # type: ignore[misc]
