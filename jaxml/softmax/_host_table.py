"""Padding and scaling a NumPy table, with one copy and no program."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import DTypeLike, NDArray

from jaxml._runtime import aligned_zeros, count_cores, in_threads
from jaxml.softmax._design import if_huge
from jaxml.softmax._scaling import Scaling, find_scaling

_CELLS_IN_CACHE = 2**16
_CELLS_PER_TASK = 2**21
_LONG_RUN = 2**10
_NEAR_CENTRE, _MODERATE = 1 / 4, 2**10


class HostTable:
    """A padded copy of a NumPy table, which is worked on in blocks that stay in the cache."""

    @np.errstate(all="ignore")
    def __init__(self, X: NDArray, shape: tuple[int, int], dtype: DTypeLike) -> None:
        self.values = aligned_zeros(shape, dtype)
        # NumPy is slow along a short row, so several rows are taken as one.
        self.fold = math.gcd(shape[0], max(_LONG_RUN >> shape[1].bit_length(), 1))
        self.n_rows = len(X) + -len(X) % self.fold
        self.values[len(X) : self.n_rows, : X.shape[1]] = X[-1].astype(dtype)

        def fill(rows: slice) -> tuple[NDArray, NDArray]:
            self.values[rows][: len(X[rows]), : X.shape[1]] = X[rows]
            return self._folded(rows).min(0), self._folded(rows).max(0)

        lows, highs = (
            np.reshape(ends, (-1, shape[1])) for ends in zip(*self._map(fill), strict=True)
        )
        self.ends = lows.min(0), highs.max(0)

    def _folded(self, rows: slice) -> NDArray:
        return self.values[rows].reshape(-1, self.fold * self.values.shape[1])

    def _map(self, function: Callable[[slice], Any]) -> list[Any]:
        width = self.values.shape[1]
        step = max(_CELLS_IN_CACHE // (width * self.fold), 32) * self.fold
        blocks = [slice(top, min(top + step, self.n_rows)) for top in range(0, self.n_rows, step)]
        size = -(-len(blocks) // (1 + self.n_rows * width // _CELLS_PER_TASK))

        @np.errstate(all="ignore")
        def task(first: int) -> list[Any]:
            return [function(rows) for rows in blocks[first : first + size]]

        done = in_threads(count_cores(), task, range(0, len(blocks), size))
        return [result for results in done for result in results]

    def extent(self) -> tuple[Float[NDArray, " features"], Float[NDArray, " features"]]:
        return self.ends

    def excess(self, middle: NDArray, unit: NDArray, suspect: NDArray) -> Float[NDArray, " rows"]:
        """As `Dense.excess`."""
        excess, at = np.zeros(len(self.values)), np.flatnonzero(suspect)

        def note(rows: slice) -> None:
            excess[rows] = if_huge((np.abs(self.values[rows, at] - middle[at]) * unit[at]).max(1))

        if len(at):
            self._map(note)
        return excess

    def standardise(self, weight: NDArray, fit_intercept: bool) -> tuple[Scaling, NDArray]:
        """Find the scaling and apply it, unless the columns are as good without."""
        scaling, tameness = find_scaling(self, weight, fit_intercept)
        is_zero = ~np.any(self.ends, axis=0)
        is_centred = np.abs(scaling.centre * scaling.scale) <= _NEAR_CENTRE
        is_moderate = (scaling.scale > 1 / _MODERATE) & (scaling.scale < _MODERATE)
        # A huge cell says nothing about its column's spread.
        if tameness.min() == 1 and (is_zero | (is_centred & is_moderate)).all():
            return Scaling(0 * scaling.centre, 1.0 * ~is_zero), tameness
        centre, scale = (np.tile(a.astype(self.values.dtype), self.fold) for a in scaling)

        def scale_rows(rows: slice) -> None:
            block = self._folded(rows)
            block -= centre
            block *= scale

        self._map(scale_rows)
        return scaling, tameness
