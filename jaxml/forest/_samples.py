"""A record of how a run of trees drew its rows, from which the draws can be made again."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._grower import Params, column_at
from jaxml.forest._sampling import Bootstrap, Population, tree_seeds


@np.errstate(over="ignore")
def fingerprint(X: Any) -> int:
    """A checksum of some evenly spaced rows, which tells a table from another or a shuffled one."""
    rows = X[:: -(-X.shape[0] // 256)]
    if scipy.sparse.issparse(X):
        cells = scipy.sparse.csr_array(rows[:, :4096])
        cells.sum_duplicates()
        cells = cells.tocoo()
        places, values = np.ravel_multi_index(cells.coords, cells.shape), cells.data
    else:
        values = np.asarray(rows[:, :4096]).ravel()
        places = np.arange(len(values))
    values = np.where(values == values, values.astype(np.float32), np.float32(-1))
    return zlib.crc32(values[values != 0].tobytes(), zlib.crc32(places[values != 0].tobytes()))


@dataclass(frozen=True)
class Samples:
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
    fingerprint: int | None = None
    """Of the table that was drawn from."""

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.n_trees)

    @property
    def key(self) -> NDArray:
        """`jax.random.PRNGKey(seed)`."""
        return np.array([0, self.seed], np.uint32)

    def bootstrap(self, balance: int = 0) -> Bootstrap:
        weight = np.broadcast_to(1.0, self.n_rows) if self.weight is None else self.weight
        if not self.n_draws:
            return Bootstrap(self.key, weight, balance=balance)
        rows = Population(np.int64(self.n_rows))
        if self.weight is not None:
            present = np.flatnonzero(weight).astype(np.int32)
            rows = Population(
                np.int64(len(present)), present if len(present) < self.n_rows else None
            )
            rows = Population.weighted(weight) if np.ptp(weight[present]) > 0 else rows
            weight = (weight > 0).astype(np.float64)
        return Bootstrap(self.key, weight, rows, np.int32(self.n_draws), self.n_draws, balance)

    def __iter__(self) -> Iterator[NDArray]:
        """Each tree's row numbers, as drawn."""
        bootstrap = self.bootstrap()
        if self.indices is not None:
            return (sample[sample >= 0] for sample in self.indices[: self.n_trees])
        if (rows := bootstrap.population) is None:
            return (np.flatnonzero(bootstrap.weight) for _ in self.numbers)
        return (rows.draw(seed, self.n_draws) for seed in tree_seeds(self.key, self.numbers))

    def columns(self, params: Params) -> list[NDArray]:
        """The columns that each tree may use."""
        if params.n_pool == params.n_columns:
            return [np.array(params.columns, np.intp)] * self.n_trees
        places = np.arange(int(params.n_pool))
        seeds = tree_seeds(self.key, self.numbers)
        return [np.sort(column_at(seed, params, places)).astype(np.intp) for seed in seeds]
