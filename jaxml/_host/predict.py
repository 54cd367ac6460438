"""Predicting, a block of rows at a time.

A block's size follows from the model alone. A table of any length then needs no more memory than
one block, and no program of its own.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jaxtyping import Float, Int, Shaped
from numpy.typing import NDArray

from jaxml._compact import CompactTree, host_routes, usual_routes
from jaxml._kernel import VECTOR
from jaxml._nodes import (
    Categories,
    Routes,
    SparseRows,
    SparseTable,
    WalkSizes,
    add_trees,
    descend,
    new_walk_memory,
    walk_rows,
    with_level_codes,
)
from jaxml._numerics import round_up, widen
from jaxml._runtime import (
    Kernel,
    Program,
    aligned_zeros,
    capacity,
    form_for,
    in_threads,
    memory_errors,
    on_own_devices,
    pad_rows,
    place,
)
from jaxml._solver import Dense, Softmax, outputs_of

_MOST_ROWS = 2**14
_MOST_CELLS = 2**22
_LEAST_CELLS = 2**18
_LEAST_RESULTS = 2**19
_STEPS_PER_THREAD = 2**13
_LEAST_COLUMNS = 2**20
_MOST_FILLED_IN = 256
"""Sparse rows of up to so many columns are walked as dense ones, which needs no other program."""
_SPARSE_BLOCK = 64
"""The keys of so many sparse rows stay in the cache."""

_WALK = Program(walk_rows, about="prediction", is_kernel=True)
_TREES_AT_ONCE = 128
_LEAST_RECORDS = 2**16
_CELLS_IN_A_PRODUCT = 2**20


def block_rows(width: int) -> int:
    """How many rows make a block, if each has up to `width` features or results."""
    return min(1 << max(_MOST_CELLS // width, 1).bit_length() - 1, _MOST_ROWS)


@partial(jax.jit, static_argnames="size")
def _rows_from(
    X: Shaped[Array, "rows features"], start: Int[Array, ""], size: int
) -> Float[Array, "size features"]:
    return widen(X.at[start + jnp.arange(size)].get(mode="clip"))


def dense_rows(X: Any, start: int, size: int) -> Shaped[NDArray, "size features"]:
    block = X[start : start + size]
    return block.toarray() if scipy.sparse.issparse(block) else np.asarray(block)


def for_blocks(work: Callable[[slice, NDArray], None], X: Any, size: int, n_threads: int) -> None:
    """On the CPU's threads, call `work` with each run of `size` rows, and its part of `X`."""

    def one(start: int) -> None:
        work(slice(start, start + size), dense_rows(X, start, size))

    list(in_threads(n_threads, one, range(0, X.shape[0], size)))


def placed_block(X: Any, start: int, size: int, device: jax.Device) -> Float[Array, "size width"]:
    """These rows of a table, with padding after its last. A JAX array does not visit the host."""
    if isinstance(X, jax.Array):
        return jax.device_put(_rows_from(X, np.int64(start), size), device)
    return jax.device_put(pad_rows(dense_rows(X, start, size), size, np.float64), device)


@on_own_devices
def by_blocks(
    function: Callable[[Array], Array], X: Any, out: NDArray, device: jax.Device
) -> NDArray:
    """Fill `out`, which has a row for each of `X`, with `function(padded block)`."""
    size = block_rows(max(X.shape[1], out.shape[1]))
    with memory_errors("Predict with fewer trees, or with device='cpu'."):
        for start in range(0, len(out), size):
            rows = out[start : start + size]
            rows[...] = np.asarray(function(placed_block(X, start, size, device)))[: len(rows)]
    return out


def prepare_walk(with_levels: bool) -> None:
    """Have the usual program compile while the grower does."""
    kernel = Kernel(_WALK, new_walk_memory, _LEAST_CELLS, _LEAST_RESULTS, _LEAST_RESULTS, 0)
    sizes = WalkSizes(*np.zeros(len(WalkSizes._fields), np.int32))
    kernel.prepare(
        usual_routes(with_levels), jax.ShapeDtypeStruct((_LEAST_CELLS,), np.float64), sizes
    )


