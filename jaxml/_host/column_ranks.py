"""Ranking a block of columns with NumPy, each in the cheapest way that suits its values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt
from numpy.typing import NDArray

from jaxml._grower import LITERAL_MISSING, literal_rank
from jaxml._host.packing import log_bits_for
from jaxml._runtime import returnable

Ways = list[tuple[Bool[NDArray, " columns"], Callable[..., tuple[NDArray, ...]]]]
"""Some columns, and a function that gives their `ranks`, `n_values` and `values`."""


class RankedColumns(NamedTuple):
    """Some columns of a table."""

    columns: Int[NDArray, " columns"]
    ranks: UInt[NDArray, "columns rows"]
    log_bits: Int[NDArray, " columns"]
    n_values: Int[NDArray, " columns"]
    values: Float[NDArray, " values"]
    """The value of each rank, column after column. Levels and literal ranks have none."""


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


def ordered_bits(values: Float[NDArray, "*shape"]) -> UInt[NDArray, "*shape"]:
    """Integers of the same width that order as the values do, with NaN last."""
    whole = np.iinfo(f"i{values.itemsize}")
    bits = np.where(values == values, values.view(whole.dtype), whole.max)
    return (bits ^ (bits >> whole.bits - 1 | whole.min)).view(f"u{values.itemsize}")


def ascending(keys: UInt[NDArray, "columns rows"]) -> Int[NDArray, "columns rows"]:
    """A stable `argsort`, as places in the flattened block.

    NumPy sorts plain integers several times faster, so each key carries its place in its low bits.
    """
    n_rows, starts = keys.shape[1], np.arange(0, keys.size, keys.shape[1])[:, None]
    place_bits = (n_rows - 1).bit_length()
    n_lost = max(int(keys.max()).bit_length() + place_bits - 64, 0)
    packed = (keys >> n_lost if n_lost else keys).astype(np.uint64, copy=not n_lost)
    packed <<= place_bits
    packed |= np.arange(n_rows, dtype=np.uint64)
    packed.sort()
    packed &= 2**place_bits - 1
    order = packed.view(np.int64)
    order += starts
    if n_lost and ((nearly := keys.take(order))[:, 1:] < nearly[:, :-1]).any():
        return order.take(nearly.argsort(kind="stable") + starts)
    return order


def _by_sorting(block: Shaped[NDArray, "columns rows"]) -> tuple[NDArray, ...]:
    order = ascending(ordered_bits(block))
    ordered, new = block.take(order), np.ones(block.shape, bool)
    known = ordered == ordered
    new[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) & known[:, :-1]
    ranks = np.empty(block.size, np.uint32)
    ranks[order] = new.cumsum(1, np.uint32) - 1
    new &= known
    return ranks.reshape(block.shape), np.count_nonzero(new, 1), ordered[new]


def _by_value(block: Shaped[NDArray, "columns rows"]) -> tuple[NDArray, ...]:
    ranks = literal_rank(block.astype(np.float32, copy=False))
    ranks[block != block] = LITERAL_MISSING
    return ranks.view(np.uint32), np.zeros(len(block), int), np.zeros(0)


def _counting_ways(block: NDArray, numeric: NDArray) -> Ways:
    width = _whole_ranges(block)
    return [
        (numeric & (width < 256), _by_offset),
        (numeric & (width >= 256) & (width < np.inf), _by_counting),
        (numeric & (width == np.inf), _by_sorting),
    ]


def rank_block(
    block: NDArray, columns: NDArray, n_levels: NDArray, with_values: bool, literal: bool
) -> list[RankedColumns]:
    numeric = n_levels == 0
    ways: Ways = [(numeric, _by_value)] if literal else _counting_ways(block, numeric)
    ways.append((~numeric, lambda part: _by_level(part, n_levels[~numeric])))
    parts = []
    for chosen, way in ways:
        if chosen.any():
            ranks, n_values, values = way(block if chosen.all() else block[chosen])
            highest = ranks.max(1).astype(np.int64)
            narrow = returnable(ranks.astype(np.min_scalar_type(highest.max()), copy=False))
            values = returnable(values) if with_values else np.zeros(0)
            parts.append(
                RankedColumns(columns[chosen], narrow, log_bits_for(highest), n_values, values)
            )
    return parts
