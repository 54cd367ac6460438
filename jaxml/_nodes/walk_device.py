"""Calling the GPU's walk from the host, for a block of rows and a group of trees at a time."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._nodes.host_routes import host_routes
from jaxml._nodes.routes import Routes, count_values, leaf_value
from jaxml._nodes.sparse import SparseTable
from jaxml._nodes.table import Categories, Tree
from jaxml._nodes.walk import descend
from jaxml._runtime import by_blocks, round_up

_TREES_AT_ONCE = 128
_LEAST_RECORDS = 2**16


@partial(jax.jit, static_argnames="categories")
def _leaves(routes: Routes, X: Array, categories: Categories) -> Int[Array, "rows trees"]:
    return descend(categories, routes, X).T


@partial(jax.jit, static_argnames=("categories", "n_listed"), donate_argnums=0)
def add_trees(
    total: Float[Array, "rows outputs"],
    routes: Routes,
    n_trees: Int[Array, ""],
    X: Float[Array, "rows features"],
    categories: Categories,
    n_listed: int,
) -> Float[Array, "rows outputs"]:
    """Add the values of the first `n_trees`, whose leaves list up to `n_listed` outputs each.

    They are added tree by tree, as on a CPU, so that every device rounds alike.
    """
    limits = routes.records[2 * (descend(categories, routes, X) + routes.roots[:, None])]
    rows, k = jnp.arange(len(X))[:, None], jnp.arange(n_listed, dtype=jnp.int32)

    def add_tree(number: Array, total: Array) -> Array:
        limit = limits[number][:, None]
        output, value = leaf_value(routes, limit, k)
        listed = (k < count_values(limit)) & (number < n_trees)
        column = jnp.where(listed, output, total.shape[1] + k)
        return total.at[rows, column].add(value, mode="drop", unique_indices=True)

    return lax.fori_loop(0, len(limits), add_tree, total)


def _most_listed(tree: Tree) -> int:
    """How many outputs are not zero, in the leaf that has most."""
    if not isinstance(tree.value, SparseTable):
        return tree.value.shape[1]
    return int(np.bincount(tree.value.rows, minlength=len(tree.left))[tree.left == 0].max())


class DeviceWalk:
    """Compact trees on a device, as the same routes that a CPU walks."""

    def __init__(self, trees: list[Tree], votes: bool, device: jax.Device) -> None:
        routes, self.n_trees = host_routes(trees, votes, _LEAST_RECORDS), len(trees)
        self.device, self.categories = device, trees[0].categories
        self.routes = jax.device_put(routes, device)
        self.n_values = trees[0].value.shape[1]
        most = 1 if votes else max(map(_most_listed, trees))
        self.n_listed = min(round_up(most, 1), self.n_values)

        self.size = min(round_up(len(trees), 1), _TREES_AT_ONCE)
        # The last group is filled up with the first tree, whose root is zero.
        roots = routes.roots[: len(trees) + -len(trees) % self.size].reshape(-1, self.size)
        self.groups = {
            number * self.size: self.routes._replace(roots=jax.device_put(own, device))
            for number, own in enumerate(roots)
        }
        """By the number of their first tree."""

    def leaves(self, X: Any) -> Int[NDArray, "trees rows"]:
        leaves = np.empty((len(self.groups) * self.size, X.shape[0]), np.int32)
        for first, routes in self.groups.items():
            walk = partial(_leaves, routes, categories=self.categories)
            by_blocks(walk, X, leaves[first : first + self.size].T, self.device)
        return leaves[: self.n_trees]

    def totals(self, X: Any) -> Float[NDArray, "rows outputs"]:
        def add_up(block: Array) -> Array:
            total = jnp.zeros((len(block), self.n_values), device=self.device)
            for first, routes in self.groups.items():
                n_trees = np.int32(self.n_trees - first)
                total = add_trees(total, routes, n_trees, block, self.categories, self.n_listed)
            return total

        return by_blocks(add_up, X, np.empty((X.shape[0], self.n_values)), self.device)
