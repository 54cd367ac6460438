"""What the host is asked to grow: a table that is not traced, and a sample for each tree."""

import weakref
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Int, UInt
from numpy.typing import NDArray

from jaxml._compact import CompactTree
from jaxml._grower import (
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_ROWS,
    Bootstrap,
    Params,
    Population,
    Ranks,
    Settings,
    column_at,
    tree_seeds,
)
from jaxml._host.ranking import (
    in_capacities,
    rank_on_device,
    rank_on_host,
    rank_sparse,
    suits_literal_ranks,
)
from jaxml._nodes import Categories, Nodes
from jaxml._numerics import count
from jaxml._pruning import cut_back
from jaxml._runtime import Devices, form_for, on_host

MAX_DENSIFIED = 2**29
MEMORY_ADVICE = "Use fewer rows, classes or category levels, a lower max_features, or device='cpu'."
STAYS_SPARSE_FROM = 2**21
"""A smaller table is made dense, which spares a program of its own."""
_MOST_DENSITY = 0.1
_MOST_CELLS_WITH_VALUES = 2**24
"""A larger table's distinct values are not copied: thresholds come from the table itself."""
_in_capacities: weakref.WeakKeyDictionary[Ranks, Ranks] = weakref.WeakKeyDictionary()


def check_size(n_rows: int, n_features: int) -> None:
    if n_rows > MAX_ROWS or n_features > MAX_COLUMNS or n_rows * n_features > MAX_CELLS:
        raise ValueError(
            f"X has {n_rows:,} rows and {n_features:,} columns; trees take up to {MAX_ROWS:,} "
            f"rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Sample the rows or drop "
            "columns."
        )


def densify(X: Any) -> Any:
    if not scipy.sparse.issparse(X):
        return X
    if X.shape[0] * X.shape[1] > MAX_DENSIFIED:
        raise ValueError(
            f"X is sparse with shape {X.shape}. This use of it needs it dense, and the limit for "
            f"that is {MAX_DENSIFIED:,} cells. Select or compress columns first."
        )
    return X.toarray()


class TrainingTable:
    """An array, a SciPy CSR matrix or a `Ranks`. Fits share its ranks, found when first needed."""

    def __init__(self, X: Any, categories: Categories, devices: Devices, n_threads: int) -> None:
        check_size(X.shape[0], 1 if scipy.sparse.issparse(X) else X.shape[1])
        self.X, self.categories, self.devices, self.n_threads = X, categories, devices, n_threads
        self._ranks: dict[Any, Ranks] = {}

    @property
    def is_ranked(self) -> bool:
        return isinstance(self.X, Ranks)

    def of_rows(self, rows: NDArray) -> "TrainingTable":
        return TrainingTable(self.X[rows], self.categories, self.devices, self.n_threads)

    @property
    def is_large(self) -> bool:
        """Whether its ranks should do without values, where they can."""
        return isinstance(self.X, np.ndarray) and self.X.size > _MOST_CELLS_WITH_VALUES

    def ranks(
        self, may_be_sparse: bool = False, with_values: bool = True, may_be_literal: bool = False
    ) -> Ranks:
        """For the CPU."""
        if self.is_ranked:
            if self.X not in _in_capacities:
                _in_capacities[self.X] = on_host(in_capacities(self.X))
            return _in_capacities[self.X]
        sparse = may_be_sparse and scipy.sparse.issparse(self.X) and self._is_worth_keeping_sparse()
        literal = may_be_literal and self._suits_literal_ranks
        if (key := (sparse, with_values, literal)) not in self._ranks:
            self._ranks[key] = on_host(
                rank_sparse(self.X) if sparse else self._rank_dense(with_values, literal)
            )
        return self._ranks[key]

    def ranks_on(self, device: jax.Device) -> Ranks:
        """For the GPU form."""
        if form_for(device) == "cpu":
            return self.ranks()
        if device not in self._ranks:
            self._ranks[device] = rank_on_device(self._dense(), self.categories, device)
        return self._ranks[device]

    @cached_property
    def _suits_literal_ranks(self) -> bool:
        return suits_literal_ranks(self.X)

    def _is_worth_keeping_sparse(self) -> bool:
        n_cells = self.X.shape[0] * self.X.shape[1]
        if 2 * (self.X.nnz + self.X.shape[1]) > MAX_CELLS:
            raise ValueError(
                f"X stores {self.X.nnz:,} cells; trees take up to {MAX_CELLS // 2:,}. "
                "Sample the rows."
            )
        thin = self.X.nnz <= _MOST_DENSITY * n_cells
        return n_cells > MAX_DENSIFIED or (n_cells >= STAYS_SPARSE_FROM and thin)

    def _dense(self) -> Any:
        check_size(*(X := densify(self.X)).shape)
        return X

    def _rank_dense(self, with_values: bool, literal: bool) -> Ranks:
        X = np.asarray(self._dense())
        return rank_on_host(
            X, self.categories, self.n_threads, with_values, lean=True, literal=literal
        )


