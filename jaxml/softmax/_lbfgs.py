"""The default solver: L-BFGS on a preconditioner that follows the fit, in one compiled loop.

With an L1 penalty each step stays within an orthant (Andrew and Gao's OWL-QN), which gives
exact zeros.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml.softmax._curvature import Curvature, curvature_at
from jaxml.softmax._model import Info
from jaxml.softmax._objective import Evaluation, Objective, Theta

_MEMORY = 10
_MOST_HALVINGS = 30
_SCORE_TOLERANCE = 20
"""The fit ends when a Newton step would move the scores by under this many times `tol`."""


class _History(NamedTuple):
    """A ring of steps and the changes of gradient that they caused."""

    steps: Float[Array, "memory k features+1"]
    changes: Float[Array, "memory k features+1"]
    n: Int[Array, ""]


class _State(NamedTuple):
    theta: Theta
    at: Evaluation
    history: _History
    n_iter: Int[Array, ""]
    converged: Bool[Array, ""]
    stuck: Bool[Array, ""]
    curve: Float[Array, " steps"]


def class_shares(objective: Objective) -> Float[Array, " classes"]:
    own = objective.y == jnp.arange(objective.n_classes, dtype=jnp.int32)[:, None]
    return jnp.where(own, objective.weight, 0).sum(1)


def start_from_shares(objective: Objective, k: int) -> Theta:
    """The best model with no coefficients. A class with no rows is given next to no chance."""
    log_share = jnp.log(jnp.maximum(class_shares(objective), 1e-30))
    intercept = log_share[1:] - log_share[0] if k < objective.n_classes else log_share
    return (
        jnp.zeros((k, objective.X.shape[1] + 1)).at[:, -1].set(intercept * objective.fit_intercept)
    )


def fix_gauge(objective: Objective, shares: Array, direction: Theta) -> Theta:
    """Drop what moves all classes' scores alike, and leave classes with no rows where they are."""
    present = shares > 0 if objective.fit_intercept else objective.real
    if len(direction) == 1:
        return direction * (present.sum() > 1)
    direction = direction * present[:, None]
    common = direction.sum(0) / present.sum()
    return direction - jnp.where(objective.l1 > 0, 0.0, common) * present[:, None]


def _two_loops(
    history: _History, gradient: Theta, free: Array, precondition: Callable[[Theta], Theta]
) -> Theta:
    """The L-BFGS estimate of inverse Hessian times gradient, among the `free` coefficients."""

    def pair(age: Array | int) -> tuple[Theta, Theta, Array]:
        slot = (history.n - 1 - age) % _MEMORY
        step, change = history.steps[slot] * free, history.changes[slot] * free
        bend = (step * change).sum()
        return step, change, jnp.where((age < history.n) & (bend > 1e-200), 1 / bend, 0.0)

    def remove(rest: Theta, age: Array) -> tuple[Theta, Array]:
        step, change, inverse = pair(age)
        amount = inverse * (step * rest).sum()
        return rest - amount * change, amount

    def restore(result: Theta, item: tuple[Array, Array]) -> tuple[Theta, None]:
        step, change, inverse = pair(item[0])
        return result + (item[1] - inverse * (change * result).sum()) * step, None

    ages = jnp.arange(_MEMORY)
    rest, amounts = lax.scan(remove, gradient, ages)
    _, change, inverse = pair(0)
    bend = inverse * (change * precondition(change)).sum()
    first = precondition(rest) / jnp.where(bend > 0, bend, 1.0)
    return lax.scan(restore, first, (ages, amounts), reverse=True)[0]


def _search_line(
    objective: Objective, state: _State, steepest: Theta, direction: Theta
) -> tuple[Theta, Evaluation, Bool[Array, ""]]:
    """Backtrack from a full step. Near the optimum the decrease may be lost in rounding."""
    noise = 4 * jnp.finfo(objective.X.values.dtype).eps * state.at.value

    def attempt(last: tuple[Array, Array, Theta, Evaluation, Array]) -> tuple[Array, ...]:
        n, length = last[:2]
        theta = objective.within_orthant(state.theta + length * direction, state.theta, steepest)
        at, slope = objective.evaluate(theta), (steepest * (theta - state.theta)).sum()
        rise = at.value - state.at.value
        shrink = jnp.clip(jnp.nan_to_num(slope / (2 * (slope - rise))), 0.1, 0.5)
        return n + 1, length * shrink, theta, at, rise <= 1e-4 * jnp.minimum(slope, 0) + noise  # type: ignore[return-value]

    first = jnp.int32(0), jnp.float64(1), state.theta, state.at, jnp.bool_(False)
    return lax.while_loop(lambda s: ~s[4] & (s[0] < _MOST_HALVINGS), attempt, first)[2:]  # type: ignore[arg-type,return-value]


