"""The fitted model and its predictions."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxml._numerics import KeepsPrecision, callers_float, differentiable, x64
from jaxml.softmax._design import Design, as_design


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Softmax(KeepsPrecision):
    """A row's scores are `coef @ x + intercept`. Two classes have two rows of `coef` too."""

    coef: Float[Array, "classes features"]
    intercept: Float[Array, " classes"]


class Info(NamedTuple):
    """How a fit went.

    Attributes:
        n_iter: The number of steps taken, or of passes over the rows with mini-batches.
        converged: Whether the stopping test was met.
        separable: Whether the fit has no penalty and was found to have no optimum.
        loss: The final objective: the weighted mean log loss plus penalty / total weight.
        loss_curve: The objective before each step. Entries from `n_iter` on are `loss`.
    """

    n_iter: Int[Array, ""]
    converged: Bool[Array, ""]
    separable: Bool[Array, ""]
    loss: Float[Array, ""]
    loss_curve: Float[Array, " max_iter"]


@partial(jax.jit, static_argnames=("dtype", "normalise"))
def outputs_of(
    model: Softmax, X: Design, dtype: Any, normalise: bool
) -> Float[Array, "rows classes"]:
    # In float64, because a large intercept may have to cancel a column such as a timestamp.
    scores = X.astype(jnp.float64).times(model.coef).T + model.intercept
    return (jax.nn.softmax(scores) if normalise else scores).astype(dtype)


def _outputs(model: Softmax, X: Any, normalise: bool) -> Float[Array, "rows classes"]:
    if not isinstance(model, Softmax) or model.coef.ndim != 2:
        raise ValueError("model must be a single Softmax. For a batch of models, use jax.vmap.")
    function = differentiable(partial(outputs_of, dtype=callers_float(), normalise=normalise))
    return function(model, x64(as_design)(X, model.coef.shape[1]))


def scores(model: Softmax, X: Any) -> Float[Array, "rows classes"]:
    """Log probabilities, up to a constant in each row. `X` may be a SciPy sparse matrix."""
    return _outputs(model, X, normalise=False)


def predict(model: Softmax, X: Any) -> Float[Array, "rows classes"]:
    """Class probabilities. `X` may be a SciPy sparse matrix."""
    return _outputs(model, X, normalise=True)
