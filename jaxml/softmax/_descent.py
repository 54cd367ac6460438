"""Any optax optimiser on the raw columns, with all rows or in mini-batches."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import Float, Int, UInt

from jaxml._numerics import Shuffle, derive
from jaxml.softmax._model import Info
from jaxml.softmax._objective import Evaluation, Objective, Theta


class _State(NamedTuple):
    theta: Theta
    optimizer: Any
    at: Evaluation
    n_iter: Int[Array, ""]
    curve: Float[Array, " steps"]


def plain_descent(learning_rate: Any) -> optax.GradientTransformation:
    return optax.sgd(learning_rate)


def descend(
    objective: Objective,
    theta: Theta,
    tol: Array,
    max_iter: Array,
    curve: Array,
    optimizer: optax.GradientTransformation,
    batch_size: int | None,
    seed: UInt[Array, ""],
) -> tuple[Theta, Info]:
    optimizer = optax.with_extra_args_support(optimizer)
    n_rows, used = (objective.weight > 0).sum(dtype=jnp.int32), jnp.argsort(objective.weight <= 0)
    size = jnp.sqrt(jnp.append(objective.X.sums(objective.weight[None], power=2)[0], 1.0))

    def update(part: Objective, theta: Theta, state: Any, at: Evaluation) -> tuple[Theta, Any]:
        steepest = part.steepest(theta, at.gradient)

        def value(theta: Theta) -> Array:
            return part.evaluate(theta.at[:, -1].multiply(part.fit_intercept)).value

        change, state = optimizer.update(
            steepest, state, theta, value=at.value, grad=steepest, value_fn=value
        )
        new = (theta + change).at[:, -1].multiply(part.fit_intercept)
        return part.within_orthant(new, theta, steepest), state

    def in_batches(state: _State, batch_size: int) -> tuple[Theta, Any]:
        def one(batch: Array, inner: tuple[Theta, Any]) -> tuple[Theta, Any]:
            place = batch * batch_size + jnp.arange(batch_size, dtype=jnp.int32)
            real = place < n_rows
            index = used[
                Shuffle.of(derive(seed, state.n_iter), n_rows).at(jnp.where(real, place, 0))
            ]
            index = jnp.where(real, index, used[-1])
            part = objective.on_rows(index, objective.weight[index] * real * n_rows / real.sum())
            return update(part, *inner, part.evaluate(inner[0]))

        return lax.fori_loop(jnp.int32(0), -(-n_rows // batch_size), one, state[:2])

    def step(state: _State) -> _State:
        theta, inner = (
            update(objective, *state[:3]) if batch_size is None else in_batches(state, batch_size)
        )
        curve = state.curve.at[state.n_iter].set(state.at.value)
        return _State(theta, inner, objective.evaluate(theta), state.n_iter + 1, curve)

    def converged(state: _State) -> Array:
        """The gradient is measured against each column's size, so it has no unit."""
        steepest = objective.steepest(state.theta, state.at.gradient)
        return (tol > 0) & jnp.all((jnp.abs(steepest) <= tol * size) | (size == 0))

    def running(state: _State) -> Array:
        return (state.n_iter < max_iter) & ~converged(state) & jnp.isfinite(state.at.value)

    state = _State(theta, optimizer.init(theta), objective.evaluate(theta), jnp.int32(0), curve)
    state = lax.while_loop(running, step, state)
    separable = (
        objective.unpenalised & objective.fits_every_row(state.theta) & (objective.n_classes > 1)
    )
    return state.theta, Info(
        state.n_iter, converged(state) & ~separable, separable, state.at.value, state.curve
    )
