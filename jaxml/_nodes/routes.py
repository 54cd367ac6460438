"""The splits of any number of trees, packed so that a step reads one record and takes no branch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, Shaped, UInt

from jaxml._nodes.table import Categories, Tree, is_level, left_levels
from jaxml._numerics import AnyArray, from_key, level_bit, namespace, order_key, signed_key, widen

LEAF = -1 << 51
"""A leaf's limit has these bits set, which puts it above the key of every number."""
COUNT_SHIFT = 31
"""In the routes of compact trees, a leaf's limit is `LEAF | count << COUNT_SHIFT | first`. From
`first` on, the records hold `count` pairs, at least one, of an output and the bits of its value."""
_SIGN = -(2**63)
_PARTS = 16
_WORD_BITS = 10
_LAST_WORD = 2**_WORD_BITS - 1
_ONE = 1023 << 52
"""The bits of 1.0."""


class LevelTables(NamedTuple):
    """A hash table for each categorical split, of the levels that do not follow missing values.

    A step clears from the row's key the bits of the entry that it finds, and then compares as at
    any node. Of a level that the entry lists, that leaves just the key of the threshold, -inf.
    """

    places: Int[AnyArray, " nodes"]
    """`level_place`, or zero at any other node."""
    entries: Int[AnyArray, " entries"]
    """`level_entry`. The first is zero."""


def _code(word: Any, levels: Any) -> Int[AnyArray, "*shape"]:
    """For some of the 32 levels from `32 * word` on. No word's bits are all among another's."""
    return (levels.astype("int64") << _WORD_BITS | _LAST_WORD - word) << _WORD_BITS | word


def level_entry(word: Int[AnyArray, "*shape"], levels: UInt[AnyArray, "*shape"]) -> Any:
    return _code(word, levels) | _SIGN | _ONE & ~(1 << 52)


def level_place(first: Any, mask: Any, missing_left: Any) -> Int[AnyArray, "*nodes"]:
    """Of a table that has each word's entry at `first + (word & mask)`."""
    return missing_left.astype("int64") << 63 | first << 32 | mask


def with_level_codes(X: Shaped[AnyArray, "rows features"], categories: Categories) -> AnyArray:
    """The table as routes read it. A level becomes a float64 whose mantissa is its `_code`.

    One that is missing or unseen becomes 2.0, which has a bit that no entry clears.
    """
    if not categories:
        return X
    X, xp, (columns, n_levels) = widen(X), namespace(X), np.transpose(categories)
    known = is_level(given := X[:, columns], n_levels)
    level = xp.where(known, given, 0).astype("int64")
    codes = xp.where(known, from_key(_ONE | _code(level >> 5, level_bit(level))), 2.0)
    if xp is jnp:
        return jnp.asarray(X).at[:, columns].set(codes)
    X[:, columns] = codes
    return X


class Routes(NamedTuple):
    """Nodes are numbered through all the trees. A leaf is its own left child."""

    records: Int[AnyArray, " 2*nodes"]
    """Each node's limit, and `left << 32 | test`. A test is `feature << 1 | missing_left`."""
    levels: LevelTables | None
    roots: Int[AnyArray, " trees"]


def records_of(
    left: Any, feature: Any, threshold: Any, missing_left: Any, root: Any, first: Any
) -> tuple[Int[AnyArray, " nodes"], Int[AnyArray, " nodes"]]:
    """The two halves of each record, for nodes numbered from `first`. Takes NumPy arrays too."""
    xp, split = namespace(left), left > 0
    # A leaf sends every row left, whether its value is missing or not.
    flag = (missing_left | ~split).astype("int64")
    left = xp.where(split, root + left, first + xp.arange(left.shape[-1]))
    limit = xp.where(split, signed_key(threshold) ^ _SIGN, LEAF)
    return limit, left << 32 | feature.astype("int64") << 1 | flag


