"""Finding the columns that give a target away."""

import warnings

import numpy as np
from numpy.typing import NDArray

from jaxml._data import learn_columns
from jaxml.cli._console import note
from jaxml.cli._dataset import Dataset

_FEWEST_ROWS = 10
_ROWS_FOR_LEAKS = 3_000
_LEAK, _LEAK_BY_GAPS = 0.06, 0.15
"""A column is suspect if it, or the mere place of its gaps, leaves this share of the error."""


def _error(y: NDArray, classes: bool) -> float:
    """Of the best constant guess."""
    if not len(y):
        return 0.0
    return float(len(y) - np.bincount(y).max() if classes else len(y) * y.var())


def warn_of_leaks(data: Dataset) -> None:
    """Name each column in whose order neighbouring rows have nearly the same target, and each
    whose gaps lie where the target has one value."""
    rows = np.random.default_rng(0).permutation(len(data.y))[:_ROWS_FOR_LEAKS]
    y = np.unique(data.y[rows], return_inverse=True)[1] if data.classification else data.y[rows]

    def roughness(targets: NDArray) -> NDArray:
        steps = np.diff(targets, axis=0)
        return (steps != 0 if data.classification else steps**2).sum(0)

    if len(rows) < 3 * _FEWEST_ROWS or roughness(y) < (
        _FEWEST_ROWS if data.classification else 1e-300
    ):
        return
    with warnings.catch_warnings(action="ignore"):
        columns, X = learn_columns(data.X.take(rows), "from_dtype")
    unavoidable = y.max() if data.classification else 0
    left = (roughness(y[X.argsort(0, kind="stable")]) - unavoidable) / roughness(y)
    found = {
        j: f"{columns.label(j)} alone predicts"
        for j in np.argsort(left).tolist()
        if left[j] <= _LEAK
    }
    for j in np.flatnonzero(np.isnan(X).any(0)).tolist():
        is_gap = np.isnan(X[:, j])
        error = sum(_error(y[part], data.classification) for part in (is_gap, ~is_gap))
        if error <= _LEAK_BY_GAPS * _error(y, data.classification):
            found.setdefault(j, f"The gaps in {columns.label(j)} alone predict")
    for j, subject in list(found.items())[:3]:
        note(
            f"warning: {subject} {data.target!r} almost perfectly. If that is not known in "
            f"advance, it is a leak: pass --drop {columns.label(j)}."
        )
