"""The splits of any number of trees, packed so that a step reads one record and takes no branch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Int

from jaxml._nodes.sparse import left_levels
from jaxml._nodes.table import Tree
from jaxml._numerics import MISSING_KEY, from_key, level_bit, namespace, signed_key, widen

LEAF = 0x7FF8 << 48
"""A leaf's limit is this or more, which is above the key of every number."""


class LevelTables(NamedTuple):
    """A hash table for each categorical split, of the levels that do not follow missing values."""

    places: Int[Any, " nodes"]
    """`first << 32 | mask << 1 | 1`, or zero at any other node."""
    entries: Int[Any, " entries"]
    """`word << 32 | bits`, at `first + (word & mask)`, for the 32 levels from `32 * word` on."""


class Routes(NamedTuple):
    """Nodes are numbered through all the trees. A leaf is its own left child."""

    records: Int[Any, " 2*nodes"]
    """Each node's limit, and `left << 32 | feature << 1 | missing_left`."""
    levels: LevelTables | None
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
    records = jnp.stack(records_of(*map(jnp.ravel, fields)), axis=-1).ravel()  # type: ignore[arg-type]
    return Routes(records, _whole_tables(trees) if n_words else None, roots.astype(jnp.int32))


def _whole_tables(trees: Tree) -> LevelTables:
    n_words, categorical = trees.levels.shape[-1], trees.threshold.ravel() == -jnp.inf
    firsts = jnp.arange(len(categorical), dtype=jnp.int64) * n_words
    words = jnp.arange(n_words, dtype=jnp.int64) << 32 | left_levels(
        trees.levels, trees.missing_left
    )
    return LevelTables((firsts << 32 | 2**31 - 1) * categorical, words.ravel())


def child(routes: Routes, key_of: Callable[[Any], Any], node: Int[Any, "*rows"]) -> Any:
    """Where rows go from their nodes, given the `order_key` of a feature. At a leaf they stay."""
    at = node.astype("uint32") * 2
    limit, packed = routes.records[at], routes.records[at + 1]
    key, missing_left = key_of(packed.astype("uint32") >> 1), packed & 1
    # Adding the flag wraps the key of a missing value round, from the highest to the lowest.
    goes_right = key + missing_left > limit
    if routes.levels is not None:
        xp, place = namespace(key), routes.levels.places[node]
        known = (place != 0) & (key != MISSING_KEY)
        level = from_key(key * known).astype("int32")
        entry = routes.levels.entries[(place >> 32) + (level >> 5 & place >> 1)]
        listed = known & (entry >> 32 == level >> 5) & (entry & level_bit(level) != 0)
        goes_right = xp.where(place != 0, listed == missing_left, goes_right)
    return (packed >> 32).astype("int32") + goes_right
