"""The routes of compact trees, in NumPy arrays of a few fixed sizes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxml._nodes.routes import COUNT_SHIFT, LEAF, LevelTables, Routes, records_of
from jaxml._nodes.sparse import SparseTable
from jaxml._nodes.table import Tree
from jaxml._runtime import with_room

_LEAST_RECORDS = 2**23
_LEAST_TREES = 2**14
_NODES_AT_ONCE = 2**17


def _leaf_values(tree: Tree, votes: bool) -> SparseTable:
    if votes:
        leaves = np.flatnonzero(tree.left == 0)
        return SparseTable(leaves, tree.label[leaves], np.ones(len(leaves)), tree.value.shape)
    table = SparseTable.of(tree.value)
    return table.only(np.flatnonzero(tree.left.take(table.rows) == 0))


def _pack(
    trees: Sequence[Tree],
    values: Sequence[SparseTable],
    roots: NDArray,
    units: int,
    first: int,
    out: NDArray,
) -> int:
    """Write some trees' records, and their leaves' values from `first` on. Returns their end."""
    sizes, start = [len(tree.left) for tree in trees], roots[0]
    names = "left", "feature", "threshold", "missing_left"
    left, feature, threshold, flag = (np.concatenate([getattr(t, n) for t in trees]) for n in names)
    limit, packed = records_of(left, feature, threshold, flag, roots.repeat(sizes), start)
    nodes, outputs, shares = (np.concatenate([table[i] for table in values]) for i in range(3))
    nodes = nodes + (roots - start).repeat([len(table.rows) for table in values])
    begins = np.flatnonzero(np.diff(nodes, prepend=-1))
    counts = np.diff(begins, append=len(nodes))
    pure = (counts == 1) & (shares[begins] == 1)
    own = ~pure.repeat(counts)
    places = np.where(pure, units + 2 * outputs[begins], first + 2 * (own.cumsum()[begins] - 1))
    limit[left == 0] = LEAF | 1 << COUNT_SHIFT | units - 2
    limit[nodes[begins]] = LEAF | counts << COUNT_SHIFT | places
    _write_pairs(out, 2 * start, limit, packed)
    return _write_pairs(out, first, outputs[own], shares[own].view(np.int64))


def _write_pairs(out: NDArray, at: int, firsts: NDArray, seconds: NDArray) -> int:
    end = at + 2 * len(firsts)
    out[at:end:2], out[at + 1 : end : 2] = firsts, seconds
    return end


def host_routes(trees: Sequence[Tree], votes: bool, least: int = _LEAST_RECORDS) -> Routes:
    """Of compact trees, with their leaves' values or `votes`, and room for `least` records.

    After the nodes come a zero, for the leaves that have no other value, and a unit of each
    output. Pure leaves share those, which keeps them in the cache.
    """
    ends, n_values = np.cumsum([0, *(len(tree.left) for tree in trees)]), trees[0].value.shape[1]
    values, n_nodes = [_leaf_values(tree, votes) for tree in trees], int(ends[-1])
    n_records = 2 * (n_nodes + 1 + n_values + sum(len(table.rows) for table in values))
    if n_records > 2**31:
        raise ValueError(
            f"The trees have {n_nodes:,} nodes, too many to predict with. Use fewer trees, or "
            "raise min_samples_leaf."
        )
    records, units = with_room(n_records, least, "int64"), 2 * n_nodes + 2
    first = _write_pairs(records, units, np.arange(n_values), np.ones(n_values).view(np.int64))
    cuts = np.flatnonzero(np.diff(ends[:-1] // _NODES_AT_ONCE, prepend=-1, append=-1))
    for part in map(slice, cuts.tolist(), cuts[1:].tolist()):
        first = _pack(trees[part], values[part], ends[part], units, first, records)
    roots = with_room(len(trees), _LEAST_TREES, "int32")
    roots[: len(trees)] = ends[:-1]
    levels = _level_tables(trees, ends, least // 4) if trees[0].levels.shape[1] else None
    return Routes(records, levels, roots)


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


def _level_tables(trees: Sequence[Tree], ends: NDArray, least: int) -> LevelTables:
    tables: list[Any] = [tree.levels for tree in trees]
    sizes = [
        _hash_table_sizes(t) * (tree.threshold == -np.inf)
        for t, tree in zip(tables, trees, strict=True)
    ]
    places = with_room(ends[-1], least, "int64")
    entries, end = with_room(sum(map(np.sum, sizes)), least, "int64"), 0
    for table, size, root in zip(tables, sizes, ends, strict=False):
        first, word = end + size.cumsum() - size, table.columns.astype(np.int64)
        places[root : root + len(size)] = (first << 32 | 2 * size - 1) * (size > 0)
        entries[first[table.rows] + (word & size[table.rows] - 1)] = word << 32 | table.values
        end += size.sum()
    return LevelTables(places, entries)
