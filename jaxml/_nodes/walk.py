"""Routing rows to leaves with JAX arrays: on a GPU, or under a caller's trace."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxml._nodes.host_routes import host_routes
from jaxml._nodes.routes import Routes, child_by, keys_of, routes_of
from jaxml._nodes.sparse import compacted
from jaxml._nodes.table import Categories, Tree, with_unseen_as_missing
from jaxml._nodes.walk_kernel import ROWS_AT_ONCE, Sizes, new_walk_memory, walk_rows
from jaxml._numerics import namespace, widen
from jaxml._runtime import VECTOR, Form, in_form, one_by_one, round_up


def as_stack(model: Tree) -> Tree:
    return jax.tree.map(lambda array: array[None], model)


def _stepper(routes: Routes, X: Array, categories: Categories) -> Callable[[Array], Array]:
    # Keys compare as the values do, also where a device would flush the values to zero.
    keys, rows = keys_of(with_unseen_as_missing(X, categories)), namespace(X).arange(len(X))
    return partial(child_by, routes, lambda feature: keys[rows, feature])


def advance_in(model: Tree, X: Any) -> Callable[[Int[Any, " rows"]], Int[Any, " rows"]]:
    """A function that takes each row of `X` one step down from its node. Takes NumPy arrays too."""
    if isinstance(X, np.ndarray):
        return _stepper(host_routes([compacted(model)], votes=False), X, model.categories)  # type: ignore[arg-type]
    return _stepper(routes_of(as_stack(model)), X, model.categories)


def leaves_in(tree: Tree, X: Any) -> Int[Any, " rows"]:
    """Of a compact tree and a NumPy table, with no program."""
    advance, node = advance_in(tree, X), np.zeros(len(X), np.int32)
    for _ in range(tree.depth.max()):
        node = advance(node)
    return node


def descend(categories: Categories, routes: Routes, X: Array) -> Int[Array, "trees rows"]:
    """The GPU form: every row steps in every tree at once."""
    advance, roots = _stepper(routes, X, categories), routes.roots[:, None]

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        nodes = advance(state[0])
        return nodes, jnp.any(nodes != state[0])

    start = jnp.broadcast_to(roots, (len(roots), len(X))), jnp.bool_(True)
    return lax.while_loop(lambda state: state[1], step, start)[0] - roots


def _descend_natively(categories: Categories, routes: Routes, X: Array) -> Int[Array, "trees rows"]:
    (n_rows, n_features), n_trees = X.shape, len(routes.roots)
    n_cells = round_up(min(n_rows, ROWS_AT_ONCE) * n_features + VECTOR, 1)

    @one_by_one
    def one(routes: Routes, values: Array) -> Array:
        sizes = Sizes(*map(jnp.int32, (n_trees, n_rows, n_features, 0)))
        memory = new_walk_memory(jnp.zeros, n_cells, n_trees * n_rows, 1)
        return walk_rows(memory, routes, values, sizes).leaves.reshape(n_trees, n_rows)

    return one(routes, jnp.pad(widen(with_unseen_as_missing(X, categories)).ravel(), (0, VECTOR)))


@partial(jax.jit, static_argnames="form")
def leaves_of(trees: Tree, X: Array, form: Form) -> Int[Array, "trees rows"]:
    # The barrier keeps XLA from computing with constant arguments at length while it compiles.
    trees, X = lax.optimization_barrier(lax.stop_gradient((trees, X)))
    forms = (partial(one, trees.categories) for one in (_descend_natively, descend))
    return in_form(form, *forms, routes_of(trees), X)


def leaf_values(model: Tree, leaves: Int[Array, " rows"], X: Array) -> Float[Array, "rows outputs"]:
    """Takes NumPy arrays too."""
    value, xp = model.value[leaves], namespace(leaves)
    if model.slope is None or model.centre is None:
        return value
    offset = xp.where(xp.isfinite(X), X - model.centre[leaves], 0.0)
    return value + (offset[:, :, None] * model.slope[leaves]).sum(1)


def sum_in_order(terms: Float[Array, "trees ..."]) -> Float[Array, "..."]:
    """Tree by tree, so that every device rounds alike."""
    return lax.scan(
        lambda total, term: (total + term, None), jnp.zeros_like(terms[0]), terms, unroll=8
    )[0]
