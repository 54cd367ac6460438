"""Scoring compact trees on the rows that they did not draw."""

from collections.abc import Callable, Iterable

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._nodes import Tree


class OutOfBag:
    """Every row's mean prediction by the trees so far that did not draw it, or NaN."""

    def __init__(self, n_rows: int, n_values: int) -> None:
        self._total, self.n_trees = np.zeros((n_rows, n_values)), np.zeros(n_rows, np.int64)
        self.best = np.zeros(n_rows, np.intp)
        """The output of the highest mean."""

    def add(self, rows: Int[NDArray, " rows"], values: Float[NDArray, "rows outputs"]) -> None:
        total = self._total[rows] = self._total.take(rows, axis=0) + values
        self.n_trees[rows] += 1
        self.best[rows] = (total / self.n_trees[rows, None]).argmax(1)

    @property
    def mean(self) -> Float[NDArray, "rows outputs"]:
        return self._total / np.where(self.n_trees > 0, self.n_trees, np.nan)[:, None]


def permutation_importance(
    trees: Iterable[Tree],
    left_out: Iterable[Int[NDArray, " rows"]],
    X: NDArray,
    error: Callable[[Tree, NDArray, NDArray], float],
    walk: Callable[[Tree], Callable[[NDArray], NDArray]],
    random: np.random.RandomState,
) -> Float[NDArray, " features"]:
    """The mean rise of `error(tree, rows, leaves)` on a tree's rows when a column is shuffled.

    `walk(tree)` is a function from a table to its rows' leaves.
    """
    rises = []
    for tree, rows in zip(trees, left_out, strict=True):
        if not len(rows):
            continue
        table, rise, leaves_of = X[rows], np.zeros(X.shape[1]), walk(tree)
        base = error(tree, rows, leaves_of(table))
        for column in np.unique(tree.feature[tree.left > 0]):
            kept = table[:, column].copy()
            table[:, column] = random.permutation(kept)
            rise[column] = error(tree, rows, leaves_of(table)) - base
            table[:, column] = kept
        rises.append(rise)
    if not rises:
        raise ValueError("No row is out of bag. Fit with bootstrap=True.")
    return np.mean(rises, axis=0)