class Job(NamedTuple):
    """A tree to grow for each seed. All arrays outside the table are NumPy's."""

    table: TrainingTable
    y: NDArray
    bootstrap: Bootstrap
    seeds: UInt[NDArray, " trees"]
    indices: Int[NDArray, "trees draws"] | None
    settings: Settings
    will_predict: bool = False
    """Whether the program that predicts should get ready meanwhile."""

    @property
    def n_draws(self) -> int:
        """The most rows in a sample, or zero if a tree may take them all."""
        if self.indices is not None:
            return self.indices.shape[1]
        return self.bootstrap.max_draws if self.bootstrap.groups is None else 0

    def part(self, trees: slice | NDArray) -> "Job":
        indices = None if self.indices is None else self.indices[trees]
        return self._replace(seeds=self.seeds[trees], indices=indices)

    def finished(self, tree: CompactTree) -> CompactTree:
        return self.told_of_table(cut_back(tree, self.settings.pruning))

    def told_of_table(self, tree: Nodes) -> CompactTree:
        about = {"n_features": self.table.X.shape[1], "categories": self.table.categories}
        return CompactTree.of(tree.replace(**about, classifier=self.y.ndim == 1))


def check_memory(bytes_per_tree: int, free: int) -> None:
    if bytes_per_tree > free:
        raise MemoryError(
            f"One tree needs about {bytes_per_tree / 1e9:.1f} GB, but the device has "
            f"{free / 1e9:.1f} GB free. {MEMORY_ADVICE}"
        )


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
    """How `n_trees` trees, numbered from `first`, drew their rows. The draws can be made again."""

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
    groups: NDArray | None = None
    """From `number_groups`, if `n_draws` whole groups were drawn."""
    balance: int = 0
    """As in `Bootstrap`."""

    @property
    def seeds(self) -> UInt[NDArray, " trees"]:
        key = np.array([0, self.seed], np.uint32)  # `jax.random.PRNGKey(seed)`
        return tree_seeds(key, range(self.first, self.first + self.n_trees))

    def bootstrap(self) -> Bootstrap:
        weight = np.broadcast_to(1.0, self.n_rows) if self.weight is None else self.weight
        if not self.n_draws:
            return Bootstrap(weight, balance=self.balance)
        draws = np.int32(self.n_draws), self.n_draws, self.balance
        if self.groups is not None:
            n_groups = np.int64(self.groups[weight > 0].max() + 1)
            return Bootstrap(weight, Population(n_groups), *draws, self.groups)
        rows = Population(np.int64(self.n_rows))
        if self.weight is not None:
            present = np.flatnonzero(weight).astype(np.int32)
            rows = Population(
                np.int64(len(present)), present if len(present) < self.n_rows else None
            )
            rows = Population.weighted(weight) if np.ptp(weight[present]) > 0 else rows
            weight = (weight > 0).astype(np.float64)
        return Bootstrap(weight, rows, *draws)

    def __iter__(self) -> Iterator[NDArray]:
        """Each tree's row numbers, as drawn."""
        bootstrap = self.bootstrap()
        if self.indices is not None:
            return (sample[sample >= 0] for sample in self.indices[: self.n_trees])
        if (rows := bootstrap.population) is None:
            return (np.flatnonzero(bootstrap.weight) for _ in range(self.n_trees))
        draws = (rows.draw(seed, self.n_draws) for seed in self.seeds)
        if self.groups is None:
            return draws
        numbers = np.arange(self.n_rows, dtype=np.int32)
        return (numbers.repeat(count(drawn, self.n_rows)[self.groups]) for drawn in draws)

    def weighted(self, y: NDArray) -> Iterator[tuple[NDArray, NDArray]]:
        """Each tree's distinct rows, and the weights that it gave them."""
        bootstrap, given = self.bootstrap(), self.indices
        for number, seed in enumerate(self.seeds):
            yield bootstrap.sample(seed, None if given is None else given[number], y)

    def columns(self, params: Params) -> list[NDArray]:
        """The columns that each tree may use."""
        if params.n_pool == params.n_columns:
            return [np.array(params.columns, np.intp)] * self.n_trees
        places = np.arange(int(params.n_pool))
        return [np.sort(column_at(seed, params, places)).astype(np.intp) for seed in self.seeds]
