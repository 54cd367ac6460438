"""Node tables that are held as NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._nodes.sparse import SparseTable, expanded
from jaxml._nodes.table import SPLIT_FIELDS, Tree, map_nodes, node_arrays, number_children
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


def pad(tree: Tree, least: int = 1024) -> Tree:
    """A table of one of very few sizes, for the programs that prune."""
    return unstack(stack([tree], max(least, 4 ** -(-int(tree.n_nodes).bit_length() // 2))), 0)


def keep_nodes(tree: Tree, nodes: NDArray, is_split: NDArray) -> Tree:
    """The compact tree of just these nodes, in ascending order, with the others' parents as leaves."""
    value: Any = tree.value
    kept = map_nodes(lambda array: array[nodes], tree.replace(value=None))
    for name in SPLIT_FIELDS:
        getattr(kept, name)[~is_split] = 0
    value = value.take(nodes) if isinstance(value, SparseTable) else value[nodes]
    n_nodes = np.asarray(len(nodes), np.int32)
    return kept.replace(value=value, left=number_children(is_split), n_nodes=n_nodes)


def cut_at_depth(tree: Tree, max_depth: int) -> Tree:
    """A compact tree as if grown with this limit."""
    nodes = np.flatnonzero(tree.depth <= max_depth)
    return keep_nodes(tree, nodes, ((tree.left > 0) & (tree.depth < max_depth))[nodes])


def decision_path(tree: Tree, leaves: NDArray) -> scipy.sparse.csr_matrix:
    """Which nodes each row passes, from the leaves that they reach."""
    parent = np.concatenate([[0], np.repeat(np.flatnonzero(tree.left), 2)])
    starts = np.concatenate([[0], np.cumsum(tree.depth[leaves] + 1)])
    nodes, node, place = np.zeros(starts[-1], np.intp), leaves, starts[1:] - 1
    while len(node):
        nodes[place] = node
        node, place = parent[node[node > 0]], place[node > 0] - 1
    return scipy.sparse.csr_matrix(
        (np.ones_like(nodes), nodes, starts), (len(leaves), len(tree.left))
    )
