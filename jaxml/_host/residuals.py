"""Prediction intervals from out-of-bag errors.

A row's *spread* is the deviation of the training targets in its leaves. Each training row's error
is divided by its spread, both out of bag. An interval is the prediction, plus the new row's spread
times two quantiles of those ratios. This is normalised conformal prediction.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from jaxml._compact import CompactTree
from jaxml._nodes import dense
from jaxml._numerics import SMALLEST_NORMAL

_LEAST_SPREAD = 0.2
"""This share of the median spread is added to each, since a few leaves may agree by chance."""


class Residuals(NamedTuple):
    ratios: Float[NDArray, "rows outputs"]
    """Ascending in each output."""
    least: Float[NDArray, " outputs"]
    """What is added to every spread."""
    n_trees: int
    """The spread is that of the first so many."""

    @classmethod
    def of(cls, errors: NDArray, spread: NDArray, n_trees: int) -> "Residuals":
        typical = np.median(spread, 0)
        least = _LEAST_SPREAD * np.where(typical > 0, typical, np.abs(errors).mean(0))
        least = np.maximum(least, np.maximum(np.abs(errors).max(0) * 1e-100, SMALLEST_NORMAL))
        return cls(np.sort(errors / (spread + least), 0), least, n_trees)

    def bounds(
        self, mean: NDArray, spread: NDArray, coverage: float
    ) -> Float[NDArray, "rows 2 outputs"]:
        """Each side leaves out as many, and the prediction itself always lies between them."""
        n_outside = math.floor((len(self.ratios) + 1) * (1 - coverage) / 2 + 1e-9)
        if not n_outside:
            needed = math.ceil(2 / (1 - coverage) - 1 - 1e-9)
            raise ValueError(
                f"An interval of coverage {coverage:g} needs {needed:,} rows out of bag, but the "
                f"forest had {len(self.ratios):,}. Lower the coverage, or fit on more rows."
            )
        ends = np.minimum(self.ratios[n_outside - 1], 0), np.maximum(self.ratios[-n_outside], 0)
        return mean[:, None] + (spread + self.least)[:, None] * np.stack(ends)


class Spread:
    """Of each row's leaves so far. Sums are taken about a centre and in a unit, to stay precise."""

    def __init__(self, centre: Float[NDArray, "rows outputs"], power: int) -> None:
        """`power` of a leaf's own deviation is its impurity. With zero, that is not known."""
        self.centre, self.power, self.n_trees = centre, power, np.zeros((len(centre), 1))
        self.first, self.second, self.within = np.zeros((3, *centre.shape))
        self.unit: Any = None

    def add(self, tree: CompactTree, leaves: NDArray, rows: Any = slice(None)) -> None:
        value = dense(tree.value)
        if self.unit is None:
            self.unit = np.where(np.ptp(value, axis=0) > 0, np.ptp(value, axis=0), 1.0)
        offset = (value.take(leaves, axis=0) - self.centre[rows]) / self.unit
        self.n_trees[rows] += 1
        self.first[rows] += offset
        self.second[rows] += offset * offset
        if self.power and value.shape[1] == 1:  # An impurity is a mean over the outputs.
            deviation = tree.impurity.take(leaves)[:, None] ** (1 / self.power) / self.unit
            self.within[rows] += deviation * deviation

    def result(self) -> Float[NDArray, "rows outputs"]:
        n = np.maximum(self.n_trees, 1)
        between = np.maximum(self.second - self.first**2 / n, 0) / np.maximum(n - 1, 1)
        return np.sqrt(between + np.nan_to_num(self.within, posinf=0) / n) * self.unit
