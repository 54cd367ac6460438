"""Passes over a fitted tree, level by level, so that the work follows its size.

The rules are written on these. For a compact tree they run in NumPy, and nothing is compiled.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int
from numpy.typing import NDArray

from jaxml._compact import CompactTree
from jaxml._nodes import SPLIT_FIELDS, AnyTree, Nodes, map_nodes, number_children, zero_unless
from jaxml._numerics import AnyArray, namespace, scattered, take

_WINDOW = 512


def nodes_of(tree: Nodes) -> Int[Array, " nodes"]:
    return namespace(tree.left).arange(len(tree.left), dtype="int32")


def parents(tree: Nodes) -> Int[Array, " nodes"]:
    """Each node's parent. The root is its own."""
    # Children come in pairs, and a leaf writes its zero to the place before the first pair's.
    by_pair = scattered(len(tree.left), (tree.left + 1) // 2, nodes_of(tree) * (tree.left > 0))
    return by_pair[(nodes_of(tree) + 1) // 2]


def _window(tree: Nodes) -> Int[Array, " window"]:
    return jnp.arange(min(_WINDOW, len(tree.left)), dtype=jnp.int32)


def _sweep_on_host(tree: Nodes, update: Callable[..., Any], values: Any, up: bool) -> Any:
    nodes, values = np.flatnonzero(tree.left if up else tree.depth), values.copy()
    levels = np.split(nodes, np.flatnonzero(np.diff(tree.depth[nodes])) + 1)
    for level in reversed(levels) if up else levels:
        values[level] = update(level, values)
    return values


def _sweep(tree: Nodes, update: Callable[[Array, Array], Array], values: Array, up: bool) -> Array:
    if isinstance(values, np.ndarray):
        return _sweep_on_host(tree, update, values, up)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, values = state
        count = done + _window(tree)
        nodes = tree.n_nodes - 1 - count if up else count
        depth = take(tree.depth, nodes)
        level = (count < tree.n_nodes) & (depth == depth[0])
        changed = level & (take(tree.left, nodes) > 0 if up else nodes > 0)
        index = jnp.where(changed, nodes, len(values))
        values = values.at[index].set(update(nodes, values), mode="drop")
        return done + level.sum(dtype=jnp.int32), values

    return lax.while_loop(lambda s: s[0] < tree.n_nodes, step, (jnp.int32(0), values))[1]


def upward(tree: Nodes, update: Callable[[Array, Array, Array], Array], values: Array) -> Array:
    """Set each split's value to `update(node, left child's value, right child's value)`."""

    def from_children(nodes: Array, values: Array) -> Array:
        left = take(tree.left, nodes)
        return update(nodes, take(values, left), take(values, left + 1))

    return _sweep(tree, from_children, values, up=True)


def downward(tree: Nodes, update: Callable[[Array, Array], Array], values: Array) -> Array:
    """Set the value of each node but the root to `update(node, parent's value)`."""
    parent = parents(tree)
    return _sweep(
        tree, lambda nodes, v: update(nodes, take(v, take(parent, nodes))), values, up=False
    )


def _rebuild_on_host(tree: CompactTree, keep: NDArray, stand_in: AnyArray) -> Any:
    levels = [np.zeros(1, np.int32)]
    while len(splits := levels[-1][keep[levels[-1]]]):
        levels.append(stand_in[(tree.left[splits, None] + np.arange(2)).ravel()])
    order = np.concatenate(levels)
    depth = np.arange(len(levels), dtype=np.int32).repeat([*map(len, levels)])
    return tree.keep_nodes(order, keep[order]).replace(depth=depth)


def pruned(
    tree: AnyTree, keep: Bool[Array, " nodes"], stand_in: Int[Array, " nodes"] | None = None
) -> AnyTree:
    """The tree with only the splits in `keep`, and each child replaced by its `stand_in`."""
    keep = keep & (tree.left > 0)
    stand_in = nodes_of(tree) if stand_in is None else stand_in
    if isinstance(tree, CompactTree):
        return _rebuild_on_host(tree, np.asarray(keep), stand_in)

    def step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        head, tail, order, depth = state
        place = head + _window(tree)
        nodes = take(order, place)
        split = (place < tail) & keep[nodes]
        first = tail + 2 * (jnp.cumsum(split, dtype=jnp.int32) - 1)
        index = jnp.where(split, first, len(order))[:, None] + jnp.arange(2, dtype=jnp.int32)
        children = take(stand_in, tree.left[nodes, None] + jnp.arange(2, dtype=jnp.int32))
        order = order.at[index].set(children, mode="drop")
        depth = depth.at[index].set(take(depth, place)[:, None] + 1, mode="drop")
        return jnp.minimum(place[-1] + 1, tail), first[-1] + 2, order, depth

    blank = jnp.zeros_like(tree.left)
    state = jnp.int32(0), jnp.int32(1), blank, blank
    _, n_nodes, order, depth = lax.while_loop(lambda s: s[0] < s[1], step, state)
    splits = {name: zero_unless(keep, getattr(tree, name)) for name in SPLIT_FIELDS}
    used = nodes_of(tree) < n_nodes
    tree = map_nodes(lambda array: zero_unless(used, take(array, order)), tree.replace(**splits))
    return tree.replace(left=number_children(tree.left > 0), depth=depth, n_nodes=n_nodes)