@jax.jit
def routes_of(trees: Tree) -> Routes:
    """Of stacked trees. Most of their slots may be empty, so only those in use are packed."""
    n_trees, n_slots, n_words = trees.levels.shape
    roots, size = jnp.arange(n_trees, dtype=jnp.int64) * n_slots, -(-n_slots // _PARTS)
    fields = trees.left, trees.feature, lax.stop_gradient(trees.threshold), trees.missing_left

    def pack(part: Array, records: Array) -> Array:
        start = jnp.minimum(part * size, n_slots - size)
        left, feature, threshold, flag = (
            lax.dynamic_slice_in_dim(a, start, size, 1) for a in fields
        )
        limit, packed = records_of(
            left, feature, widen(threshold), flag, roots[:, None], roots[:, None] + start
        )
        pairs = jnp.where(jnp.arange(2) == 0, limit[..., None], packed[..., None])
        return lax.dynamic_update_slice_in_dim(records, pairs, start, 1)

    n_parts = jnp.minimum(trees.left.max() + 1, n_slots - 1) // size + 1
    records = lax.fori_loop(0 * n_parts, n_parts, pack, jnp.zeros((n_trees, n_slots, 2), jnp.int64))
    return Routes(
        records.ravel(), _whole_tables(trees) if n_words else None, roots.astype(jnp.int32)
    )


def _whole_tables(trees: Tree) -> LevelTables:
    n_words, categorical = trees.levels.shape[-1], trees.threshold.ravel() == -jnp.inf
    firsts = 1 + jnp.arange(len(categorical), dtype=jnp.int64) * n_words
    places = level_place(firsts, _LAST_WORD, trees.missing_left.ravel()) * categorical
    words = jnp.arange(n_words, dtype=jnp.int64)
    entries = level_entry(words, left_levels(trees.levels, trees.missing_left))
    return LevelTables(places, jnp.pad(entries.ravel(), (1, 0)))


def is_leaf(limit: Int[AnyArray, "*nodes"]) -> Any:
    return limit.astype("uint64") >= np.uint64(LEAF % 2**64)


def count_values(limit: Int[Array, "*leaves"]) -> Int[Array, "*leaves"]:
    return (limit - LEAF) >> COUNT_SHIFT


def leaf_value(
    routes: Routes, limit: Int[Array, "*leaves"], k: Any
) -> tuple[Int[Array, "*leaves"], Float[Array, "*leaves"]]:
    """The `k`th output that a leaf lists, and its value."""
    first = (limit & (2**COUNT_SHIFT - 1)).astype(jnp.int32) + 2 * k
    return routes.records[first], lax.bitcast_convert_type(routes.records[first + 1], jnp.float64)


def keys_of(x: Any) -> Int[AnyArray, "*shape"]:
    """Bits that, read as unsigned, order as the numbers do. A missing value has all set."""
    return order_key(x) ^ _SIGN


def sided(key: Int[AnyArray, "*rows"], test: Any) -> Int[AnyArray, "*rows"]:
    """The key, or zero for a missing value that the test sends left."""
    return key + ((key == -1) & (test & 1 == 1))


def child(routes: Routes, key_for: Callable[[Any], Any], node: Int[AnyArray, "*rows"]) -> Any:
    """Where rows go from their nodes, given the `sided` key for a test. At a leaf they stay."""
    at = node.astype("uint32") * 2
    limit, packed = routes.records[at], routes.records[at + 1]
    key = key_for(packed.astype("uint32"))
    is_reversed: Any = False
    if routes.levels is not None:
        place = routes.levels.places[node.astype("uint32")]
        first, is_reversed = (place >> 32 & 2**31 - 1).astype("uint32"), place < 0
        key = key & ~routes.levels.entries[first + (key & place).astype("uint32")]
    goes_right = (limit.astype("uint64") < key.astype("uint64")) ^ is_reversed
    return (packed >> 32).astype("int32") + goes_right


def child_by(routes: Routes, key_of: Callable[[Any], Any], node: Int[AnyArray, "*rows"]) -> Any:
    """`child`, given the `keys_of` a feature."""
    return child(routes, lambda test: sided(key_of(test >> 1), test), node)
