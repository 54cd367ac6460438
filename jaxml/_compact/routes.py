"""The routes of compact trees, in NumPy arrays of a few fixed sizes.

The records are pairs of integers. First comes a pair for each node, as `Routes` describes. Then
come the leaves' values, each as an output and the bits of a float64:

1. A zero, for the leaves that have no other value.
2. A one for each output. All pure leaves share those, which keeps them in the cache.
3. The values of each other leaf.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._compact.tree import CompactTree
from jaxml._nodes import (
    COUNT_SHIFT,
    LEAF,
    LevelTables,
    Nodes,
    Routes,
    SparseTable,
    as_stack,
    level_entry,
    level_place,
    records_of,
    routes_of,
    stepper,
)
from jaxml._numerics import AnyArray
from jaxml._runtime import with_room

_LEAST_RECORDS = 2**23
_LEAST_TREES = 2**14
_NODES_AT_ONCE = 2**17


def _leaf_values(tree: CompactTree, votes: bool) -> SparseTable:
    if votes:
        leaves = np.flatnonzero(tree.left == 0)
        return SparseTable(leaves, tree.label[leaves], np.ones(len(leaves)), tree.value.shape)
    table = SparseTable.of(tree.value)
    return table.only(np.flatnonzero(tree.left.take(table.rows) == 0))


def leaf_table(trees: Sequence[CompactTree], votes: bool = False) -> scipy.sparse.csr_array:
    """The values or the votes of the leaves, tree after tree, with an empty row for each split."""
    tables = [_leaf_values(tree, votes) for tree in trees]
    firsts = np.cumsum([0, *(table.shape[0] for table in tables)])
    nodes, outputs, values = (np.concatenate([table[i] for table in tables]) for i in range(3))
    nodes = nodes + firsts[:-1].repeat([len(table.rows) for table in tables])
    return scipy.sparse.csr_array((values, (nodes, outputs)), (firsts[-1], tables[0].shape[1]))


def _leaf_limit(n_listed: Any, first: Any) -> Any:
    return LEAF | n_listed << COUNT_SHIFT | first


class _Records:
    """Filled with some trees at a time, so that NumPy's temporary arrays stay in the cache."""

    def __init__(self, n_nodes: int, n_values: int, n_listed: int, least: int) -> None:
        size = 2 * (n_nodes + 1 + n_values + n_listed)
        if size > 2**31:
            raise ValueError(
                f"The trees have {n_nodes:,} nodes, too many to predict with. Use fewer trees, or "
                "raise min_samples_leaf."
            )
        self.array = with_room(size, least, "int64")
        self.zero = 2 * n_nodes
        self.ones = self.end = self.zero + 2
        self._append_values(np.arange(n_values), np.ones(n_values))

    def _write(self, at: int, firsts: NDArray, seconds: NDArray) -> None:
        pairs = self.array[at : at + 2 * len(firsts)]
        pairs[::2], pairs[1::2] = firsts, seconds

    def _append_values(self, outputs: NDArray, values: NDArray) -> None:
        self._write(self.end, outputs, values.view(np.int64))
        self.end += 2 * len(outputs)

    def add(self, trees: Sequence[Nodes], values: Sequence[SparseTable], roots: NDArray) -> None:
        names, start = ("left", "feature", "threshold", "missing_left"), roots[0]
        left, *splits = (np.concatenate([getattr(tree, name) for tree in trees]) for name in names)
        root = roots.repeat([len(tree.left) for tree in trees])
        limit, packed = records_of(left, *splits, root=root, first=start)  # type: ignore[misc]
        limit[left == 0] = _leaf_limit(1, self.zero)

        nodes, outputs, shares = (np.concatenate([table[i] for table in values]) for i in range(3))
        nodes = nodes + (roots - start).repeat([len(table.rows) for table in values])
        firsts = np.flatnonzero(np.diff(nodes, prepend=-1))  # Each leaf's first entry.
        n_listed = np.diff(firsts, append=len(nodes))
        is_pure = (n_listed == 1) & (shares[firsts] == 1)
        is_written = ~is_pure.repeat(n_listed)
        own_place = self.end + 2 * (is_written.cumsum()[firsts] - 1)
        place = np.where(is_pure, self.ones + 2 * outputs[firsts], own_place)
        limit[nodes[firsts]] = _leaf_limit(n_listed, place)
        self._append_values(outputs[is_written], shares[is_written])
        self._write(2 * start, limit, packed)


