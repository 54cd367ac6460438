"""Calling the CPU's walk from the host, through one program for all ordinary sizes."""

from typing import Any

import jax
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._nodes.host_routes import usual_routes
from jaxml._nodes.routes import Routes
from jaxml._nodes.table import Categories, with_unseen_as_missing
from jaxml._nodes.walk_kernel import Sizes, new_walk_memory, walk_rows
from jaxml._runtime import (
    VECTOR,
    Program,
    aligned_zeros,
    capacity,
    in_threads,
    pool_of,
)

_LEAST_CELLS = 2**18
_LEAST_RESULTS = 2**19
_STEPS_PER_THREAD = 2**13


_WALK = Program(walk_rows, about="prediction", is_kernel=True)


def prepare_walk(with_levels: bool) -> None:
    """Have the usual program compile while the grower does."""
    like = jax.ShapeDtypeStruct
    memory = pool_of(new_walk_memory, _LEAST_CELLS, _LEAST_RESULTS, _LEAST_RESULTS).like
    sizes = Sizes(*np.zeros(len(Sizes._fields), np.int32))
    _WALK.prepare(memory, usual_routes(with_levels), like((_LEAST_CELLS,), np.float64), sizes)


def walk_on_host(
    routes: Routes, n_trees: int, n_values: int, X: Any, categories: Categories, n_threads: int
) -> NDArray:
    """Totals of shape (rows, n_values), or if that is zero the leaves, of shape (trees, rows)."""
    (n_rows, width), results_per_row = X.shape, n_values or n_trees
    n_cells = capacity(width + VECTOR, _LEAST_CELLS)
    n_results = capacity(max(n_values, n_trees), _LEAST_RESULTS)
    pool = pool_of(new_walk_memory, n_cells, n_results, n_results)

    # Calls are filled evenly, and divide among the threads.
    n_threads = min(n_threads, 1 + n_rows * n_trees // _STEPS_PER_THREAD)
    n_calls = -(-n_rows // min((n_cells - VECTOR) // width, n_results // results_per_row))
    step = -(-n_rows // (n_calls + -n_calls % n_threads))
    result = np.empty((n_rows, n_values)) if n_values else np.empty((n_trees, n_rows), np.int32)

    def one(start: int) -> None:
        rows = slice(start, start + step)
        block = X[rows].toarray() if scipy.sparse.issparse(X) else X[rows]
        values = aligned_zeros(n_cells, "float64", cleared=False)
        values[block.shape[0] * width :][:VECTOR] = 0
        values[: block.size].reshape(block.shape)[...] = with_unseen_as_missing(block, categories)
        sizes = Sizes(*np.array([n_trees, len(block), width, n_values], np.int32))
        memory = _WALK(pool.take(), routes, values, sizes)
        out, found = (result[rows], memory.totals) if n_values else (result[:, rows], memory.leaves)
        out[...] = np.asarray(found)[: out.size].reshape(out.shape)
        pool.give_back(memory)

    list(in_threads(n_threads, one, range(0, n_rows, step)))
    return result