class _DenseCalls:
    """Hands a table to the kernel, some rows in each call. A narrow sparse one is filled in."""

    n_columns = 0

    def __init__(self, X: Any, categories: Categories) -> None:
        self.X, self.categories = X, categories
        self.n_cells = capacity(X.shape[1] + VECTOR, _LEAST_CELLS)
        self.most_rows = (self.n_cells - VECTOR) // X.shape[1]

    def parts(self, start: int, stop: int) -> Iterator[tuple[slice, Any]]:
        block = with_level_codes(dense_rows(self.X, start, stop - start), self.categories)
        values = aligned_zeros(self.n_cells, "float64", cleared=False)
        values[block.size :][:VECTOR] = 0
        values[: block.size].reshape(block.shape)[...] = block
        yield slice(start, stop), values


class _SparseCalls:
    """The same for a CSR table, which has no levels, at a cost that follows its entries."""

    most_rows = _MOST_ROWS - 1

    def __init__(self, X: Any) -> None:
        self.X, self.n_columns = X, capacity(X.shape[1], _LEAST_COLUMNS)
        self.n_cells = capacity(int(np.diff(X.indptr).max()) + 1, _LEAST_CELLS)

    def parts(self, start: int, stop: int) -> Iterator[tuple[slice, Any]]:
        ends = self.X.indptr
        while start < stop:
            end = min(int(ends.searchsorted(int(ends[start]) + self.n_cells, "right")) - 1, stop)
            yield slice(start, end), self._rows(self._part(ends[start : end + 1]))
            start = end

    def _part(self, ends: Int[NDArray, " rows+1"]) -> scipy.sparse.csr_array:
        """Several times faster than SciPy's slice, which tests every entry's column."""
        entries = (array[ends[0] : ends[-1]] for array in (self.X.data, self.X.indices))
        part = scipy.sparse.csr_array((*entries, ends - ends[0]), (len(ends) - 1, self.X.shape[1]))
        if not part.has_canonical_format:
            (part := part.copy()).sum_duplicates()
        return part

    def _rows(self, part: scipy.sparse.csr_array) -> SparseRows:
        has_gaps = np.isnan(part.data).any()
        n_keys = self.n_cells if has_gaps else 2 * self.n_cells
        # A run of rows has no more columns than it has entries, or than the table has.
        by_entries = math.isqrt(n_keys // (int(np.diff(part.indptr).max()) + 1))
        return SparseRows(
            pad_rows(part.indptr, _MOST_ROWS, "int32"),
            pad_rows(part.indices, self.n_cells, "int32"),
            pad_rows(part.data, self.n_cells, "float64"),
            np.int32(min(max(by_entries, n_keys // (part.shape[1] + 1)), _SPARSE_BLOCK)),
            has_gaps,
        )


def walk_on_host(
    routes: Routes, n_trees: int, n_values: int, X: Any, categories: Categories, n_threads: int
) -> NDArray:
    """Totals of shape (rows, n_values), or if that is zero the leaves, of shape (trees, rows)."""
    (n_rows, width), results_per_row = X.shape, n_values or n_trees
    stays_sparse = scipy.sparse.issparse(X) and width > _MOST_FILLED_IN and not categories
    calls = _SparseCalls(X.tocsr()) if stays_sparse else _DenseCalls(X, categories)
    n_results = capacity(max(n_values, n_trees), _LEAST_RESULTS)
    kernel = Kernel(_WALK, new_walk_memory, calls.n_cells, n_results, n_results, calls.n_columns)

    # Calls are filled evenly, and divide among the threads.
    n_threads = min(n_threads, 1 + n_rows * n_trees // _STEPS_PER_THREAD)
    n_calls = -(-n_rows // min(calls.most_rows, n_results // results_per_row))
    step = -(-n_rows // (n_calls + -n_calls % n_threads))
    result = np.empty((n_rows, n_values)) if n_values else np.empty((n_trees, n_rows), np.int32)

    def walk(start: int) -> None:
        for rows, table in calls.parts(start, min(start + step, n_rows)):
            sizes = np.array([n_trees, rows.stop - rows.start, width, n_values], np.int32)
            with kernel.borrowed() as call:
                memory = call(routes, table, WalkSizes(*sizes))
                out, found = (
                    (result[rows], memory.totals) if n_values else (result[:, rows], memory.leaves)
                )
                out[...] = np.asarray(found)[: out.size].reshape(out.shape)

    list(in_threads(n_threads, walk, range(0, n_rows, step)))
    return result


@partial(jax.jit, static_argnames="categories")
def _leaves(routes: Routes, X: Array, categories: Categories) -> Int[Array, "rows trees"]:
    return descend(categories, routes, X).T


def _most_listed(tree: CompactTree) -> int:
    """How many outputs are not zero, in the leaf that has most."""
    if not isinstance(tree.value, SparseTable):
        return tree.value.shape[1]
    return int(np.bincount(tree.value.rows, minlength=len(tree.left))[tree.left == 0].max())


class DeviceWalk:
    """Compact trees on a device, as the same routes that a CPU walks."""

    def __init__(self, trees: list[CompactTree], votes: bool, device: jax.Device) -> None:
        routes, self.n_trees = host_routes(trees, votes, _LEAST_RECORDS), len(trees)
        self.device, self.categories = device, trees[0].categories
        self.routes = jax.device_put(routes, device)
        self.n_values = trees[0].value.shape[1]
        most = 1 if votes else max(map(_most_listed, trees))
        self.n_listed = min(round_up(most, 1), self.n_values)

        self.size = min(round_up(len(trees), 1), _TREES_AT_ONCE)
        # The last group is filled up with the first tree, whose root is zero.
        roots = routes.roots[: len(trees) + -len(trees) % self.size].reshape(-1, self.size)
        self.groups = {
            number * self.size: self.routes._replace(roots=jax.device_put(own, device))
            for number, own in enumerate(roots)
        }
        """By the number of their first tree."""

    def leaves(self, X: Any) -> Int[NDArray, "trees rows"]:
        leaves = np.empty((len(self.groups) * self.size, X.shape[0]), np.int32)
        for first, routes in self.groups.items():
            walk = partial(_leaves, routes, categories=self.categories)
            by_blocks(walk, X, leaves[first : first + self.size].T, self.device)
        return leaves[: self.n_trees]

    def totals(self, X: Any) -> Float[NDArray, "rows outputs"]:
        def add_up(block: Array) -> Array:
            total = jnp.zeros((len(block), self.n_values), device=self.device)
            for first, routes in self.groups.items():
                n_trees = np.int32(self.n_trees - first)
                total = add_trees(total, routes, n_trees, block, self.categories, self.n_listed)
            return total

        return by_blocks(add_up, X, np.empty((X.shape[0], self.n_values)), self.device)


def linear_scores(device: jax.Device, model: Softmax, X: Any) -> Float[NDArray, "rows classes"]:
    """Of a model in NumPy arrays. On a CPU so plain a product needs no program."""
    if scipy.sparse.issparse(X):
        return X @ model.coef.T + model.intercept
    out = np.empty((X.shape[0], len(model.coef)))
    if form_for(device) == "gpu":
        scores = partial(outputs_of, place(model, (device,)), dtype="float64", normalise=False)
        return by_blocks(lambda rows: scores(Dense(rows)), X, out, device)

    def multiply(rows: slice, block: NDArray) -> None:
        out[rows] = block @ model.coef.T + model.intercept

    for_blocks(multiply, np.asarray(X), max(_CELLS_IN_A_PRODUCT // X.shape[1], 1), n_threads=1)
    return out
