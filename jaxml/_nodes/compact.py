"""Node tables that are held as NumPy arrays."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Bool
from numpy.typing import NDArray

from jaxml._nodes.sparse import SparseTable, expanded
from jaxml._nodes.table import (
    SPLIT_FIELDS,
    Tree,
    map_nodes,
    node_arrays,
    number_children,
    parents_of,
)
from jaxml._runtime import aligned_zeros, round_up


def trim(tree: Tree) -> Tree:
    n_nodes = np.asarray(tree.n_nodes)
    return map_nodes(lambda array: np.asarray(array)[:n_nodes], tree).replace(n_nodes=n_nodes)


def unstack(trees: Tree, number: int) -> Tree:
    return jax.tree.map(lambda array: array[number, ...], trees)


def capacity_for(n_nodes: Any) -> int:
    """Few sizes, so that programs are shared, but finer ones where the padding would be large."""
    return round_up(n_nodes, 256, steps=1 if n_nodes <= 2**11 else 4)


def stack(trees: Sequence[Tree], capacity: int | None = None) -> Tree:
    """Stack compact trees of any sizes, padding with zeros."""
    sizes = np.array([int(tree.n_nodes) for tree in trees], np.int32)
    shape = len(trees), capacity or capacity_for(sizes.max())
    arrays = {
        name: aligned_zeros(shape + like.shape[1:], like.dtype)
        for name, like in node_arrays(expanded(trees[0])).items()
    }
    for i, tree in enumerate(map(expanded, trees)):
        for name, out in arrays.items():
            out[i, : sizes[i]] = getattr(tree, name)[: sizes[i]]
    return trees[0].replace(**arrays, n_nodes=sizes)


def divide_trees(joined: Tree, starts: NDArray) -> Iterator[Tree]:
    """Views of compact trees that lie end to end, whose children are numbered through them all."""
    arrays, ends = node_arrays(joined), np.append(starts, len(joined.left)).astype(np.int32)
    tables = {k: arrays.pop(k) for k in list(arrays) if isinstance(arrays[k], SparseTable)}
    # A tree's entries lie together, so a search finds where they start.
    firsts = {name: table.rows.searchsorted(ends) for name, table in tables.items()}
    for number, (start, end) in enumerate(itertools.pairwise(ends.tolist())):
        own: Any = {name: array[start:end] for name, array in arrays.items()}
        for name, table in tables.items():
            rows, *rest = (a[firsts[name][number] : firsts[name][number + 1]] for a in table[:3])
            rows -= start
            own[name] = SparseTable._make([rows, *rest, (end - start, table.shape[1])])
        # Each earlier tree has one node more than its splits' children.
        np.maximum(own["left"] - (start - number), 0, out=own["left"])
        own["n_nodes"] = np.asarray(end - start, np.int32)
        yield joined.replace(**own)


def keep_nodes(tree: Tree, nodes: NDArray, is_split: Bool[Any, " nodes"]) -> Tree:
    """The compact tree of these nodes, in breadth-first order, of which only some stay splits."""
    kept = map_nodes(lambda a: a.take(nodes) if isinstance(a, SparseTable) else a[nodes], tree)
    for name in SPLIT_FIELDS:
        if isinstance(field := getattr(kept, name), SparseTable):
            kept = kept.replace(**{name: field.only(is_split[field.rows])})
        else:
            field[~is_split] = 0
    return kept.replace(left=number_children(is_split), n_nodes=np.asarray(len(nodes), np.int32))


def cut_at_depth(tree: Tree, max_depth: int) -> Tree:
    """A compact tree as if grown with this limit."""
    nodes = np.flatnonzero(tree.depth <= max_depth)
    return keep_nodes(tree, nodes, ((tree.left > 0) & (tree.depth < max_depth))[nodes])


def decision_path(tree: Tree, leaves: NDArray) -> scipy.sparse.csr_matrix:
    """Which nodes each row passes, from the leaves that they reach."""
    parent = parents_of(tree.left)
    starts = np.concatenate([[0], np.cumsum(tree.depth[leaves] + 1)])
    nodes, node, place = np.zeros(starts[-1], np.intp), leaves, starts[1:] - 1
    while len(node):
        nodes[place] = node
        node, place = parent[node[node > 0]], place[node > 0] - 1
    return scipy.sparse.csr_matrix(
        (np.ones_like(nodes), nodes, starts), (len(leaves), len(tree.left))
    )


def join_slices(slices: Sequence[Tree]) -> Tree:
    """The compact tree of these runs of its nodes, whose children are numbered through them all."""
    starts = np.cumsum([0, *(len(part.left) for part in slices)], dtype=np.int32)

    def join(name: str) -> Any:
        parts = [getattr(part, name) for part in slices]
        if not isinstance(parts[0], SparseTable):
            return np.concatenate(parts)
        moved = (
            part._replace(rows=part.rows + start)
            for part, start in zip(parts, starts, strict=False)
        )
        entries = map(np.concatenate, zip(*(part[:3] for part in moved), strict=True))
        return SparseTable._make([*entries, (int(starts[-1]), parts[0].shape[1])])

    return slices[0].replace(
        **{name: join(name) for name in node_arrays(slices[0])}, n_nodes=np.asarray(starts[-1])
    )
