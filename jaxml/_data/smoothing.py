"""Choosing `level_smoothing` for each categorical column, by a one-way analysis of variance.

The variance within a column's levels over the variance between their true means is small where
the levels differ much, and large where they are noise. That ratio would be the best smoothing for
estimating those means once. A tree estimates them again in every node, from ever fewer rows, and
gives no order to a level that is lighter than the smoothing. So it needs less. The constants here
were chosen on generated and real tables; `python -m benchmarks.levels` shows their effect.

Every sum is a `bincount`, which adds in the order of the rows, so all machines choose alike.
"""

import functools
import math

import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import NDArray

from jaxml._data.columns import Columns, Table
from jaxml._numerics import derive

Targets = Float[NDArray, "outputs rows"]
Weights = Float[NDArray, " rows"]
Groups = Int[NDArray, " rows"]
"""Numbers from zero, each of which has a row."""

_FEW_LEVELS, _WELL_FILLED = 10, 15
"""So few levels, of so many rows on average, cannot fit much noise, and are lined up exactly."""
_LEAST = 0.75
"""In a bootstrap sample, a level of one row that was drawn once is lighter than this."""
_LEAST_IF_REPLACEABLE = 1.6
"""Where other columns say much the same, they serve rare and unseen levels better."""
_REPLACEABLE = 0.4
"""The share of the variance of the levels' means that they must explain for that."""
_ENOUGH_FOR_NOISE = 5.0
"""More gains nothing on noise, and hides a column that acts only together with others."""
_RATIO_PER_ROW = 15

_MOST_FLAGS = 16
_ROWS_PER_OUTLIER = 100
_N_BINS, _MOST_STEPS, _SAMPLE = 8, 6, 2048


def _total(values: NDArray) -> float:
    return float(np.bincount(np.zeros(values.size, np.intp), values.ravel())[0])


def _groups(codes: Int[NDArray, " rows"]) -> Groups:
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


def _about_means(y: Targets, weight: Weights, group: Groups | None = None) -> Targets:
    """Each row's distance from the mean of its group, or of all the rows."""
    group = np.zeros(len(weight), np.intp) if group is None else group
    sizes = np.bincount(group, weight)
    return np.stack([own - (np.bincount(group, weight * own) / sizes)[group] for own in y])


def _as_flags(labels: Int[NDArray, " rows"]) -> Targets:
    """Many classes share flags, in a scrambled order that hides no pattern in their numbers."""
    labels = _groups(labels)
    scrambled = np.argsort(derive(np.uint64(0), np.arange(labels.max() + 1)))
    return 1.0 * (
        scrambled[labels] % _MOST_FLAGS == np.arange(min(len(scrambled), _MOST_FLAGS))[:, None]
    )


def _without_outliers(y: Targets) -> Targets:
    """A few wild targets would make every column look like noise."""
    ends = [y.shape[1] // _ROWS_PER_OUTLIER, -1 - y.shape[1] // _ROWS_PER_OUTLIER]
    low, high = np.sort(y)[:, ends].T[:, :, None]
    return np.where(low < high, y.clip(low, high), y)


def _as_targets(y: Shaped[NDArray, "rows ..."], weight: Weights) -> Targets:
    """Centred, and of moderate size."""
    targets = _as_flags(y) if y.ndim == 1 else _without_outliers(y.T)
    centred = _about_means(targets - targets[:, weight.argmax(), None], weight)
    return centred / (np.abs(centred).max() or 1.0)


def _variance_ratio(y: Targets, weight: Weights, level: Groups) -> float:
    """Within the levels over between them, less what chance puts between them."""
    within = _total(weight * np.square(_about_means(y, weight, level)))
    between = _total(weight * np.square(y)) - within
    sizes, whole = np.bincount(level, weight), _total(weight)
    # With equal weights these are the number of levels, and one.
    by_chance = _total(np.bincount(level, weight * weight) / sizes)
    overall = _total(weight * weight) / whole
    if len(sizes) == len(weight) or whole <= by_chance:
        return math.inf
    noise = within / (whole - by_chance)
    signal, spread = between - noise * (by_chance - overall), whole - _total(sizes * sizes) / whole
    return noise * spread / signal if signal > 0 else math.inf


def _kurtosis(y: Targets, weight: Weights) -> float:
    """For a rare class or a long tail, about the number of rows that hold one telling row."""
    squares, whole = functools.reduce(np.add, np.square(y)), _total(weight)
    variance = _total(weight * squares) / whole
    return _total(weight * squares * squares) / whole / variance / variance if variance else 0.0


def _share_explained(y: Targets, weight: Weights, X: Float[NDArray, "rows columns"]) -> float:
    """Roughly, by a sum of step functions of the few columns that explain most alone."""
    edges = np.sort(X, axis=0)[len(X) * np.arange(1, _N_BINS) // _N_BINS]
    bins = [_groups(own) for own in (edges[:, None] < X).sum(0).T]

    def squares(y: Targets) -> float:
        return _total(weight * np.square(y))

    rest = y = _about_means(y, weight)
    best = sorted(bins, key=lambda own: squares(_about_means(y, weight, own)))[:_MOST_STEPS]
    for own in best:
        rest = _about_means(rest, weight, own)
    n_free = len(X) - sum(int(own.max()) for own in best)
    return 1 - squares(rest) / squares(y) * len(X) / n_free if n_free > 0 and squares(y) else 0.0


def choose_smoothing(
    X: Table, columns: Columns, y: Shaped[NDArray, "rows ..."], weight: Weights
) -> Float[NDArray, " features"]:
    """`y` holds labels, or targets of shape (rows, outputs). A numeric column gets zero."""
    smoothing = np.zeros(columns.n_features)
    if not columns.levels:
        return smoothing
    rows = np.flatnonzero(weight / weight.max() > 2.0**-500)
    # Missing values are a level too.
    codes = {
        j: np.nan_to_num(np.asarray(X[:, j])[rows] + 1).astype(np.intp) for j in columns.levels
    }
    few = min(_FEW_LEVELS, len(rows) // _WELL_FILLED)
    levels = {j: level for j in codes if (level := _groups(codes[j])).max() >= few}
    if not levels:
        return smoothing

    weight = weight[rows] / weight.max()
    targets = _as_targets(y[rows], weight)
    most = min(max(_ENOUGH_FOR_NOISE, _kurtosis(targets, weight)), len(rows))
    # Each further class adds noise to the flags, but a cut goes by one class.
    n_rivals = max(len(targets) - 1, 1) if y.ndim == 1 else 1

    some, others = (
        slice(None, None, 1 + len(rows) // _SAMPLE),
        np.setdiff1d(columns.usable, [*levels]),
    )

    def is_replaceable(level: Groups) -> bool:
        means, table = targets - _about_means(targets, weight, level), np.asarray(X[rows[some]])
        return _share_explained(means[:, some], weight[some], table[:, others]) > _REPLACEABLE

    for j, level in levels.items():
        ratio = _variance_ratio(targets, weight, level) / n_rivals
        wanted = max(_LEAST, math.sqrt(math.sqrt(ratio)), ratio / _RATIO_PER_ROW)
        if wanted < _LEAST_IF_REPLACEABLE and is_replaceable(level):
            wanted = _LEAST_IF_REPLACEABLE
        smoothing[j] = min(wanted, most)
    return smoothing
