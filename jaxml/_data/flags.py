"""Levels as flags and gaps as medians, for a model that takes only numbers."""

from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._data.columns import Columns, Table

_ROWS_FOR_MEDIAN = 2**14
_MOST_DENSE_FLAGS = 2**24


def medians_of(X: NDArray, rows: NDArray) -> Float[NDArray, " features"]:
    """Of the known values in these rows, or in evenly spaced ones if they are many."""
    ordered = np.sort(X[rows[:: 1 + len(rows) // _ROWS_FOR_MEDIAN]].T.astype(np.float64))
    n, columns = np.count_nonzero(ordered == ordered, axis=1), np.arange(X.shape[1])
    return np.nan_to_num(ordered[columns, (n - 1) // 2] / 2 + ordered[columns, n // 2] / 2)


def flag_owners(columns: Columns) -> Int[NDArray, " flags"]:
    """For each column of `with_flags`, the table's column that it comes from."""
    widths = np.ones(columns.n_features, np.intp)
    widths[list(columns.levels)] = [len(levels) for levels in columns.levels.values()]
    return np.arange(columns.n_features).repeat(widths)


def flag_names(columns: Columns) -> list[str]:
    names = columns.names or [f"x{j}" for j in range(columns.n_features)]
    return [
        f"{name}{ending}"
        for j, name in enumerate(names)
        for ending in (
            [f"={level}" for level in columns.levels[j]] if j in columns.levels else [""]
        )
    ]


def with_flags(X: Table, columns: Columns, medians: NDArray | None) -> Table:
    """A column for each level, with none set for a missing or unseen one. Many make it sparse."""
    if medians is None or scipy.sparse.issparse(X):
        return X
    X, categorical = np.asarray(X), np.isin(np.arange(X.shape[1]), list(columns.levels))
    gaps = np.isnan(X)
    cells: Any = (
        np.where(gaps, np.where(categorical, 0, medians).astype(X.dtype), X) if gaps.any() else X
    )
    if not columns.levels:
        return cells
    owners = flag_owners(columns)
    places = owners.searchsorted(np.arange(X.shape[1])) + np.where(categorical, cells, 0).astype(
        int
    )
    kept = ~(categorical & gaps)
    entries = np.where(categorical, 1, cells)[kept], (kept.nonzero()[0], places[kept])
    flags = scipy.sparse.csr_array(entries, (len(X), len(owners)))
    few = len(owners) <= 8 * X.shape[1] or len(X) * len(owners) <= _MOST_DENSE_FLAGS
    return flags.toarray() if few else flags


def redundant_sums(
    flags: Table, columns: Columns, fit_intercept: bool
) -> Float[NDArray, "sums flags"]:
    """Sums of coefficients that no row of `flags` decides, and that are therefore held at zero.

    If every row has a level in some column, adding one number to all those levels' coefficients
    does just what adding it to the intercept does, or to the levels of another such column.
    """
    owners, is_used = flag_owners(columns), np.asarray(abs(flags).sum(0)).ravel() > 0
    members = [1.0 * ((owners == j) & is_used) for j in columns.levels]
    full = np.reshape([own for own in members if (flags @ own).all()], (-1, len(owners)))
    return full if fit_intercept else np.diff(full, axis=0)
