"""A forest's predictions and importances."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxml._nodes import Tree, importances_of, leaves_of, normalised, sum_in_order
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
    return leaves_of(model.trees, None, X, form_of(model, X))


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


@partial(jax.jit, static_argnames="dtype")
def _unseen_means(value: Array, leaves: Array, counts: Array, dtype: jnp.dtype) -> Array:
    unseen = (counts == 0)[:, :, None]
    total = sum_in_order(jnp.where(unseen, _values(value, leaves, value.dtype, mean=False), 0.0))
    mean = divide(total, jnp.maximum(unseen.sum(0), 1).astype(jnp.float64))
    return jnp.where(unseen.any(0), mean, jnp.nan).astype(dtype)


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
