"""A record of how a run of trees drew its rows, from which the draws can be made again."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxml._numerics import x64
from jaxml._runtime import pad_rows, round_up
from jaxml.forest import Bagging, Urn, draw, tree_seed


@dataclass(frozen=True)
class Bags:
    """The samples of the trees numbered from `first`, of which there are `n_trees`."""

    seed: int
    first: int
    n_trees: int
    n_rows: int
    n_draws: int = 0
    """Zero if the rows were not drawn."""
    weight: NDArray | None = None
    """None if all are 1."""
    indices: NDArray | None = None
    """The user's own samples, padded with -1."""

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.n_trees)

    @property
    def key(self) -> NDArray:
        """`jax.random.PRNGKey(seed)`."""
        return np.array([0, self.seed], np.uint32)

    def bagging(self, padded_rows: int, balance: int = 0) -> Bagging:
        """For a table padded with absent rows."""
        key: Any = self.key
        weight: Any = pad_rows(
            np.ones(self.n_rows) if self.weight is None else self.weight, padded_rows
        )
        if not self.n_draws:
            return Bagging(key, weight, balance=balance)
        present = np.flatnonzero(weight).astype(np.int32)
        sizes: Any = np.int32(len(present)), np.int32(self.n_draws)
        urn: Any = Urn(*sizes)
        if np.ptp(weight[present]) > 0:
            urn = urn._replace(weight=weight)
        elif len(present) < self.n_rows:
            urn = urn._replace(rows=pad_rows(present, padded_rows))
        max_draws = max(padded_rows, round_up(self.n_draws, 1))
        return Bagging(key, (weight > 0).astype(np.float64), urn, max_draws, balance)

    def samples(self) -> Iterator[NDArray]:
        """Each tree's row numbers, as drawn."""
        bagging = self.bagging(round_up(self.n_rows, 512))
        for number in self.numbers:
            if self.indices is not None:
                sample = self.indices[number - self.first]
                yield sample[sample >= 0]
            elif self.n_draws:
                yield np.array(_draws(bagging, np.int32(number)))[: self.n_draws]
            else:
                yield np.flatnonzero(bagging.weight)


@x64
@jax.jit
def _draws(bagging: Bagging, number: Array) -> Array:
    assert bagging.urn is not None
    return draw(tree_seed(bagging.key, number), bagging.urn, bagging.max_draws)
