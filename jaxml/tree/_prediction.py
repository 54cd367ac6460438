"""Routing rows to leaves, and reading predictions off them."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, Shaped

from jaxml._arrays.arguments import as_table
from jaxml._arrays.exact import MISSING_KEY, from_key, order_key, signed_key
from jaxml._arrays.forms import Form, form_of
from jaxml._arrays.native import read
from jaxml._arrays.runs import level_bit
from jaxml._arrays.scope import callers_float, differentiable, x64
from jaxml._arrays.sweeps import for_each_tree
from jaxml.tree._ranking import with_unseen_as_missing
from jaxml.tree._table import Tree

Keys = Int[Array, "rows features"]


def keys_of(X: Shaped[Array, "rows features"], model: Tree) -> Keys:
    """Integers that compare as the values do, also where a device would flush them to zero."""
    return order_key(with_unseen_as_missing(X, model.categories))


def as_stack(model: Tree) -> Tree:
    return jax.tree.map(lambda array: array[None], model)


def child(trees: Tree, keys: Keys, tree: Array, row: Array, node: Array) -> Int[Array, ""]:
    """Where a row goes from a node of one of the stacked trees. At a leaf it stays."""
    left, key = read(trees.left, tree, node), read(keys, row, read(trees.feature, tree, node))
    goes_left = key <= signed_key(read(trees.threshold, tree, node))
    if trees.levels.shape[-1]:
        level = from_key(key).astype(jnp.int32)
        goes_left |= read(trees.levels, tree, node, level >> 5) & level_bit(level) != 0
    goes_left = jnp.where(key == MISSING_KEY, read(trees.missing_left, tree, node), goes_left)
    return jnp.where(left > 0, left + ~goes_left, node)


def descend(
    data: tuple[Tree, Keys], tree: Array, rows: Int[Array, " rows"], start: Array | int = 0
) -> Int[Array, " rows"]:
    """The leaf that each row reaches from `start`."""

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        node = jax.vmap(partial(child, *data, tree))(rows, state[0])
        return node, jnp.any(node != state[0])

    return lax.while_loop(lambda s: s[1], step, (jnp.zeros_like(rows) + start, jnp.bool_(True)))[0]


@partial(jax.jit, static_argnames="form")
def leaves_of(trees: Tree, X: Array, n_live: Array | int, form: Form) -> Int[Array, "trees rows"]:
    data = lax.stop_gradient((trees, keys_of(lax.stop_gradient(X), trees)))
    return for_each_tree(form, descend, data, len(trees.left), len(X), jnp.asarray(n_live))


@jax.jit
def leaf_values(model: Tree, leaves: Int[Array, " rows"], X: Array) -> Float[Array, "rows outputs"]:
    value = model.value[leaves]
    if model.slope is None or model.centre is None:
        return value
    offset = jnp.where(jnp.isfinite(X), X - model.centre[leaves], 0.0)
    return value + (offset[:, :, None] * model.slope[leaves]).sum(1)


def check_tree(model: Tree) -> None:
    if not isinstance(model, Tree) or model.left.ndim != 1:
        raise ValueError(
            "model must be a single Tree, such as tree.fit's result or an estimator's model_. "
            "For a batch of trees, use jax.vmap."
        )


@x64
def apply(model: Tree, X: ArrayLike) -> Int[Array, " rows"]:
    """The leaf that each row reaches."""
    check_tree(model)
    X = as_table(X, model.n_features)
    return leaves_of(as_stack(model), X, len(X), form_of(model, X))[0]


def predict(model: Tree, X: ArrayLike) -> Float[Array, "rows outputs"]:
    """Class shares or target values, in the caller's precision. Differentiable in `model.value`."""
    dtype, leaves = callers_float(), apply(model, X)
    values = differentiable(lambda *args: leaf_values(*args).astype(dtype))
    return values(model, leaves, x64(jnp.asarray)(X))