def _step(
    objective: Objective, shares: Array, tol: Array, curvature: Curvature, state: _State
) -> _State:
    steepest = objective.steepest(state.theta, state.at.gradient)
    free = (state.theta != 0) | (steepest != 0) | (objective.l1 == 0)
    gauge = partial(fix_gauge, objective, shares)

    def solve(gradient: Theta) -> Theta:
        return curvature.solve(gauge(gradient), objective.fit_intercept) * free

    direction = -gauge(_two_loops(state.history, steepest, free, solve))
    theta, at, accepted = _search_line(objective, state, steepest, direction)

    # Both measures are squared changes of score, averaged over the rows in doubt: one for each
    # class alone, however rare, and one for all together. Neither has a unit.
    alone = (gauge(steepest) * solve(steepest)).sum(1, keepdims=True) / curvature.mass
    together = -(steepest * direction).sum() / curvature.mass.sum()
    converged = (jnp.maximum(alone.max(), together) <= (_SCORE_TOLERANCE * tol) ** 2) & (tol > 0)

    old, slot = state.history, state.history.n % _MEMORY
    steps = old.steps.at[slot].set(theta - state.theta)
    changes = old.changes.at[slot].set(at.gradient - state.at.gradient)
    theta, at = jax.tree.map(partial(jnp.where, accepted), (theta, at), (state.theta, state.at))
    # A failed search starts afresh once. A loss of next to nothing shows separated classes.
    rarest = jnp.where(objective.real, shares, 1).min()
    stuck = (~accepted & (old.n == 0)) | (objective.unpenalised & (at.value < 1e-9 * rarest))
    curve = state.curve.at[state.n_iter].set(state.at.value)
    history = _History(steps, changes, jnp.where(accepted, old.n + 1, 0))
    return _State(theta, at, history, state.n_iter + 1, converged, stuck & (tol > 0), curve)


def _recedes(objective: Objective, shares: Array, state: _State) -> Bool[Array, ""]:
    """Whether a Newton step still moves some score far, as it does forever with no optimum."""
    gauge = partial(fix_gauge, objective, shares)
    step = curvature_at(objective, state.theta, floor=0).solve(
        gauge(state.at.gradient), objective.fit_intercept
    )
    moved = jnp.where(objective.weight > 0, jnp.abs(objective.scores(step)), 0).max()
    return ((state.converged & (moved > 0.5)) | objective.fits_every_row(state.theta)) & (
        (shares > 0).sum() > 1
    )


def minimise(
    objective: Objective, theta: Theta, tol: Array, max_iter: Array, curve: Array
) -> tuple[Theta, Info]:
    shares = class_shares(objective)

    def running(until: Array, state: _State) -> Array:
        return ~state.converged & ~state.stuck & (state.n_iter < jnp.minimum(until, max_iter))

    def refresh(state: _State) -> _State:
        step = partial(_step, objective, shares, tol, curvature_at(objective, state.theta))
        until = state.n_iter + jnp.clip(2 * state.n_iter, 4, 24)
        # Steps taken under the old curvature would mislead.
        state = state._replace(history=state.history._replace(n=jnp.int32(0)))
        return lax.while_loop(partial(running, until), step, state)

    blank, no = jnp.zeros((_MEMORY, *theta.shape)), jnp.bool_(False)
    history = _History(blank, blank, jnp.int32(0))
    state = _State(theta, objective.evaluate(theta), history, jnp.int32(0), no, no, curve)
    state = lax.while_loop(partial(running, max_iter), refresh, state)
    separable = lax.cond(
        objective.unpenalised, partial(_recedes, objective, shares), lambda _: no, state
    )
    return state.theta, Info(
        state.n_iter, state.converged & ~separable, separable, state.at.value, state.curve
    )
