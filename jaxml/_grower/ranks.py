"""Replacing each column by dense ranks, once, before any tree is grown."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped
from numpy.typing import NDArray

from jaxml._grower.frontier import Ranks
from jaxml._nodes import Categories, level_counts, with_unseen_as_missing
from jaxml._numerics import order_key, sort
from jaxml._runtime import aligned_zeros

_COLUMNS_AT_ONCE = 16
_ROWS_AT_ONCE = 33 * 64


def rank(X: Shaped[Array, "rows features"], categories: Categories, may_miss: bool) -> Ranks:
    """Rank on the device, or under a trace."""
    X = with_unseen_as_missing(X if X.dtype == jnp.float32 else X.astype(jnp.float64), categories)
    n_rows, n_levels = len(X), level_counts(categories, X.shape[1])

    def one(column: Float[Array, " rows"]) -> tuple[Array, Array, Array]:
        index = jnp.arange(n_rows, dtype=jnp.int32)
        key, order = sort(order_key(column).astype(jnp.uint64) ^ np.uint64(2**63), index)
        new = (key != jnp.roll(key, 1)) | (index == 0)
        dense = jnp.cumsum(new, dtype=jnp.int32) - 1
        example = jnp.zeros_like(index).at[jnp.where(new, dense, n_rows)].set(order, mode="drop")
        ranks = jnp.zeros_like(index).at[order].set(dense, unique_indices=True)
        return ranks, column[example], (new & ~jnp.isnan(column[order])).sum(dtype=jnp.int32)

    ranks, values, n_values = jax.vmap(one)(X.T)
    if categories:
        level = jnp.where(jnp.isnan(X), n_levels, X).astype(jnp.int32).T
        ranks = jnp.where(n_levels[:, None] > 0, level, ranks)
        n_values = jnp.where(n_levels > 0, n_levels, n_values)
    max_levels = int(n_levels.max())
    narrow = ranks.astype(np.min_scalar_type(max(n_rows, max_levels)))
    return Ranks(
        ranks=jnp.concatenate([narrow.T.ravel(), narrow.ravel()]),
        values=values,
        n_values=n_values,
        categorical=jnp.asarray(n_levels > 0),
        sparse=(ranks == 0).sum(1) > n_rows // 2,
        n_rows=n_rows,
        max_levels=max_levels,
        may_miss=may_miss,
    )


def _rank_column(column: NDArray, n_levels: int) -> tuple[NDArray, NDArray]:
    """(ranks, the distinct values without NaN)."""
    if n_levels:
        known = (column >= 0) & (column < n_levels)
        values, ranks = np.arange(n_levels), np.where(known, column, n_levels)
    elif (whole := _as_small_integers(column)) is not None:
        present = np.bincount(whole) > 0
        values = np.flatnonzero(present) + column.min()
        ranks = (present.cumsum() - 1).astype(np.min_scalar_type(len(values) - 1)).take(whole)
    else:
        values, ranks = np.unique(column, return_inverse=True)
        values = values[~np.isnan(values)]
    return ranks.astype(np.min_scalar_type(int(ranks.max())), copy=False), values


def _as_small_integers(column: NDArray) -> NDArray | None:
    """The column less its minimum, if that can be ranked by counting."""
    low, high = float(column.min()), float(column.max())
    if not (-(2**23) < low <= high < min(low + len(column), 2**23)):
        return None
    whole = column.astype(np.intp)
    return whole - int(low) if np.array_equal(whole.astype(column.dtype), column) else None


def rank_on_host(
    X: NDArray,
    categories: Categories,
    shape: tuple[int, int],
    map_parts: Callable[..., Iterable[Any]] = map,
) -> Ranks:
    """`rank` with NumPy, whose sort is faster than XLA:CPU's, padded to `shape`."""
    (n_rows, n_features), n_levels = shape, level_counts(categories, shape[1])
    step = min(_COLUMNS_AT_ONCE, -(-X.shape[1] // 4))

    def rank_columns(start: int) -> list[tuple[NDArray, NDArray]]:
        columns = np.empty((min(step, X.shape[1] - start), len(X)), X.dtype)
        for top in range(0, len(X), _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            columns[:, rows] = X[rows, start : start + step].T
        return list(map(_rank_column, columns, n_levels[start:]))

    ranked = [pair for part in map_parts(rank_columns, range(0, X.shape[1], step)) for pair in part]
    # The widths depend on the type of the ranks alone, so that folds of a table share them.
    small = n_rows <= 4096
    dtype = np.result_type(np.uint16 if small else np.uint8, *{ranks.dtype for ranks, _ in ranked})
    exact_type = np.float32 if X.dtype == np.float32 and not small else np.float64
    flat = aligned_zeros((2, n_rows * n_features), dtype)
    by_row, by_column = flat[0].reshape(shape), flat[1].reshape(shape[::-1])
    values = aligned_zeros((n_features, min(np.iinfo(dtype).max + 1, n_rows)), exact_type)
    n_values, sparse, may_miss = np.ones(n_features, np.int32), np.zeros(n_features, bool), False
    for j in reversed(range(len(ranked))):
        ranks, distinct = ranked.pop()
        by_column[j, : len(X)], n_values[j] = ranks, len(distinct)
        sparse[j] = 2 * np.count_nonzero(ranks) < len(X)
        if not n_levels[j]:
            values[j, : len(distinct)] = distinct
            may_miss |= bool(ranks.max() == len(distinct))

    def transpose(top: int) -> None:
        # Without the copy, a stride of a power of two would put every column in one cache set.
        rows = slice(top, top + _ROWS_AT_ONCE)
        by_row[rows] = by_column[:, rows].copy().T

    list(map_parts(transpose, range(0, len(X), _ROWS_AT_ONCE)))
    arrays: tuple[Any, ...] = flat.ravel(), values, n_values, n_levels > 0, sparse
    return Ranks(*arrays, n_rows, -(-int(n_levels.max()) // 32) * 32, may_miss)  # type: ignore[call-arg]
