"""Ranking a table with NumPy, whose sort is faster than XLA:CPU's."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt
from numpy.typing import NDArray

from jaxml._grower.ranks import Ranks, described_ranks
from jaxml._nodes import Categories, level_counts
from jaxml._runtime import (
    aligned_zeros,
    capacity,
    in_threads,
    release_freed_memory,
    returnable,
    with_room,
)

_CELLS_AT_ONCE = 2**16
_COLUMNS_AT_ONCE = 16
"""A cache line of float32, which is the least that is worth reading from each row."""
_ROWS_AT_ONCE = 9 * 64
_LEAST_FOR_RADIX = 1024
_MOST_BYTES_TWICE = 2**26
LEAST_WORDS = 2**25
LEAST_FEATURES = 2**15


class _Ranked(NamedTuple):
    """Some columns of a table."""

    columns: Int[NDArray, " columns"]
    ranks: UInt[NDArray, "columns rows"]
    n_values: Int[NDArray, " columns"]
    values: Float[NDArray, " values"]
    """The value of each rank, column after column. Levels have none."""


def _by_level(block: Shaped[NDArray, "columns rows"], n_levels: NDArray) -> tuple[NDArray, ...]:
    known = (block >= 0) & (block < n_levels[:, None]) & (np.floor(block) == block)
    return np.where(known, block, n_levels[:, None]), 0 * n_levels, np.zeros(0)


@np.errstate(all="ignore")
def _whole_ranges(block: Shaped[NDArray, "columns rows"]) -> Float[NDArray, " columns"]:
    """The range of each column of whole numbers that are few enough to count, or else infinity."""
    low = block.min(1)
    width = block.max(1) - low.astype(np.float64)
    small = (width < max(block.shape[1], 256)) & (np.abs(low * 1.0) + width < 2**23)
    whole = small & (np.floor(block[:, :64]) == block[:, :64]).all(1)
    return np.where(
        whole & (np.floor(block) == block).all(1) if whole.any() else whole, width, np.inf
    )


def _by_offset(block: Shaped[NDArray, "columns rows"]) -> tuple[NDArray, ...]:
    """Whole numbers of a small range are their own ranks, some of which may go unused."""
    low = block.min(1, keepdims=True)
    ranks = (block - low).astype(np.uint8)
    n_values, offsets = ranks.max(1).astype(np.int32) + 1, np.arange(256.0)
    return ranks, n_values, (low + offsets)[offsets < n_values[:, None]]


def _by_counting(block: Shaped[NDArray, "columns rows"]) -> tuple[NDArray, ...]:
    """Whole numbers of a range no longer than their column."""
    low, starts = block.min(1, keepdims=True), np.arange(0, block.size, block.shape[1])[:, None]
    places, seen = (block - low).astype(np.intp) + starts, np.zeros(block.shape, bool)
    seen.ravel()[places] = True
    ranks, (column, offset) = (seen.cumsum(1, np.uint32) - 1).take(places), seen.nonzero()
    return ranks, np.count_nonzero(seen, 1), low[column, 0] + offset


def ascending(block: Float[NDArray, "columns rows"]) -> Int[NDArray, "columns rows"]:
    """`argsort`, as places in the flattened block, with NaN last."""
    starts = np.arange(0, block.size, block.shape[1])[:, None]
    if block.shape[1] < _LEAST_FOR_RADIX:
        return block.argsort() + starts
    # NumPy sorts 16 bits by counting. Its sort of floats is slow on ties, and on some processors.
    whole = np.iinfo(f"i{block.itemsize}")
    bits = np.where(block == block, block.view(whole.dtype), whole.max)
    keys, order = bits ^ (bits >> whole.bits - 1 | whole.min), None
    for shift in range(0, whole.bits, 16):
        digits = (keys >> shift).astype(np.uint16)
        moves = (digits if order is None else digits.take(order)).argsort(kind="stable")
        moves += starts
        order = moves if order is None else order.take(moves)
    return order  # type: ignore[return-value]


def _by_sorting(block: Shaped[NDArray, "columns rows"]) -> tuple[NDArray, ...]:
    order = ascending(block)
    ordered, new = block.take(order), np.ones(block.shape, bool)
    known = ordered == ordered
    new[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) & known[:, :-1]
    ranks = np.empty(block.size, np.uint32)
    ranks[order] = new.cumsum(1, np.uint32) - 1
    new &= known
    return ranks.reshape(block.shape), np.count_nonzero(new, 1), ordered[new]


def _rank_block(
    block: NDArray, columns: NDArray, n_levels: NDArray, with_values: bool
) -> list[_Ranked]:
    numeric, width = n_levels == 0, _whole_ranges(block)
    ways = [
        (~numeric, lambda part: _by_level(part, n_levels[~numeric])),
        (numeric & (width < 256), _by_offset),
        (numeric & (width >= 256) & (width < np.inf), _by_counting),
        (numeric & (width == np.inf), _by_sorting),
    ]
    parts = []
    for chosen, way in ways:
        if chosen.any():
            ranks, n_values, values = way(block if chosen.all() else block[chosen])
            narrow = ranks.astype(np.min_scalar_type(int(ranks.max())), copy=False)
            values = returnable(values) if with_values else np.zeros(0)
            parts.append(_Ranked(columns[chosen], returnable(narrow), n_values, values))
    return parts


def _rank_columns(
    X: NDArray, n_levels: NDArray, n_threads: int, with_values: bool
) -> list[_Ranked]:
    n_rows, n_features = X.shape
    size = max(_CELLS_AT_ONCE // n_rows, 1)
    step = max(size, min(_COLUMNS_AT_ONCE, -(-n_features // 4)))

    def rank_some(start: int) -> list[_Ranked]:
        numbers = np.arange(start, min(start + step, n_features))
        block = np.empty((len(numbers), n_rows), np.float32 if X.dtype == np.float32 else float)
        for top in range(0, n_rows, _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            block[:, rows] = X[rows, start : start + step].T
        arrays = block, numbers, n_levels[numbers]
        slices = (slice(i, i + size) for i in range(0, len(numbers), size))
        return [
            part for some in slices for part in _rank_block(*(a[some] for a in arrays), with_values)
        ]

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
    if not has_columns:
        release_freed_memory()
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
