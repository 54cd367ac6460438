"""Ranking a table with NumPy, whose sort is faster than XLA:CPU's."""

import numpy as np
from numpy.typing import NDArray

from jaxml._grower.cpu.column_ranking import RankedColumns, rank_block
from jaxml._grower.ranks import Ranks, described_ranks
from jaxml._nodes import Categories, level_counts
from jaxml._runtime import (
    aligned_zeros,
    capacity,
    in_threads,
    returnable_empty,
    with_room,
)

_CELLS_AT_ONCE = 2**16
_COLUMNS_AT_ONCE = 16
"""A cache line of float32, which is the least that is worth reading from each row."""
_ROWS_AT_ONCE = 9 * 64
_MOST_BYTES_TWICE = 2**26
"""A second copy, by column, speeds up only the first few levels of a tree."""
LEAST_WORDS = 2**25
LEAST_FEATURES = 2**15


def _rank_columns(
    X: NDArray, n_levels: NDArray, n_threads: int, with_values: bool
) -> list[RankedColumns]:
    n_rows, n_features = X.shape
    size = max(_CELLS_AT_ONCE // n_rows, 1)
    step = max(size, min(_COLUMNS_AT_ONCE, -(-n_features // 4)))

    def rank_some(start: int) -> list[RankedColumns]:
        numbers = np.arange(start, min(start + step, n_features))
        block = returnable_empty(
            (len(numbers), n_rows), np.float32 if X.dtype == np.float32 else float
        )
        for top in range(0, n_rows, _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            block[:, rows] = X[rows, start : start + step].T
        slices = (slice(i, i + size) for i in range(0, len(numbers), size))
        found = (
            rank_block(block[s], numbers[s], n_levels[numbers[s]], with_values) for s in slices
        )
        return [part for parts in found for part in parts]

    found = in_threads(n_threads, rank_some, range(0, n_features, step))
    return [part for parts in found for part in parts]


def rank_on_host(
    X: NDArray, categories: Categories, n_threads: int, with_values: bool = True, lean: bool = False
) -> Ranks:
    """`rank`, in arrays of a few fixed sizes. Their unwritten pages cost no memory.

    If `lean`, a large table's ranks are held by row alone.
    """
    n_levels = level_counts(categories, capacity(X.shape[1], LEAST_FEATURES))
    n_threads = min(n_threads, 1 + X.size // 2**16)
    parts = _rank_columns(X, n_levels, n_threads, with_values)
    rank_type = np.result_type(*{part.ranks.dtype for part in parts})
    has_columns = not lean or X.size * rank_type.itemsize <= _MOST_BYTES_TWICE
    value_type = np.dtype(np.float32 if X.dtype == np.float32 else np.float64)
    n_values, first_value = (aligned_zeros(len(n_levels), kind) for kind in ("int32", "int64"))
    n_held = sum(len(part.values) for part in parts)
    n_bytes = max((1 + has_columns) * X.size * rank_type.itemsize, n_held * value_type.itemsize)
    words, values = (with_room(-(-n_bytes // 4), LEAST_WORDS, "uint32") for _ in range(2))
    by_row, rest = np.split(words.view(rank_type), [X.size])
    by_column = rest[: X.size] if has_columns else aligned_zeros(X.size, rank_type)
    by_row, by_column, end = by_row.reshape(X.shape), by_column.reshape(X.shape[::-1]), 0
    while parts:
        columns, by_column[columns], n_values[columns], own = parts.pop()
        first_value[columns] = end + n_values[columns].cumsum() - n_values[columns]
        values.view(value_type)[end : end + len(own)] = own
        end += len(own)

    def transpose(top: int) -> None:
        # Without the copy, a stride of a power of two would put every column in one cache set.
        rows = slice(top, top + step)
        by_row[rows] = by_column[:, rows].copy().T

    step = max(8 * _CELLS_AT_ONCE // X.shape[1] // 64, 1) * 64 | 16
    list(in_threads(n_threads, transpose, range(0, len(X), step)))
    n_values += n_levels
    return described_ranks(
        *(words, values, first_value, n_values, n_levels),
        n_rows=len(X),
        n_features=X.shape[1],
        bits=8 * rank_type.itemsize,
        is_float64=value_type == np.float64,
        may_miss=True,
        has_columns=has_columns,
        has_values=with_values,
    )
