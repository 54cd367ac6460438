"""The compact tree."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int, UInt
from numpy.typing import NDArray

from jaxml._nodes import (
    SPLIT_FIELDS,
    Categories,
    Nodes,
    SparseTable,
    Tree,
    expanded,
    flipped_levels,
    map_nodes,
    node_arrays,
    number_children,
)
from jaxml._numerics import round_up
from jaxml._runtime import aligned_zeros


@dataclass(frozen=True)
class CompactTree(Nodes):
    """A `Tree` with no unused slot, and no room for the classes or levels that a node lacks."""

    value: Float[NDArray, "nodes outputs"] | SparseTable
    """Sparse for a classifier."""
    levels: UInt[NDArray, "nodes 0"] | SparseTable
    """Sparse, with the levels that do not go the way of missing values, if there are categories."""

    @classmethod
    def of(cls, tree: Nodes) -> "CompactTree":
        if not isinstance(tree, CompactTree):
            n_nodes = np.asarray(tree.n_nodes)
            used: Any = {
                name: np.asarray(array)[:n_nodes] for name, array in node_arrays(tree).items()
            }
            tree = cls(**vars(tree) | used | {"n_nodes": n_nodes})
        if isinstance(tree.levels, np.ndarray) and tree.levels.shape[1]:
            tree = tree.replace(levels=SparseTable.of(flipped_levels(tree, tree.levels)))
        if isinstance(tree.value, np.ndarray) and tree.classifier:
            tree = tree.replace(value=SparseTable.of(tree.value))
        return tree

    def padded(self, n_slots: int | None = None) -> Tree:
        return unstack(stack([self], n_slots), 0)

    def parents(self) -> Int[NDArray, " nodes"]:
        """The root is its own."""
        return np.append(0, np.flatnonzero(self.left).repeat(2))

    def keep_nodes(self, nodes: Int[NDArray, " kept"], is_split: Bool[NDArray, " kept"]) -> Self:
        """The tree of these nodes, in breadth-first order, of which only some stay splits."""
        kept = map_nodes(lambda a: a.take(nodes) if isinstance(a, SparseTable) else a[nodes], self)
        for name in SPLIT_FIELDS:
            if isinstance(field := getattr(kept, name), SparseTable):
                kept = kept.replace(**{name: field.only(is_split[field.rows])})
            else:
                field[~is_split] = 0
        n_nodes = np.asarray(len(nodes), np.int32)
        return kept.replace(left=number_children(is_split), n_nodes=n_nodes)

    def cut_at_depth(self, max_depth: int) -> Self:
        """As if it had been grown with this limit."""
        nodes = np.flatnonzero(self.depth <= max_depth)
        return self.keep_nodes(nodes, ((self.left > 0) & (self.depth < max_depth))[nodes])

    def with_categories(self, categories: Categories) -> Self:
        """For columns that have gained levels. Those go the way of missing values."""
        if not isinstance(self.levels, SparseTable):
            return self
        shape = len(self.left), -(-max(n for _, n in categories) // 32)
        return self.replace(categories=categories, levels=self.levels._replace(shape=shape))

    def decision_path(self, leaves: Int[NDArray, " rows"]) -> scipy.sparse.csr_matrix:
        """Which nodes each row passes, from the leaves that they reach."""
        parent, starts = self.parents(), np.append(0, np.cumsum(self.depth[leaves] + 1))
        nodes, node, place = np.zeros(starts[-1], np.intp), leaves, starts[1:] - 1
        while len(node):
            nodes[place] = node
            node, place = parent[node[node > 0]], place[node > 0] - 1
        shape = len(leaves), len(self.left)
        return scipy.sparse.csr_matrix((np.ones_like(nodes), nodes, starts), shape)


def unstack(trees: Tree, number: int) -> Tree:
    return jax.tree.map(lambda array: array[number, ...], trees)


def capacity_for(n_nodes: Any) -> int:
    """Few sizes, so that programs are shared, but finer ones where the padding would be large."""
    return round_up(n_nodes, 256, steps=1 if n_nodes <= 2**11 else 4)


def stack(trees: Sequence[CompactTree], capacity: int | None = None) -> Tree:
    """Stack compact trees of any sizes, padding with zeros."""
    sizes = np.array([int(tree.n_nodes) for tree in trees], np.int32)
    shape = len(trees), capacity or capacity_for(sizes.max())
    arrays: Any = {
        name: aligned_zeros(shape + like.shape[1:], like.dtype)
        for name, like in node_arrays(expanded(trees[0])).items()
    }
    for i, tree in enumerate(map(expanded, trees)):
        for name, out in arrays.items():
            out[i, : sizes[i]] = getattr(tree, name)[: sizes[i]]
    return Tree(**vars(trees[0]) | arrays | {"n_nodes": sizes})


def divide_trees(joined: Nodes, starts: NDArray) -> Iterator[CompactTree]:
    """Views of compact trees that lie end to end, whose children are numbered through them all."""
    arrays, ends = node_arrays(joined), np.append(starts, [len(joined.left)]).astype(np.int32)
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
        yield CompactTree(**vars(joined) | own)


def join_slices(slices: Sequence[CompactTree]) -> CompactTree:
    """The compact tree of these runs of its nodes."""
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
