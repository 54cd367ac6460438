"""Softmax regression as pure functions on arrays. They compose under `jit`, `vmap` and `grad`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxml._host import sparse_design
from jaxml._migrations import publish
from jaxml._numerics import (
    as_key,
    callers_float,
    derived_from,
    differentiable,
    is_traced,
    without_derivative,
    x64,
)
from jaxml._solver import (
    Dense,
    Design,
    Info,
    Inputs,
    Plan,
    Runner,
    Softmax,
    at_optimum,
    outputs_of,
    solve,
)
from jaxml._validation import as_array, as_labels, as_table, as_weights, check_choice, check_number

if TYPE_CHECKING:
    import optax

MAX_ITER = 2**24
__all__ = ["Info", "Softmax", "fit", "predict", "scores"]


@partial(jax.jit, static_argnums=(0, 1))
def _solve_whole(plan: Plan, is_weighted: bool, inputs: Inputs) -> tuple[Softmax, Info]:
    if is_weighted:
        inputs = inputs._replace(X=inputs.X.masked(inputs.weight > 0))
    return solve(Runner(), plan, inputs)


def _in_precision(dtype: Any, arrays: Any) -> Any:
    return jax.tree.map(
        lambda a: a.astype(dtype) if jnp.issubdtype(a.dtype, jnp.floating) else a, arrays
    )


def _solve(plan: Plan, is_weighted: bool, dtype: Any, inputs: Inputs) -> tuple[Softmax, Info]:
    if plan.optimizer is not None:
        message = "Only the default solver can be differentiated through: leave optimizer=None."
        inputs = without_derivative(inputs, message)
    model, info = _solve_whole(plan, is_weighted, lax.stop_gradient(inputs))
    given = inputs._replace(init=None, key=None), model, info.n_iter
    model, info = _in_precision(dtype, (model, info))
    if plan.optimizer is not None:
        return model, info
    model, loss, curve = derived_from(
        lambda *args: _in_precision(dtype, at_optimum(plan, *args)),
        (model, info.loss, info.loss_curve),
        *given,
    )
    return model, info._replace(loss=loss, loss_curve=curve)


def _as_classes(y: Any, n_rows: int, n_classes: int) -> Array:
    y = as_array("y", y)
    if y.ndim != 2:
        return as_labels(y, n_rows, n_classes)
    if y.shape != (n_rows, n_classes):
        raise ValueError(
            f"y must hold labels of shape ({n_rows},) or probabilities of shape "
            f"{(n_rows, n_classes)}, not {y.shape}."
        )
    if is_traced(y):
        return y if jnp.issubdtype(y.dtype, jnp.floating) else y.astype("float64")
    y = np.asarray(y, np.float64)
    if not ((y >= 0).all() and (np.abs(y.sum(1) - 1) <= 0.01).all()):
        raise ValueError("y must hold probabilities: none negative, and each row summing to 1.")
    return y


def as_design(X: Any, n_features: int | None = None) -> Design:
    """Wrap an array or a SciPy sparse matrix."""
    if isinstance(X, Design):
        return X
    if scipy.sparse.issparse(X):
        as_table(np.broadcast_to(np.zeros((), X.dtype), X.shape), n_features)
        return jax.tree.map(jnp.asarray, sparse_design(X, X.shape))
    X = as_table(X, n_features)
    return Dense(jnp.asarray(X if X.dtype in (np.float32, np.float64) else X.astype("float64")))


def _is_finite(design: Design) -> bool:
    with jax.core.eval_context():
        return bool(jnp.isfinite(design.values).all())


def is_optimizer(thing: Any) -> bool:
    import optax

    return isinstance(thing, optax.GradientTransformation)


def check_batch_size(batch_size: Any, n_rows: int) -> int | None:
    if batch_size is None:
        return None
    return min(check_number("batch_size", batch_size, 1, whole=True), n_rows)


def check_optimizer(optimizer: Any, batch_size: Any, n_rows: int) -> int | None:
    """The batch size to use."""
    if optimizer is not None and not is_optimizer(optimizer):
        raise ValueError(
            f"optimizer must be an optax optimiser, such as optax.adam(0.01), not {optimizer!r}."
        )
    if batch_size is not None and optimizer is None:
        raise ValueError(
            "batch_size needs an optax optimiser: the default solver uses all rows at each step."
        )
    return check_batch_size(batch_size, n_rows)


def fit(
    X: Any,
    y: ArrayLike,
    n_classes: int,
    *,
    alpha: ArrayLike = 1.0,
    l1_ratio: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    tol: ArrayLike = 1e-4,
    max_iter: int = 100,
    init: Softmax | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    batch_size: int | None = None,
    key: Array | None = None,
) -> tuple[Softmax, Info]:
    """Minimise the weighted sum of log losses plus `alpha` times the penalty.

    The penalty is `l1_ratio * |W|_1 + (1 - l1_ratio) * |W|^2 / 2`, where for two classes `W` is
    the difference of their coefficients. With the default solver, the model and `info.loss` have
    the optimum's derivatives, of any order and in either mode, with respect to `alpha`,
    `l1_ratio`, `sample_weight`, probabilities `y` and a dense `X`.

    Args:
        X: Shape (rows, features), dense or SciPy sparse, with no NaN. Dense float32 is
            multiplied in float32, and anything else in float64.
        y: Labels from 0 to `n_classes - 1`, or probabilities of shape (rows, classes).
        n_classes: The number of classes.
        alpha: The strength of the penalty, 1 / C.
        l1_ratio: The share of L1 in the penalty.
        sample_weight: Shape (rows,). A row of weight zero is absent.
        fit_intercept: Whether to fit an intercept, which is not penalised.
        tol: The default solver ends when a Newton step would move the scores by under
            `20 * tol`; an optimiser, when no gradient exceeds `tol` times its column's size.
        max_iter: The most steps, or passes over the rows with mini-batches.
        init: A model to start from.
        optimizer: Any optax optimiser, run on the raw columns in place of the default solver.
        batch_size: Rows in each of the optimiser's steps. All by default.
        key: Shuffles the mini-batches.
    """
    precision = callers_float()

    @x64
    def checked() -> tuple[Softmax, Info]:
        design = as_design(X)
        if not is_traced(design) and not _is_finite(design):
            raise ValueError("X holds NaN or infinity. Fill or drop those values first.")
        n_rows, k = design.shape[0], check_number("n_classes", n_classes, 1, whole=True)
        if init is not None and (
            not isinstance(init, Softmax) or init.coef.shape != (k, design.shape[1])
        ):
            raise ValueError(f"init must be a Softmax with coef of shape {(k, design.shape[1])}.")
        steps = check_number("max_iter", max_iter, 0, MAX_ITER, whole=True)
        intercept = check_choice("fit_intercept", fit_intercept, True, False)
        plan = Plan(
            k, intercept, max(steps, 1), optimizer, check_optimizer(optimizer, batch_size, n_rows)
        )
        numbers = (
            check_number("alpha", alpha, 0, 1e300),
            check_number("l1_ratio", l1_ratio, 0, 1),
            check_number("tol", tol, 0),
        )
        arrays: tuple[Any, ...] = (
            design,
            _as_classes(y, n_rows, k),
            as_weights(sample_weight, n_rows),
            *(value if is_traced(value) else np.float64(value) for value in numbers),
            np.int32(steps),
            init,
            None if key is None else as_key(key),
        )
        inputs = jax.tree.map(jnp.asarray, Inputs(*arrays))
        dtype = precision if is_traced(inputs) else design.values.dtype
        return _solve(plan, sample_weight is not None, dtype, inputs)

    return checked()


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


publish(__name__, Info, Softmax, fit, predict, scores)
