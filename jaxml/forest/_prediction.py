"""A forest's predictions and importances."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxml._nodes import Tree, importances_of, leaves_of, normalised, sum_in_order, zero_unless
from jaxml._numerics import callers_float, differentiable, divide, x64
from jaxml._runtime import form_of
from jaxml._validation import as_array, as_table
from jaxml.forest._fit import Forest


def _check(model: Forest) -> None:
    if not isinstance(model, Forest) or model.trees.left.ndim != 2:
        raise ValueError(
            "model must be a single Forest, such as forest.fit's result or an estimator's model_. "
            "For a batch of forests, use jax.vmap."
        )


@x64
def apply(model: Forest, X: ArrayLike) -> Int[Array, "trees rows"]:
    """The leaf that each row reaches in each tree."""
    _check(model)
    X = as_table(X, model.trees.n_features)
    return leaves_of(model.trees, X, form_of(model, X))


def _total(
    value: Float[Array, "trees nodes outputs"],
    leaves: Int[Array, "trees rows"],
    counted: Bool[Array, "trees rows"] | None = None,
) -> Float[Array, "rows outputs"]:
    """Tree by tree, so that every device rounds alike and no tree's predictions are kept."""

    def add_tree(total: Array, number: Array) -> tuple[Array, None]:
        own = value[number, leaves[number]]
        return total + (own if counted is None else zero_unless(counted[number], own)), None

    zeros = jnp.zeros((leaves.shape[1], value.shape[2]), value.dtype)
    return jax.lax.scan(add_tree, zeros, jnp.arange(len(leaves)), unroll=8)[0]


@partial(jax.jit, static_argnames="dtype")
def _mean(value: Array, leaves: Array, dtype: jnp.dtype) -> Array:
    return divide(_total(value, leaves), jnp.float64(len(leaves))).astype(dtype)


def predict(model: Forest, X: ArrayLike) -> Float[Array, "rows outputs"]:
    """The mean of the trees' predictions. Differentiable in `model.trees.value`."""
    leaves = apply(model, X)
    return differentiable(partial(_mean, dtype=callers_float()))(model.trees.value, leaves)


@partial(jax.jit, static_argnames="dtype")
def _each(value: Array, leaves: Array, dtype: jnp.dtype) -> Array:
    return jax.vmap(lambda value, leaves: value[leaves])(value, leaves).astype(dtype)


def predict_trees(model: Forest, X: ArrayLike) -> Float[Array, "trees rows outputs"]:
    """Each tree's prediction."""
    leaves = apply(model, X)
    return differentiable(partial(_each, dtype=callers_float()))(model.trees.value, leaves)


@partial(jax.jit, static_argnames="dtype")
def _unseen_means(value: Array, leaves: Array, counts: Array, dtype: jnp.dtype) -> Array:
    n_unseen = (counts == 0).sum(0)[:, None]
    mean = divide(_total(value, leaves, counts == 0), jnp.maximum(n_unseen, 1).astype(jnp.float64))
    return jnp.where(n_unseen > 0, mean, jnp.nan).astype(dtype)


def oob_predict(model: Forest, X: ArrayLike, counts: ArrayLike) -> Float[Array, "rows outputs"]:
    """Each training row's mean prediction by the trees that did not draw it, or NaN if all did.

    `counts` has shape (trees, rows), as `in_bag_counts` gives it.
    """
    leaves, counts = apply(model, X), as_array("counts", counts)
    if counts.shape != leaves.shape:
        raise ValueError(
            f"counts must have shape {leaves.shape}, for (trees, rows), not {counts.shape}. "
            "Get it from forest.in_bag_counts."
        )
    means = differentiable(partial(_unseen_means, dtype=callers_float()))
    return means(model.trees.value, leaves, counts)


@jax.jit
def _importances(trees: Tree) -> Float[Array, " features"]:
    return normalised(sum_in_order(jax.lax.map(importances_of, trees)))


def feature_importances(model: Forest) -> Float[Array, " features"]:
    """The mean of the trees' importances, scaled to total 1."""
    _check(model)
    dtype = callers_float()
    return differentiable(lambda trees: _importances(trees).astype(dtype))(model.trees)
