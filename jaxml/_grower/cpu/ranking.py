"""Ranking a table with NumPy, whose sort is faster than XLA:CPU's."""

import numpy as np
from numpy.typing import NDArray

from jaxml._grower.ranks import Ranks, described_ranks
from jaxml._nodes import Categories, level_counts
from jaxml._runtime import aligned_zeros, capacity, in_threads, with_room

_COLUMNS_AT_ONCE = 16
_ROWS_AT_ONCE = 33 * 64
_LEAST_WORDS = 2**25
_LEAST_FEATURES = 2**15


def _rank_column(column: NDArray, n_levels: int) -> tuple[NDArray, NDArray]:
    """(ranks, the distinct values without NaN). Levels have no values."""
    if n_levels:
        known = (column >= 0) & (column < n_levels) & (np.floor(column) == column)
        values, ranks = np.zeros(0), np.where(known, column, n_levels)
    elif (counted := _by_counting(column)) is not None:
        ranks, values = counted
    else:
        ranks, values = _by_sorting(column)
    return ranks.astype(np.min_scalar_type(int(ranks.max())), copy=False), values


def _by_counting(column: NDArray) -> tuple[NDArray, NDArray] | None:
    """None unless the column holds whole numbers of a small range."""
    low, high = float(column.min()), float(column.max())
    if not (-(2**23) < low <= high < min(low + len(column), 2**23)):
        return None
    if column.dtype.kind == "f" and not np.array_equal(np.floor(column), column):
        return None
    whole = column.astype(np.intp)
    whole = np.subtract(whole, int(low), out=whole) if low else whole
    present = np.zeros(int(high - low) + 1, bool)
    present[whole] = True
    values = np.flatnonzero(present) + low
    dtype = np.min_scalar_type(len(values) - 1)
    return whole.astype(dtype) if present.all() else (present.cumsum() - 1).astype(dtype).take(
        whole
    ), values


def _by_sorting(column: NDArray) -> tuple[NDArray, NDArray]:
    order = column.argsort()
    ordered, ranks = column.take(order), np.empty(len(column), np.uint32)
    known = ordered == ordered  # NaN sorts last
    new = np.append(True, (ordered[1:] != ordered[:-1]) & known[:-1])
    ranks[order] = new.cumsum(dtype=np.uint32) - 1
    return ranks, ordered[new & known]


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
    ranked = dict(enumerate(pair for part in parts for pair in part))
    rank_type = np.result_type(*{ranks.dtype for ranks, _ in ranked.values()})
    value_type = np.dtype(np.float32 if X.dtype == np.float32 else np.float64)
    n_values, first_value = (
        aligned_zeros(len(n_levels), "int32"),
        aligned_zeros(len(n_levels), "int64"),
    )
    n_values[:n_features] = [len(distinct) for _, distinct in ranked.values()]
    first_value[1:n_features] = n_values[: n_features - 1].cumsum()
    n_bytes = max(2 * X.size * rank_type.itemsize, int(n_values.sum()) * value_type.itemsize)
    words, values = (with_room(-(-n_bytes // 4), _LEAST_WORDS, "uint32") for _ in range(2))

    flat = words.view(rank_type)[: 2 * X.size].reshape(2, -1)
    by_row, by_column = flat[0].reshape(X.shape), flat[1].reshape(X.shape[::-1])

    def place_columns(start: int) -> None:
        for j in range(start, min(start + step, n_features)):
            by_column[j], distinct = ranked.pop(j)
            values.view(value_type)[first_value[j] :][: len(distinct)] = distinct

    def transpose(top: int) -> None:
        # Without the copy, a stride of a power of two would put every column in one cache set.
        rows = slice(top, top + _ROWS_AT_ONCE)
        by_row[rows] = by_column[:, rows].copy().T

    list(in_threads(n_threads, place_columns, range(0, n_features, step)))
    list(in_threads(n_threads, transpose, range(0, n_rows, _ROWS_AT_ONCE)))
    n_values += n_levels
    return described_ranks(
        *(words, values, first_value, n_values, n_levels),
        n_rows=n_rows,
        n_features=n_features,
        bits=8 * rank_type.itemsize,
        is_float64=value_type == np.float64,
        may_miss=True,
    )
