"""Shapley values of trees by whole-array operations, for accelerators.

It takes the integral of `shap_kernel.py` for many leaves and rows at once. A leaf's path is a row
of steps, and the steps that split on one feature are merged into the first of them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from jaxml._nodes.routes import Routes, child_by, keys_of
from jaxml._nodes.table import Categories, Tree, parents_of, with_unseen_as_missing
from jaxml._numerics import divide
from jaxml._runtime import block_rows, memory_errors, pad_rows, placed_block, round_up

_BYTES_AT_ONCE = 2**28
_ROWS_AT_ONCE = 64
_HELD_AT_ONCE = 2**23
"""How many of the results wait on the device."""


class Paths(NamedTuple):
    """Nodes are numbered as in the routes. A short path ends in steps on no feature."""

    parent: Int[Any, "leaves steps"]
    node: Int[Any, "leaves steps"]
    feature: Int[Any, "leaves steps"]
    share: Float[Any, "leaves steps"]
    """Of the parent's weight."""
    value: Float[Any, "leaves outputs"]


def _paths(tree: Tree, value: NDArray, root: int, n_steps: int) -> Paths:
    parent_of = parents_of(tree.left)
    chain = [np.flatnonzero(tree.left == 0)]
    for _ in range(n_steps):
        chain.append(parent_of[chain[-1]])
    node, parent, weight = np.stack(chain[:-1], 1), np.stack(chain[1:], 1), np.asarray(tree.weight)
    share = np.divide(
        weight[node], weight[parent], out=np.zeros(node.shape), where=weight[parent] > 0
    )
    feature = np.where(node > 0, np.asarray(tree.feature)[parent], tree.n_features)
    return Paths(root + parent, root + node, feature, share, value[chain[0]])


@partial(jax.jit, static_argnames=("categories", "n_points"), donate_argnums=0)
def add_leaves(
    total: Float[Array, "rows features outputs"],
    paths: Paths,
    routes: Routes,
    X: Array,
    categories: Categories,
    n_points: int,
) -> Array:
    keys = keys_of(with_unseen_as_missing(X, categories))
    follows = jax.vmap(lambda row: child_by(routes, row.__getitem__, paths.parent) == paths.node)(
        keys
    )
    same = paths.feature[:, :, None] == paths.feature[:, None, :]
    counts = ~jnp.tril(same, -1).any(2) & (paths.feature < X.shape[1])
    merged: Bool[Array, "leaves steps steps"] = same & counts[:, :, None]
    z = jnp.where(merged, paths.share[:, None, :], 1.0).prod(2)
    o = ~(merged & ~follows[:, :, None, :]).any(3)

    def add_point(integral: Array, point: Any) -> tuple[Array, None]:
        factor = z + (o - z) * point[0]
        return integral + point[1] * divide(factor.prod(2, keepdims=True), factor), None

    points, weights = np.polynomial.legendre.leggauss(n_points)
    integral = lax.scan(add_point, jnp.zeros(o.shape), ((points + 1) / 2, weights / 2))[0]
    credit = ((o - z) * integral)[..., None] * paths.value[:, None, :]
    return total.at[:, paths.feature].add(credit, mode="drop")


def count_leaves_at_once(n_rows: int, n_steps: int, n_values: int) -> int:
    """For each row and step, a leaf takes its credits, a flag for each step and a few floats."""
    return max(_BYTES_AT_ONCE // (n_rows * n_steps * (8 * n_values + n_steps + 32)), 1)


def shap_on_device(
    trees: Sequence[Tree],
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
