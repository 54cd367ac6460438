"""Node tables that are held as NumPy arrays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._nodes.table import SPLIT_FIELDS, Tree, map_nodes, node_arrays
from jaxml._nodes.walk import Routes, routes_of
from jaxml._numerics import x64
from jaxml._runtime import aligned_zeros, in_threads, round_up

_BYTES_AT_ONCE = 2**24


def trim(tree: Tree) -> Tree:
    n_nodes = np.asarray(tree.n_nodes)
    return map_nodes(lambda array: np.asarray(array)[:n_nodes], tree).replace(n_nodes=n_nodes)


def unstack(trees: Tree, number: int) -> Tree:
    return jax.tree.map(lambda array: array[number, ...], trees)


def capacity_for(n_nodes: Any) -> int:
    """Few sizes, so that programs are shared, but finer ones where the padding would be large."""
    return round_up(n_nodes, 256, steps=1 if n_nodes <= 2**11 else 4)


def stack(
    trees: Sequence[Tree],
    capacity: int | None = None,
    map_parts: Callable[..., Iterable[Any]] = map,
) -> Tree:
    """Stack trees of any sizes, padding with zeros."""
    sizes = np.array([int(tree.n_nodes) for tree in trees], np.int32)
    shape = len(trees), capacity or capacity_for(sizes.max())
    arrays = {
        name: aligned_zeros(shape + like.shape[1:], like.dtype)
        for name, like in node_arrays(trees[0]).items()
    }

    def copy(numbers: NDArray) -> None:
        for name, out in arrays.items():
            for i in numbers:
                out[i, : sizes[i]] = getattr(trees[i], name)[: sizes[i]]

    n_parts = min(1 + sum(a.nbytes for a in arrays.values()) // _BYTES_AT_ONCE, len(trees))
    list(map_parts(copy, np.array_split(np.arange(len(trees)), n_parts)))
    return trees[0].replace(**arrays, n_nodes=sizes)


def pad(tree: Tree, least: int = 1024) -> Tree:
    """A table of one of very few sizes, for the programs that prune."""
    return unstack(stack([tree], max(least, 4 ** -(-int(tree.n_nodes).bit_length() // 2))), 0)


def cut_at_depth(trees: Tree, max_depth: int) -> Tree:
    """The stacked trees as if grown with this limit. The tables keep their size."""
    used = (trees.depth <= max_depth) & (np.arange(trees.left.shape[1]) < trees.n_nodes[:, None])
    split = trees.depth < max_depth
    arrays = {}
    for name, array in node_arrays(trees).items():
        keep = split if name in SPLIT_FIELDS else used
        arrays[name] = aligned_zeros(array.shape, array.dtype)
        np.copyto(arrays[name], array, where=np.expand_dims(keep, tuple(range(2, array.ndim))))
    return trees.replace(**arrays, n_nodes=used.sum(1, dtype=np.int32))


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


class HeldTrees:
    """Stacked trees in NumPy, which any device can use, and whatever is derived from them.

    A single tree is a stack of one.
    """

    def __init__(self, arrays: Tree) -> None:
        self.arrays = arrays
        self.cache: dict[Any, Any] = {}

    def on(self, device: jax.Device) -> Tree:
        if device not in self.cache:
            self.cache[device] = x64(jax.device_put)(self.arrays, device)
        return self.cache[device]

    def routes(self, device: jax.Device) -> Routes:
        if ("routes", device) not in self.cache:
            self.cache["routes", device] = x64(routes_of)(self.on(device))
        return self.cache["routes", device]

    def __len__(self) -> int:
        return len(self.arrays.n_nodes)

    def __iter__(self) -> Iterator[Tree]:
        return (trim(unstack(self.arrays, number)) for number in range(len(self)))

    @classmethod
    def of(cls, trees: list[Tree], n_threads: int = 1) -> "HeldTrees":
        return cls(stack(trees, map_parts=partial(in_threads, n_threads)))

    def part(self, start: int, stop: int) -> "HeldTrees":
        return HeldTrees(jax.tree.map(lambda array: array[start:stop], self.arrays))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (list(self),)
