"""Ranking the stored cells of a sparse table."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._grower.cpu.column_ranking import ascending, ordered_bits
from jaxml._grower.cpu.ranking import LEAST_FEATURES, LEAST_WORDS
from jaxml._grower.ranks import Ranks, SparseColumns, described_ranks
from jaxml._runtime import VECTOR, capacity, pad_rows, with_room


@np.errstate(over="ignore")
def _by_column_and_value(columns: NDArray, cells: NDArray) -> NDArray:
    single = cells.astype(np.float32, copy=False)
    if single is cells or (single == cells).all():  # As counts are. Then one key holds both.
        return (columns << 32 | ordered_bits(single)).argsort()
    by_value = ascending(cells[None])[0]
    return by_value[
        columns[by_value].astype(np.min_scalar_type(columns[-1])).argsort(kind="stable")
    ]


def rank_sparse(X: Any) -> Ranks:
    """Each column's ranks count a zero among its values, whether or not it has one."""
    X = scipy.sparse.csc_array(X, copy=True)
    X.sum_duplicates()
    (n_rows, n_features), n_cells = X.shape, X.nnz
    room, numbers = capacity(n_features + 1, LEAST_FEATURES), np.arange(n_features)
    cells = np.pad(X.data if X.dtype == np.float32 else X.data.astype(float), (0, n_features))
    columns = np.append(numbers.repeat(np.diff(X.indptr)), numbers)

    order = _by_column_and_value(columns, cells)
    columns = columns[order]
    ordered, new = cells[order], np.diff(columns, prepend=-1) > 0
    known = ordered == ordered
    new[1:] |= (ordered[1:] != ordered[:-1]) & known[:-1]
    dense, ranks = new.cumsum(), np.empty(len(cells), np.int32)
    ranks[order] = dense - dense[X.indptr[:-1] + numbers][columns]
    distinct, n_values = ordered[new & known], np.bincount(columns[new & known])

    words, values = (with_room(2 * len(cells) + VECTOR, LEAST_WORDS, "uint32") for _ in range(2))
    words[:n_cells], words[n_cells : 2 * n_cells] = X.indices, ranks[:n_cells]
    values.view(cells.dtype)[: len(distinct)] = distinct
    table = described_ranks(
        *(words, values, pad_rows(n_values.cumsum() - n_values, room)),
        *(pad_rows(n_values, room, "int32"), np.zeros(room, np.int32)),
        n_rows=n_rows,
        n_features=n_features,
        bits=32,
        is_float64=cells.dtype == np.float64,
        may_miss=True,
    )
    parts: Any = (
        pad_rows(X.indptr, room, "int32"),
        np.int32(n_cells),
        pad_rows(ranks[n_cells:], room),
    )
    return replace(table, sparse=SparseColumns(*parts))
