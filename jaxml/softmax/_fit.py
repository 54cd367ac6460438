"""Fitting softmax regression."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxml._numerics import as_key, callers_float, is_traced, x64
from jaxml._validation import as_labels, as_weights, check_choice, check_number
from jaxml.softmax._design import as_design
from jaxml.softmax._implicit import pull_through_optimum
from jaxml.softmax._model import Info, Softmax
from jaxml.softmax._objective import Objective, standardise
from jaxml.softmax._runner import Runner
from jaxml.softmax._solve import Inputs, Plan, centred_model, objective_of, rows_of_theta, solve

if TYPE_CHECKING:
    import optax

MAX_ITER = 2**24


_solve_whole = jax.jit(partial(solve, Runner()), static_argnums=0)


def _in_precision(dtype: Any, arrays: Any) -> Any:
    return jax.tree.map(
        lambda a: a.astype(dtype) if jnp.issubdtype(a.dtype, jnp.floating) else a, arrays
    )


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
@x64
def _solve(plan: Plan, dtype: Any, inputs: Inputs) -> tuple[Softmax, Info]:
    return _in_precision(dtype, _solve_whole(plan, inputs))


@x64
def _forward(
    plan: Plan, dtype: Any, inputs: Inputs
) -> tuple[tuple[Softmax, Info], tuple[Inputs, Softmax]]:
    if plan.optimizer is not None:
        raise ValueError(
            "Only the default solver can be differentiated through: leave optimizer=None."
        )
    model, info = _solve_whole(plan, inputs)
    return _in_precision(dtype, (model, info)), (inputs, model)


@x64
@partial(jax.jit, static_argnums=(0, 1))
def _backward(
    plan: Plan, dtype: Any, saved: tuple[Inputs, Softmax], cotangent: tuple[Softmax, Info]
) -> tuple[Inputs]:
    (inputs, model), (of_model, of_info) = saved, cotangent

    def build(inputs: Inputs) -> Objective:
        return standardise(objective_of(plan, inputs))

    objective = build(inputs)
    theta = objective.from_model(model, rows_of_theta(plan))
    (of_theta,) = jax.vjp(partial(centred_model, objective), theta)[1](
        _in_precision(jnp.float64, of_model)
    )
    through = pull_through_optimum(build, inputs, theta, of_theta)
    # The final loss is a minimum over theta, so only its direct dependence counts.
    (direct,) = jax.vjp(lambda i: build(i).evaluate(theta).value, inputs)[1](
        of_info.loss.astype(jnp.float64)
    )
    return (
        jax.tree.map(lambda a, b: None if a.dtype == jax.dtypes.float0 else a + b, through, direct),
    )


_solve.defvjp(_forward, _backward)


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
    the difference of their coefficients. With the default solver, `jax.grad` works through the
    model and `info.loss`, with respect to `alpha`, `l1_ratio`, `sample_weight` and a dense `X`.

    Args:
        X: Shape (rows, features), dense or SciPy sparse, with no NaN. Dense float32 is
            multiplied in float32, and anything else in float64.
        y: Labels from 0 to `n_classes - 1`.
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
        if not is_traced(design) and not jnp.isfinite(design.values).all():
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
            as_labels(y, n_rows, k),
            as_weights(sample_weight, n_rows),
            *(value if is_traced(value) else np.float64(value) for value in numbers),
            np.int32(steps),
            init,
            None if key is None else as_key(key),
        )
        inputs = jax.tree.map(jnp.asarray, Inputs(*arrays))
        return _solve(plan, precision if is_traced(inputs) else design.values.dtype, inputs)

    return checked()
