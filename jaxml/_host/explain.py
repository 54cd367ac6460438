"""SHAP values of compact trees, by a kernel on a CPU and by whole arrays elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from jaxml._compact import CompactTree
from jaxml._host.predict import block_rows, for_blocks, placed_block
from jaxml._nodes import (
    SHAP_ROWS,
    Paths,
    Quadrature,
    Routes,
    ShapSizes,
    add_leaves,
    add_up_shap,
    keys_of,
    new_shap_memory,
    with_level_codes,
)
from jaxml._numerics import round_up
from jaxml._runtime import (
    Kernel,
    Program,
    aligned_zeros,
    capacity,
    memory_errors,
    on_host,
    pad_rows,
    with_room,
)

_LEAST_VECTORS = 2**14
_USUAL_VECTORS = 2**17
_MOST_VECTORS = 2**22
_SHAP = Program(add_up_shap, about="SHAP values", is_kernel=True)
_BYTES_AT_ONCE = 2**28
_ROWS_AT_ONCE = 64
_HELD_AT_ONCE = 2**23
"""How many of the results wait on the device."""


def _quadrature(n_points: NDArray, n_trees: int) -> Quadrature:
    most = int(n_points.max())
    points, weights = (with_room(most * (most + 1) // 2, 2**14, "float64") for _ in range(2))
    for n in set(n_points.tolist()):
        nodes, sizes = np.polynomial.legendre.leggauss(n)
        rule = slice(n * (n - 1) // 2, n * (n + 1) // 2)
        points[rule], weights[rule] = (nodes + 1) / 2, sizes / 2
    return Quadrature(points, weights, pad_rows(n_points, n_trees, "int32"))


def shap_on_host(
    trees: Sequence[CompactTree], routes: Routes, X: Any, n_threads: int
) -> Float[NDArray, "rows features outputs"]:
    """The sum over compact trees. `routes` are theirs, and hold the values to explain."""
    (n_rows, n_features), n_values = X.shape, trees[0].value.shape[1]
    depths = np.array([tree.depth.max() for tree in trees], np.int64)
    n_used = [len(np.unique(tree.feature[tree.left > 0])) for tree in trees]
    n_points = np.maximum((np.minimum(depths, n_used) + 1) // 2, 1)
    per_output = max(int(((depths + 1) * n_points).max()), n_features)
    if per_output > _MOST_VECTORS:
        raise ValueError(
            f"SHAP values would need too much memory for {n_features:,} columns and a depth of "
            f"{depths.max():,}. Lower max_depth, or use fewer columns."
        )
    # Each call visits every node, so it takes as many outputs as a modest memory holds.
    step = min(n_values, max(_USUAL_VECTORS // per_output, 1))
    room, n_nodes = (
        capacity(step * per_output, _LEAST_VECTORS),
        sum(len(tree.left) for tree in trees),
    )
    weight = with_room(len(routes.records) // 2, 1, "float64")
    np.concatenate([tree.weight for tree in trees], out=weight[:n_nodes])
    shared = on_host((weight, _quadrature(n_points, len(routes.roots))))
    kernel = Kernel(_SHAP, new_shap_memory, room)
    result = np.empty((n_rows, n_features, n_values))

    def explain(rows: slice, block: NDArray) -> None:
        keys = aligned_zeros((room, SHAP_ROWS), "int64", cleared=False)
        keys[:n_features] = 0
        block = with_level_codes(block, trees[0].categories)
        keys[:n_features, : len(block)] = keys_of(block).T
        with kernel.borrowed() as call:
            for first in range(0, n_values, step):
                out = result[rows, :, first : first + step]
                sizes = ShapSizes(
                    *np.array([len(trees), n_features, first, out.shape[2]], np.int32)
                )
                found = np.asarray(call(routes, *shared, keys.ravel(), sizes).values)
                found = found[: out[0].size * SHAP_ROWS].reshape(n_features, -1, SHAP_ROWS)
                out[...] = found.transpose(2, 0, 1)[: len(block)]
                del found  # A view of the memory would make the next call copy it.

    for_blocks(explain, X, SHAP_ROWS, n_threads)
    return result


def _paths(tree: CompactTree, value: NDArray, root: int, n_steps: int) -> Paths:
    parent_of = tree.parents()
    chain = [np.flatnonzero(tree.left == 0)]
    for _ in range(n_steps):
        chain.append(parent_of[chain[-1]])
    node, parent, weight = np.stack(chain[:-1], 1), np.stack(chain[1:], 1), np.asarray(tree.weight)
    share = np.divide(
        weight[node], weight[parent], out=np.zeros(node.shape), where=weight[parent] > 0
    )
    feature = np.where(node > 0, np.asarray(tree.feature)[parent], tree.n_features)
    return Paths(root + parent, root + node, feature, share, value[chain[0]])


def count_leaves_at_once(n_rows: int, n_steps: int, n_values: int) -> int:
    """For each row and step, a leaf takes its credits, a flag for each step and a few floats."""
    return max(_BYTES_AT_ONCE // (n_rows * n_steps * (8 * n_values + n_steps + 32)), 1)


def shap_on_device(
    trees: Sequence[CompactTree],
    values: Callable[[], Iterator[NDArray]],
    routes: Routes,
    X: Any,
    device: jax.Device,
) -> Float[NDArray, "rows features outputs"]:
    """The sum over compact trees, with these values at their nodes. `routes` are theirs."""
    (n_rows, n_features), n_values = X.shape, trees[0].value.shape[1]
    n_steps = round_up(max(int(tree.depth.max()) for tree in trees), 4, steps=2)
    step = min(block_rows(max(n_features, n_steps) * n_values), _ROWS_AT_ONCE)
    n_leaves = round_up(sum(len(tree.left) // 2 + 1 for tree in trees), 256)
    size, roots = (
        min(count_leaves_at_once(step, n_steps, n_values), n_leaves),
        np.asarray(routes.roots),
    )
    n_points = (min(n_steps, n_features) + 1) // 2
    add = partial(add_leaves, categories=trees[0].categories, n_points=n_points)
    result = np.empty((n_rows, n_features, n_values))

    def explain(starts: range) -> None:
        """Several blocks of rows share the work of finding the paths."""
        blocks = [placed_block(X, start, step, device) for start in starts]
        totals = [jnp.zeros((step, n_features, n_values), device=device) for _ in starts]
        by_tree = map(partial(_paths, n_steps=n_steps), trees, values(), roots)
        for paths in _in_runs_of(size, by_tree):
            paths = jax.device_put(paths, device)
            pairs = zip(totals, blocks, strict=True)
            # Waiting keeps the host from queueing more paths than the device has room for.
            totals = jax.block_until_ready([add(own, paths, routes, rows) for own, rows in pairs])
        for start, total in zip(starts, totals, strict=True):
            result[start : start + step] = np.asarray(total)[: n_rows - start]

    starts, n_blocks = range(0, n_rows, step), max(_HELD_AT_ONCE // result[0].size // step, 1)
    with memory_errors("Explain with device='cpu'."):
        for first in range(0, len(starts), n_blocks):
            explain(starts[first : first + n_blocks])
    return result


def _in_runs_of(size: int, parts: Iterator[Paths]) -> Iterator[Paths]:
    """The last run is filled up with leaves of no value."""
    rest = None
    for part in parts:
        rest = (
            part if rest is None else Paths._make(map(np.concatenate, zip(rest, part, strict=True)))
        )
        while len(rest.node) >= size:
            yield Paths._make(array[:size] for array in rest)
            rest = Paths._make(array[size:] for array in rest)
    if rest and len(rest.node):
        yield Paths._make(pad_rows(array, size) for array in rest)
