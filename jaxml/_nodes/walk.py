"""Routing rows to leaves."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, Shaped, UInt

from jaxml._nodes.table import Tree, with_unseen_as_missing
from jaxml._nodes.visit import for_each_tree, sum_over_trees
from jaxml._numerics import MISSING_KEY, divide, from_key, level_bit, order_key, signed_key, widen
from jaxml._runtime import Form, read_in_chain

Keys = Int[Array, "rows features"]


def keys_of(X: Shaped[Array, "rows features"], model: Tree) -> Keys:
    """Integers that compare as the values do, also where a device would flush them to zero."""
    return order_key(with_unseen_as_missing(X, model.categories))


def as_stack(model: Tree) -> Tree:
    return jax.tree.map(lambda array: array[None], model)


class Routes(NamedTuple):
    """The splits of stacked trees, packed so that a step reads one record and takes no branch."""

    records: Int[Array, "trees nodes 2"]
    """`threshold's key + missing_left`, and `left << 32 | feature << 1 | missing_left`."""
    levels: UInt[Array, "trees nodes words"]


@jax.jit
def routes_of(trees: Tree) -> Routes:
    split, flag = trees.left > 0, trees.missing_left.astype(jnp.int64)
    # A leaf is its own left child, and sends every row there.
    left = jnp.where(split, trees.left, jnp.arange(split.shape[-1]))
    limit = jnp.where(
        split, signed_key(widen(lax.stop_gradient(trees.threshold))) + flag, MISSING_KEY
    )
    packed = left << 32 | trees.feature.astype(jnp.int64) << 1 | flag
    return Routes(jnp.stack([limit, packed], axis=-1), trees.levels)


def child(routes: Routes, keys: Keys, tree: Array, row: Array, node: Array) -> Int[Array, ""]:
    """Where a row goes from a node of one of the trees. At a leaf it stays."""
    limit, packed = read_in_chain(routes.records, tree, node)
    key = read_in_chain(keys, row, packed.astype(jnp.uint32) >> 1)
    # Adding the flag wraps the key of a missing value round, from the highest to the lowest.
    goes_right = key + (packed & 1) > limit
    if routes.levels.shape[-1]:
        level = from_key(key).astype(jnp.int32)
        words = routes.levels.reshape(-1, routes.levels.shape[-1])
        word = read_in_chain(
            words, tree * routes.levels.shape[1] + node, jnp.clip(level >> 5, 0, words.shape[1] - 1)
        )
        listed = word & level_bit(level) != 0
        goes_right &= ~listed | (key == MISSING_KEY)
    return (packed >> 32).astype(jnp.int32) + goes_right


def descend(
    routes: Routes, keys: Keys, tree: Array, rows: Int[Array, " rows"]
) -> Int[Array, " rows"]:
    """The leaf that each row reaches."""

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        node = jax.vmap(partial(child, routes, keys, tree))(rows, state[0])
        return node, jnp.any(node != state[0])

    return lax.while_loop(lambda s: s[1], step, (jnp.zeros_like(rows), jnp.bool_(True)))[0]


def advance_in(model: Tree, X: Array) -> Callable[[Int[Array, " rows"]], Int[Array, " rows"]]:
    """A function that takes each row of `X` one step down from its node."""
    step = partial(child, routes_of(as_stack(model)), keys_of(X, model), jnp.int32(0))
    return partial(jax.vmap(step), jnp.arange(len(X), dtype=jnp.int32))


@partial(jax.jit, static_argnames="form")
def leaves_of(
    trees: Tree, routes: Routes | None, X: Array, n_live: Array | int, form: Form
) -> Int[Array, "trees rows"]:
    data = routes or routes_of(trees), keys_of(lax.stop_gradient(X), trees)

    def visit(data: tuple[Routes, Keys], tree: Array, rows: Array) -> Array:
        return descend(*data, tree, rows)

    return for_each_tree(form, visit, data, len(trees.left), len(X), jnp.asarray(n_live))


@jax.jit
def leaf_values(model: Tree, leaves: Int[Array, " rows"], X: Array) -> Float[Array, "rows outputs"]:
    value = model.value[leaves]
    if model.slope is None or model.centre is None:
        return value
    offset = jnp.where(jnp.isfinite(X), X - model.centre[leaves], 0.0)
    return value + (offset[:, :, None] * model.slope[leaves]).sum(1)


def mean_of(
    trees: Tree, routes: Routes, X: Array, n_live: Array, form: Form, votes: bool = False
) -> Float[Array, "rows outputs"]:
    """`predict` in one pass that keeps no leaves. With `votes`, the shares of the trees' labels."""
    n_values = trees.value.shape[-1]

    def value(data: tuple[Routes, Keys, Array], tree: Array, rows: Array) -> Array:
        routes, keys, by_node = data
        found = jax.vmap(partial(read_in_chain, by_node, tree))(descend(routes, keys, tree, rows))
        return jax.nn.one_hot(found, n_values, dtype=jnp.float64) if votes else found

    data = routes, keys_of(X, trees), trees.label if votes else trees.value
    total = sum_over_trees(form, value, data, len(trees.left), len(X), n_live)
    return divide(total, jnp.float64(len(trees.left)))
