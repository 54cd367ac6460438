"""The splits of any number of trees, packed so that a step reads one record and takes no branch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int, UInt

from jaxml._nodes.table import Tree
from jaxml._numerics import MISSING_KEY, from_key, level_bit, namespace, signed_key, widen

LEAF = 0x7FF8 << 48
"""A leaf's limit is this or more, which is above the key of every number."""


class Routes(NamedTuple):
    """Nodes are numbered through all the trees. A leaf is its own left child."""

    records: Int[Any, " 2*nodes"]
    """Each node's limit, and `left << 32 | feature << 1 | missing_left`."""
    levels: UInt[Any, " nodes*words"] | None
    n_words: Int[Any, ""]
    roots: Int[Any, " trees"]


def records_of(
    left: Any, feature: Any, threshold: Any, missing_left: Any, root: Any, first: int = 0
) -> tuple[Int[Any, " nodes"], Int[Any, " nodes"]]:
    """The two halves of each record, for nodes numbered from `first`. Takes NumPy arrays too."""
    xp, split = namespace(left), left > 0
    # A leaf sends every row left, whether its value is missing or not.
    flag = (missing_left | ~split).astype("int64")
    left = xp.where(split, root + left, first + xp.arange(len(left)))
    limit = xp.where(split, signed_key(threshold) + flag, LEAF)
    return limit, left << 32 | feature.astype("int64") << 1 | flag


@jax.jit
def routes_of(trees: Tree) -> Routes:
    """Of stacked trees."""
    n_trees, n_slots, n_words = trees.levels.shape
    roots = jnp.arange(n_trees, dtype=jnp.int64) * n_slots
    threshold = widen(lax.stop_gradient(trees.threshold))
    fields = trees.left, trees.feature, threshold, trees.missing_left, jnp.repeat(roots, n_slots)
    records = jnp.stack(records_of(*map(jnp.ravel, fields)), axis=-1).ravel()
    levels = trees.levels.ravel() if n_words else None
    return Routes(records, levels, jnp.int64(n_words), roots.astype(jnp.int32))


def child(routes: Routes, key_of: Callable[[Array], Array], node: Int[Array, "*rows"]) -> Array:
    """Where rows go from their nodes, given the `order_key` of a feature. At a leaf they stay."""
    at = node.astype(jnp.uint32) * 2
    limit, packed = routes.records[at], routes.records[at + 1]
    key = key_of(packed.astype(jnp.uint32) >> 1)
    # Adding the flag wraps the key of a missing value round, from the highest to the lowest.
    goes_right = key + (packed & 1) > limit
    if routes.levels is not None:
        level = from_key(key).astype(jnp.int32)
        word = routes.levels[node * routes.n_words + jnp.clip(level >> 5, 0, routes.n_words - 1)]
        goes_right &= (word & level_bit(level) == 0) | (key == MISSING_KEY)
    return (packed >> 32).astype(jnp.int32) + goes_right
