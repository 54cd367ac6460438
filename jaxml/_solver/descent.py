"""Any optax optimiser on the raw columns, with all rows or in mini-batches."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import Bool, Float, UInt

from jaxml._numerics import Shuffle, derive
from jaxml._solver.objective import Evaluation, Objective, Theta
from jaxml._solver.runner import Progress, Runner, repeat_steps


class _State(NamedTuple):
    theta: Theta
    optimizer: Any
    at: Evaluation
    progress: Progress
    tol: Float[Array, ""]
    converged: Bool[Array, ""]
    curve: Float[Array, " steps"]


class Steering(NamedTuple):
    seed: UInt[Array, ""]
    learning_rate: Float[Array, ""] | None
    """For plain descent, which is what no optimiser means."""

    def optimizer(self, given: Any) -> optax.GradientTransformationExtraArgs:
        return optax.with_extra_args_support(given or optax.sgd(self.learning_rate))


def _column_sizes(objective: Objective) -> Float[Array, " features+1"]:
    return jnp.sqrt(jnp.append(objective.X.sums_and_squares(objective.weight[None])[1][0], 1.0))


def _judged(objective: Objective, size: Array, state: _State) -> _State:
    """The gradient is measured against each column's size, so it has no unit."""
    steepest = objective.steepest(state.theta, state.at.gradient)
    converged = (state.tol > 0) & jnp.all((jnp.abs(steepest) <= state.tol * size) | (size == 0))
    going = ~converged & jnp.isfinite(state.at.value)
    progress = state.progress._replace(going=going, loss=state.at.value)
    return state._replace(progress=progress, converged=converged)


def _first_state(
    optimizer: Any, objective: Objective, steering: Steering, theta: Theta, *limits: Array
) -> _State:
    (tol, max_iter, curve), at, no = limits, objective.evaluate(theta), jnp.bool_(False)
    progress = Progress(jnp.int32(0), max_iter, max_iter, no, at.value)
    inner = steering.optimizer(optimizer).init(theta)
    return _judged(
        objective, _column_sizes(objective), _State(theta, inner, at, progress, tol, no, curve)
    )


def _take_steps(
    given: Any,
    batch_size: int | None,
    objective: Objective,
    steering: Steering,
    state: _State,
    n: Array,
) -> _State:
    optimizer, seed, size = steering.optimizer(given), steering.seed, _column_sizes(objective)
    n_rows, used = (objective.weight > 0).sum(dtype=jnp.int32), jnp.argsort(objective.weight <= 0)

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
                Shuffle.of(derive(seed, state.progress.n_iter), n_rows).at(
                    jnp.where(real, place, 0)
                )
            ]
            index = jnp.where(real, index, used[-1])
            part = objective.on_rows(index, objective.weight[index] * real * n_rows / real.sum())
            return update(part, *inner, part.evaluate(inner[0]))

        return lax.fori_loop(jnp.int32(0), -(-n_rows // batch_size), one, state[:2])

    def step(state: _State) -> _State:
        theta, inner = (
            update(objective, *state[:3]) if batch_size is None else in_batches(state, batch_size)
        )
        n_iter = state.progress.n_iter
        state = state._replace(
            theta=theta,
            optimizer=inner,
            at=objective.evaluate(theta),
            progress=state.progress._replace(n_iter=n_iter + 1),
            curve=state.curve.at[n_iter].set(state.at.value),
        )
        return _judged(objective, size, state)

    return repeat_steps(step, state, n)


def _is_separable(objective: Objective, scores: Array) -> Bool[Array, ""]:
    return objective.unpenalised & objective.fits_every_row(scores) & (objective.n_classes > 1)


def run_descent(
    run: Runner,
    optimizer: Any,
    batch_size: int | None,
    objective: Objective,
    steering: Steering,
    *start: Array,
) -> tuple[_State, Bool[Array, ""]]:
    """As `minimise`, from `start`: theta, tol, max_iter and an empty curve."""
    state = run(_first_state, optimizer)(objective, steering, *start)
    take_steps = partial(run(_take_steps, optimizer, batch_size), objective, steering)
    state = run.until_pause(take_steps, state)
    return state, run(_is_separable)(objective, state.at.scores)
