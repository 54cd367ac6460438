"""Laying ranks out in words, with few bits for a column of few values.

A packed table is more likely to stay in the cache, and one read fetches several features.
"""

import numpy as np
from jaxtyping import Int, UInt
from numpy.typing import NDArray

from jaxml._grower import Packing
from jaxml._runtime import in_threads

_CELLS_AT_ONCE = 2**19


def log_bits_for(highest: Int[NDArray, " features"]) -> Int[NDArray, " features"]:
    """Of the least power of two that is enough bits for each column's highest rank."""
    return np.frexp(np.frexp(highest | 1)[1] - 1)[1]


def _in_bytes(ranks: UInt[NDArray, "columns rows"], first_bit: int, width: int) -> NDArray:
    """Columns of under eight bits, from `first_bit` of the first byte on."""
    each, skipped = 8 // width, first_bit // width
    padded = np.zeros((-(-(skipped + len(ranks)) // each) * each, ranks.shape[1]), np.uint8)
    padded[skipped : skipped + len(ranks)] = ranks
    factors = (1 << np.arange(0, 8, width)).astype(np.uint8)
    return (padded.reshape(-1, each, ranks.shape[1]) * factors[:, None]).sum(1, np.uint8)


def pack_rows(
    words: UInt[NDArray, " words"],
    ranks: UInt[NDArray, "features rows"],
    packing: Packing,
    n_threads: int,
) -> None:
    """Write the rows' part of `words`, which must be zero."""
    (n_features, n_rows), row_words = ranks.shape, int(packing.row_words)
    by_row = words[packing.column_words :][: n_rows * row_words].reshape(n_rows, row_words)
    fields = np.asarray(packing.fields[:n_features])
    alike = [np.flatnonzero(fields & 7 == log_bits) for log_bits in np.unique(fields & 7)]

    def pack(top: int) -> None:
        rows = slice(top, top + step)
        for columns in alike:
            first_bit, width = int(fields[columns[0]] >> 3), 1 << int(fields[columns[0]] & 7)
            # Without a copy, a stride of a power of two would put every column in one cache set.
            block, units = ranks[columns, rows], by_row[rows].view(f"u{max(width // 8, 1)}")
            if width >= 8:
                units[:, first_bit // width :][:, : len(block)] = block.T
            else:
                block = _in_bytes(block, first_bit % 8, width)
                units[:, first_bit // 8 :][:, : len(block)] |= block.T

    step = max(_CELLS_AT_ONCE // n_features // 64, 1) * 64 | 16
    list(in_threads(n_threads, pack, range(0, n_rows, step)))


def packed(ranks: UInt[NDArray, "features rows"]) -> tuple[UInt[NDArray, " words"], Packing]:
    """The words of a whole table, by column and by row."""
    n_features, n_rows = ranks.shape
    packing = Packing.of(log_bits_for(ranks.max(1).astype(np.int64)), n_rows, n_features)
    words = np.zeros(packing.size(n_rows), np.uint32)
    words.view(packing.column_type)[: ranks.size] = ranks.ravel()
    pack_rows(words, ranks, packing, n_threads=1)
    return words, packing