def host_routes(trees: Sequence[CompactTree], votes: bool, least: int = _LEAST_RECORDS) -> Routes:
    """With the leaves' values or `votes`, and room for at least `least` records."""
    ends = np.cumsum([0, *(len(tree.left) for tree in trees)])
    values = [_leaf_values(tree, votes) for tree in trees]
    n_listed = sum(len(table.rows) for table in values)
    records = _Records(int(ends[-1]), trees[0].value.shape[1], n_listed, least)
    cuts = np.flatnonzero(np.diff(ends[:-1] // _NODES_AT_ONCE, prepend=-1, append=-1))
    for part in itertools.starmap(slice, itertools.pairwise(cuts.tolist())):
        records.add(trees[part], values[part], ends[part])
    roots = with_room(len(trees), _LEAST_TREES, "int32")
    roots[: len(trees)] = ends[:-1]
    levels = _level_tables(trees, ends, least // 4) if trees[0].levels.shape[1] else None
    return Routes(records.array, levels, roots)


def usual_routes(with_levels: bool) -> Routes:
    """The shapes of the routes of any forest but a very large one."""
    like = jax.ShapeDtypeStruct
    levels = LevelTables(*[like((_LEAST_RECORDS // 4,), np.int64)] * 2) if with_levels else None
    return Routes(like((_LEAST_RECORDS,), np.int64), levels, like((_LEAST_TREES,), np.int32))


def _hash_table_sizes(table: SparseTable) -> NDArray:
    """For each row, the least power of two modulo which its columns all differ."""
    sizes, rows, columns = np.ones(table.shape[0], np.int64), table.rows, table.columns
    while len(rows):
        slots = np.sort(rows.astype(np.int64) << 32 | columns & (sizes[rows] - 1))
        clashes = np.zeros(len(sizes), bool)
        clashes[slots[1:][slots[1:] == slots[:-1]] >> 32] = True
        sizes[clashes] *= 2
        rows, columns = rows[clashes[rows]], columns[clashes[rows]]
    return sizes


def _level_tables(trees: Sequence[CompactTree], ends: NDArray, least: int) -> LevelTables:
    tables = [SparseTable.of(tree.levels) for tree in trees]
    is_categorical = (tree.threshold == -np.inf for tree in trees)
    sizes = list(map(np.multiply, map(_hash_table_sizes, tables), is_categorical))
    places = with_room(ends[-1], least, "int64")
    entries, end = with_room(1 + sum(map(np.sum, sizes)), least, "int64"), 1
    for tree, table, size, root in zip(trees, tables, sizes, ends, strict=False):
        first, mask = end + size.cumsum() - size, size - 1
        places[root : root + len(size)] = level_place(first, mask, tree.missing_left) * (size > 0)
        word = table.columns.astype(np.int64)
        entries[first[table.rows] + (word & mask[table.rows])] = level_entry(word, table.values)
        end += size.sum()
    return LevelTables(places, entries)


def advance_in(tree: Nodes, X: AnyArray) -> Callable[..., Int[AnyArray, " rows"]]:
    """`stepper` for a `Tree` and a JAX table, or for a compact tree and a NumPy one."""
    is_compact = isinstance(tree, CompactTree)
    routes = host_routes([tree], votes=False) if is_compact else routes_of(as_stack(tree))  # type: ignore
    return stepper(routes, X, tree.categories)


def leaves_below(
    tree: Nodes, advance: Callable[..., AnyArray], start: Int[AnyArray, " rows"]
) -> Int[AnyArray, " rows"]:
    """Where each row ends, if it goes on from `start` by `advance`. In NumPy it then drops out."""
    if not isinstance(start, np.ndarray):
        return jax.lax.while_loop(lambda node: (tree.left[node] > 0).any(), advance, start)
    node, rows = start.copy(), np.flatnonzero(tree.left[start])
    while len(rows):
        node[rows] = reached = advance(node[rows], rows)
        rows = rows[tree.left[reached] > 0]
    return node


def leaves_in(tree: CompactTree, X: Float[NDArray, "rows features"]) -> Int[NDArray, " rows"]:
    """With no program."""
    return leaves_below(tree, advance_in(tree, X), np.zeros(len(X), np.int32))
