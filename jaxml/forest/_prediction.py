"""A forest's predictions and importances."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxml._arrays.arguments import as_table
from jaxml._arrays.exact import divide
from jaxml._arrays.forms import Form, form_of
from jaxml._arrays.native import read_in_chain
from jaxml._arrays.scope import callers_float, differentiable, x64
from jaxml._arrays.sweeps import sum_in_order, sum_over_trees
from jaxml.forest._fit import Forest
from jaxml.tree import Tree
from jaxml.tree._gains import importances_of, normalised
from jaxml.tree._prediction import Keys, Routes, descend, keys_of, leaves_of


def _check(model: Forest) -> None:
    if not isinstance(model, Forest) or model.trees.left.ndim != 2:
        raise ValueError(
            "model must be a single Forest, such as forest.fit's result or an estimator's model_. "
            "For a batch of forests, use jax.vmap."
        )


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


@x64
def apply(model: Forest, X: ArrayLike) -> Int[Array, "trees rows"]:
    """The leaf that each row reaches in each tree."""
    _check(model)
    X = as_table(X, model.trees.n_features)
    return leaves_of(model.trees, None, X, len(X), form_of(model, X))


@partial(jax.jit, static_argnames=("dtype", "mean"))
def _values(value: Array, leaves: Array, dtype: jnp.dtype, mean: bool) -> Array:
    each = jax.vmap(lambda value, leaves: value[leaves])(value, leaves)
    return (divide(sum_in_order(each), jnp.float64(len(each))) if mean else each).astype(dtype)


def predict(model: Forest, X: ArrayLike) -> Float[Array, "rows outputs"]:
    """The mean of the trees' predictions. Differentiable in `model.trees.value`."""
    leaves = apply(model, X)
    return differentiable(partial(_values, dtype=callers_float(), mean=True))(
        model.trees.value, leaves
    )


def predict_trees(model: Forest, X: ArrayLike) -> Float[Array, "trees rows outputs"]:
    """Each tree's prediction."""
    leaves = apply(model, X)
    return differentiable(partial(_values, dtype=callers_float(), mean=False))(
        model.trees.value, leaves
    )


@jax.jit
def _importances(trees: Tree) -> Float[Array, " features"]:
    return normalised(sum_in_order(jax.lax.map(importances_of, trees)))


def feature_importances(model: Forest) -> Float[Array, " features"]:
    """The mean of the trees' importances, scaled to total 1."""
    _check(model)
    dtype = callers_float()
    return x64(lambda: _importances(model.trees).astype(dtype))()
