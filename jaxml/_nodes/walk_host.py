"""Calling the CPU's walk from the host, through one program for forests and tables of many sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._nodes.routes import Routes, records_of
from jaxml._nodes.sparse import SparseTable
from jaxml._nodes.table import Categories, Tree, with_unseen_as_missing
from jaxml._nodes.walk_kernel import COUNT_SHIFT, Sizes, new_walk_memory, walk_rows
from jaxml._runtime import (
    VECTOR,
    Program,
    aligned_zeros,
    capacity,
    in_threads,
    on_host,
    pool_of,
    with_room,
)

_LEAST_RECORDS = 2**23
_LEAST_TREES = 2**14
_LEAST_CELLS = 2**18
_LEAST_RESULTS = 2**19
_NODES_AT_ONCE = 2**17
_STEPS_PER_THREAD = 2**13


def _leaf_values(tree: Tree, votes: bool) -> SparseTable:
    if votes:
        leaves = np.flatnonzero(tree.left == 0)
        return SparseTable(leaves, tree.label[leaves], np.ones(len(leaves)), tree.value.shape)
    table = SparseTable.of(tree.value)  # type: ignore[arg-type]
    kept = np.flatnonzero(tree.left.take(table.rows) == 0)
    return SparseTable(table.rows[kept], table.columns[kept], table.values[kept], table.shape)


def _pack(
    trees: Sequence[Tree], values: Sequence[SparseTable], roots: NDArray, first: int, out: NDArray
) -> int:
    """Write some trees' records, and their leaves' values from `first` on. Returns where those end."""
    sizes, start = [len(tree.left) for tree in trees], roots[0]
    names = "left", "feature", "threshold", "missing_left"
    left, feature, threshold, flag = (np.concatenate([getattr(t, n) for t in trees]) for n in names)
    limit, packed = records_of(left, feature, threshold, flag, roots.repeat(sizes), start)

    nodes, outputs, shares = (np.concatenate([table[i] for table in values]) for i in range(3))
    nodes = nodes + (roots - start).repeat([len(table.rows) for table in values])
    begins = np.flatnonzero(np.diff(nodes, prepend=-1))
    limit[nodes[begins]] |= np.diff(begins, append=len(nodes)) << COUNT_SHIFT | first + 2 * begins
    for at, halves in (2 * start, (limit, packed)), (first, (outputs, shares.view(np.int64))):
        pairs = out[at : at + 2 * len(halves[0])]
        pairs[::2], pairs[1::2] = halves
    return first + 2 * len(nodes)


def host_routes(trees: Sequence[Tree], votes: bool) -> Routes:
    """Of compact trees, with their leaves' values or `votes`, in arrays of a few fixed sizes."""
    ends = np.cumsum([0, *(len(tree.left) for tree in trees)])
    values, n_nodes = [_leaf_values(tree, votes) for tree in trees], int(ends[-1])
    n_records = 2 * (n_nodes + sum(len(table.rows) for table in values))
    n_words = trees[0].levels.shape[1]
    if max(n_records, n_nodes * n_words) > 2**31:
        raise ValueError(
            f"The trees have {n_nodes:,} nodes, too many to predict with. Use fewer trees, or "
            "raise min_samples_leaf."
        )
    records, first = with_room(n_records, _LEAST_RECORDS, "int64"), 2 * n_nodes
    cuts = np.flatnonzero(np.diff(ends[:-1] // _NODES_AT_ONCE, prepend=-1, append=-1))
    for part in map(slice, cuts, cuts[1:]):
        first = _pack(trees[part], values[part], ends[part], first, records)

    roots, levels = with_room(len(trees), _LEAST_TREES, "int32"), None
    roots[: len(trees)] = ends[:-1]
    if n_words:
        levels = with_room(n_nodes * n_words, _LEAST_RECORDS, "uint32")
        np.concatenate([tree.levels.ravel() for tree in trees], out=levels[: n_nodes * n_words])
    return on_host(Routes(records, levels, np.int64(n_words), roots))


_WALK = Program(walk_rows, about="prediction", is_kernel=True)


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
        values[: block.size].reshape(block.shape)[...] = with_unseen_as_missing(block, categories)
        sizes = Sizes(*np.int32([n_trees, len(block), width, n_values]))
        memory = _WALK(pool.take(), routes, values, sizes)
        out, found = (result[rows], memory.totals) if n_values else (result[:, rows], memory.leaves)
        out[...] = np.asarray(found)[: out.size].reshape(out.shape)
        pool.give_back(memory)

    list(in_threads(n_threads, one, range(0, n_rows, step)))
    return result
