"""A table that is not traced, and its ranks for whichever form will read them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._grower.cpu import rank_on_host, rank_sparse
from jaxml._grower.ranked import Ranked
from jaxml._grower.ranks import MAX_CELLS, Ranks, rank
from jaxml._nodes import Categories
from jaxml._runtime import Devices, memory_errors, on_host, place, round_up, runs_on_host

MAX_ROWS = 2**27
MAX_DENSIFIED = 2**29
MEMORY_ADVICE = "Use fewer rows, classes or category levels, a lower max_features, or device='cpu'."
STAYS_SPARSE_FROM = 2**21
"""A smaller table is made dense, which spares a program of its own."""
_MOST_DENSITY = 0.1
_MOST_CELLS_WITH_VALUES = 2**24
"""A larger table's distinct values are not copied: thresholds come from the table itself."""


def check_size(n_rows: int, n_features: int) -> None:
    if n_rows > MAX_ROWS or n_rows * n_features > MAX_CELLS:
        raise ValueError(
            f"X has {n_rows:,} rows and {n_features:,} columns; trees take up to "
            f"{MAX_ROWS:,} rows and {MAX_CELLS:,} cells. Sample the rows or drop columns."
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


def padded_rows(n_rows: int) -> int:
    return round_up(n_rows, 512, steps=8)


class TrainingTable:
    """An array, a SciPy CSR matrix or a `Ranked`. Fits share its ranks, found when first needed."""

    def __init__(self, X: Any, categories: Categories, devices: Devices, n_threads: int) -> None:
        check_size(X.shape[0], 1 if scipy.sparse.issparse(X) else X.shape[1])
        self.X, self.categories, self.devices, self.n_threads = X, categories, devices, n_threads
        self._ranks: dict[tuple[bool, bool], Ranks] = {}

    @property
    def is_ranked(self) -> bool:
        return isinstance(self.X, Ranked)

    def of_rows(self, rows: NDArray) -> "TrainingTable":
        return TrainingTable(self.X[rows], self.categories, self.devices, self.n_threads)

    def ranks(self, may_be_sparse: bool = False, may_lack_values: bool = False) -> Ranks:
        """On the devices. Trees grown on ranks that lack values need `with_thresholds`."""
        if self.is_ranked:
            return self.X.host_ranks
        sparse = may_be_sparse and scipy.sparse.issparse(self.X) and self._is_worth_keeping_sparse()
        bare = (
            may_lack_values
            and isinstance(self.X, np.ndarray)
            and self.X.size > _MOST_CELLS_WITH_VALUES
        )
        if (sparse, bare) not in self._ranks:
            self._ranks[sparse, bare] = (
                on_host(rank_sparse(self.X)) if sparse else self._rank_dense(bare)
            )
        return self._ranks[sparse, bare]

    def _is_worth_keeping_sparse(self) -> bool:
        n_cells = self.X.shape[0] * self.X.shape[1]
        if 2 * (self.X.nnz + self.X.shape[1]) > MAX_CELLS:
            raise ValueError(
                f"X stores {self.X.nnz:,} cells; trees take up to {MAX_CELLS // 2:,}. "
                "Sample the rows."
            )
        thin = self.X.nnz <= _MOST_DENSITY * n_cells
        return n_cells > MAX_DENSIFIED or (n_cells >= STAYS_SPARSE_FROM and thin)

    def _rank_dense(self, bare: bool) -> Ranks:
        X = densify(self.X)
        if runs_on_host(self.devices):
            return on_host(
                rank_on_host(np.asarray(X), self.categories, self.n_threads, not bare, True)
            )
        # Similar numbers of rows share a program. The rows that are added have no weight.
        n_rows = padded_rows(len(X))
        check_size(n_rows, X.shape[1])
        with memory_errors(MEMORY_ADVICE):
            local = next(d for d in self.devices if d.process_index == jax.process_index())
            X = jnp.pad(jax.device_put(X, local), ((0, n_rows - len(X)), (0, 0)), mode="edge")
            return place(rank(X, self.categories, bool(jnp.isnan(X).any())), self.devices)
