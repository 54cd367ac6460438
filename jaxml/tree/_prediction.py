"""A tree's predictions."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxml._nodes import Tree, as_stack, leaf_values, leaves_of
from jaxml._numerics import callers_float, differentiable, held_fixed, x64
from jaxml._runtime import form_of
from jaxml._validation import as_table

_leaf_values = jax.jit(leaf_values)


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
    return leaves_of(as_stack(model), X, form_of(model, X))[0]


def predict(model: Tree, X: ArrayLike) -> Float[Array, "rows outputs"]:
    """Class shares or target values, in the caller's precision. Differentiable in `model.value`."""
    dtype, leaves = callers_float(), apply(model, X)
    # Only what predicts takes part in a derivative.
    model = held_fixed(model).replace(value=model.value, centre=model.centre, slope=model.slope)
    values = differentiable(lambda *args: _leaf_values(*args).astype(dtype))
    return values(model, leaves, x64(jnp.asarray)(X) if model.slope is not None else None)
