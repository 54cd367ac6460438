"""Ranking a table with NumPy, whose sort is faster than XLA:CPU's."""

import numpy as np
from numpy.typing import NDArray

from jaxml._grower.ranks import Ranks, described_ranks
from jaxml._nodes import Categories, level_counts
from jaxml._runtime import aligned_zeros, capacity, in_threads

_COLUMNS_AT_ONCE = 16
_ROWS_AT_ONCE = 33 * 64
_LEAST_WORDS = 2**25
_LEAST_FEATURES = 2**15


def _rank_column(column: NDArray, n_levels: int) -> tuple[NDArray, NDArray]:
    """(ranks, the distinct values without NaN). Levels have no values."""
    if n_levels:
        known = (column >= 0) & (column < n_levels) & (np.floor(column) == column)
        values, ranks = np.zeros(0), np.where(known, column, n_levels)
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


def rank_on_host(X: NDArray, categories: Categories, n_threads: int) -> Ranks:
    """`rank`, in arrays of a few fixed sizes. Their unwritten pages cost no memory."""
    n_rows, n_features = X.shape
    n_levels = level_counts(categories, capacity(n_features, _LEAST_FEATURES))
    step = min(_COLUMNS_AT_ONCE, -(-n_features // 4))
    n_threads = min(n_threads, 1 + X.size // 2**16)

    def rank_columns(start: int) -> list[tuple[NDArray, NDArray]]:
        columns = np.empty((min(step, n_features - start), n_rows), X.dtype)
        for top in range(0, n_rows, _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            columns[:, rows] = X[rows, start : start + step].T
        return list(map(_rank_column, columns, n_levels[start:]))

    parts = in_threads(n_threads, rank_columns, range(0, n_features, step))
    ranked = [pair for part in parts for pair in part]
    rank_type = np.result_type(*{ranks.dtype for ranks, _ in ranked})
    value_type = np.dtype(np.float32 if X.dtype == np.float32 else np.float64)
    n_values, first_value = (
        aligned_zeros(len(n_levels), "int32"),
        aligned_zeros(len(n_levels), "int64"),
    )
    n_values[:n_features] = [len(distinct) for _, distinct in ranked]
    first_value[1:n_features] = n_values[: n_features - 1].cumsum()
    n_bytes = max(2 * X.size * rank_type.itemsize, int(n_values.sum()) * value_type.itemsize)
    n_words = capacity(-(-n_bytes // 4), _LEAST_WORDS)
    words, values = aligned_zeros(n_words, "uint32"), aligned_zeros(n_words, "uint32")

    flat, may_miss = words.view(rank_type)[: 2 * X.size].reshape(2, -1), False
    by_row, by_column = flat[0].reshape(X.shape), flat[1].reshape(X.shape[::-1])
    for j in reversed(range(n_features)):
        by_column[j], distinct = ranked.pop()
        values.view(value_type)[first_value[j] :][: len(distinct)] = distinct
        may_miss = may_miss or (not n_levels[j] and bool(by_column[j].max() == len(distinct)))

    def transpose(top: int) -> None:
        # Without the copy, a stride of a power of two would put every column in one cache set.
        rows = slice(top, top + _ROWS_AT_ONCE)
        by_row[rows] = by_column[:, rows].copy().T

    list(in_threads(n_threads, transpose, range(0, n_rows, _ROWS_AT_ONCE)))
    n_values += n_levels
    return described_ranks(
        *(words, values, first_value, n_values, n_levels),
        n_rows=n_rows,
        n_features=n_features,
        bits=8 * rank_type.itemsize,
        is_float64=value_type == np.float64,
        may_miss=may_miss,
    )
