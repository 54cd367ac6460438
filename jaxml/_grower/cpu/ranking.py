"""Ranking a table with NumPy, whose sort is faster than XLA:CPU's."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt
from numpy.typing import NDArray

from jaxml._grower.ranks import Ranks, described_ranks
from jaxml._nodes import Categories, level_counts
from jaxml._runtime import aligned_zeros, capacity, in_threads, returnable, with_room

_CELLS_AT_ONCE = 2**16
_COLUMNS_AT_ONCE = 16
"""A cache line of float32, which is the least that is worth reading from each row."""
_ROWS_AT_ONCE = 9 * 64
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
def _are_bytes(block: Shaped[NDArray, "columns rows"]) -> Bool[NDArray, " columns"]:
    low = block.min(1)
    small = (block.max(1) - low.astype(np.float64) < 256) & (np.abs(low * 1.0) < 2**23)
    return small & (np.floor(block) == block).all(1) if small.any() else small


def _by_offset(block: Shaped[NDArray, "columns rows"]) -> tuple[NDArray, ...]:
    """Whole numbers of a small range need no sort. Some of their ranks may go unused."""
    low = block.min(1, keepdims=True)
    ranks = (block - low).astype(np.uint8)
    n_values, offsets = ranks.max(1).astype(np.int32) + 1, np.arange(256.0)
    return ranks, n_values, (low + offsets)[offsets < n_values[:, None]]


def _ascending(block: Shaped[NDArray, "columns rows"]) -> Int[NDArray, "columns rows"]:
    """`argsort`, as places in the flattened block, with NaN last."""
    places = np.arange(block.size).reshape(block.shape)
    if block.dtype != np.float32:
        return block.argsort() + places[:, :1]
    # Sorting a key together with its place is twice as fast.
    bits = np.where(block == block, block.view(np.int32), 2**31 - 1)
    places |= (bits ^ (bits >> 31 & 2**31 - 1)).astype(np.int64) << 32
    places.sort()
    return np.bitwise_and(places, 2**32 - 1, out=places)


def _by_sorting(block: Shaped[NDArray, "columns rows"]) -> tuple[NDArray, ...]:
    order = _ascending(block)
    ordered, new = block.take(order), np.ones(block.shape, bool)
    known = ordered == ordered
    new[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) & known[:, :-1]
    ranks = np.empty(block.size, np.uint32)
    ranks[order] = new.cumsum(1, np.uint32) - 1
    new &= known
    return ranks.reshape(block.shape), np.count_nonzero(new, 1), ordered[new]


def _rank_block(block: NDArray, columns: NDArray, n_levels: NDArray) -> list[_Ranked]:
    categorical = n_levels > 0
    small = _are_bytes(block) & ~categorical
    ways = [
        (categorical, lambda part: _by_level(part, n_levels[categorical])),
        (small, _by_offset),
        (~small & ~categorical, _by_sorting),
    ]
    parts = []
    for chosen, way in ways:
        if chosen.any():
            ranks, n_values, values = way(block if chosen.all() else block[chosen])
            narrow = ranks.astype(np.min_scalar_type(int(ranks.max())), copy=False)
            parts.append(_Ranked(columns[chosen], returnable(narrow), n_values, returnable(values)))
    return parts


def _rank_columns(X: NDArray, n_levels: NDArray, n_threads: int) -> list[_Ranked]:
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
        return [part for some in slices for part in _rank_block(*(a[some] for a in arrays))]

    found = in_threads(n_threads, rank_some, range(0, n_features, step))
    return [part for parts in found for part in parts]


def rank_on_host(X: NDArray, categories: Categories, n_threads: int) -> Ranks:
    """`rank`, in arrays of a few fixed sizes. Their unwritten pages cost no memory."""
    n_levels = level_counts(categories, capacity(X.shape[1], LEAST_FEATURES))
    n_threads = min(n_threads, 1 + X.size // 2**16)
    parts = _rank_columns(X, n_levels, n_threads)

    rank_type = np.result_type(*{part.ranks.dtype for part in parts})
    value_type = np.dtype(np.float32 if X.dtype == np.float32 else np.float64)
    n_values, first_value = (aligned_zeros(len(n_levels), kind) for kind in ("int32", "int64"))
    n_held = sum(len(part.values) for part in parts)
    n_bytes = max(2 * X.size * rank_type.itemsize, n_held * value_type.itemsize)
    words, values = (with_room(-(-n_bytes // 4), LEAST_WORDS, "uint32") for _ in range(2))
    flat = words.view(rank_type)[: 2 * X.size].reshape(2, -1)
    by_row, by_column = flat[0].reshape(X.shape), flat[1].reshape(X.shape[::-1])

    end = 0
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
    )
