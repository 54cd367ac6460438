"""The default solver: L-BFGS on a preconditioner that follows the fit.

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

from jaxml.softmax._curvature import Curvature, blocks_fit, curvature_at, steps_as_dear_as_blocks
from jaxml.softmax._objective import Evaluation, Objective, Theta
from jaxml.softmax._runner import Progress, Runner, repeat_steps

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
    progress: Progress
    tol: Float[Array, ""]
    shares: Float[Array, " classes"]
    unpenalised: Bool[Array, ""]
    converged: Bool[Array, ""]
    tamed: Bool[Array, ""]
    """Whether the preconditioner in use leaves out the rows with huge cells."""
    doubted: Float[Array, ""]
    """The loss when the fit last seemed to converge, if the next steps are to check that."""
    curve: Float[Array, " steps"]


def class_shares(objective: Objective) -> Float[Array, " classes"]:
    return (objective.targets() * objective.weight).sum(1)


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

    def pair(age: Array | int) -> tuple[Theta, Theta]:
        slot = (history.n - 1 - age) % _MEMORY
        return history.steps[slot] * free, history.changes[slot] * free

    def remove(age: Array, state: tuple[Theta, Array]) -> tuple[Theta, Array]:
        (rest, noted), (step, change) = state, pair(age)
        bend = (step * change).sum()
        inverse = jnp.where(bend > 1e-200, 1 / bend, 0.0)
        amount = inverse * (step * rest).sum()
        return rest - amount * change, noted.at[age].set(jnp.stack([amount, inverse]))

    def restore(turn: Array, result: Theta) -> Theta:
        (step, change), (amount, inverse) = pair(n - 1 - turn), noted[n - 1 - turn]
        return result + (amount - inverse * (change * result).sum()) * step

    n = jnp.minimum(history.n, _MEMORY)
    rest, noted = lax.fori_loop(jnp.int32(0), n, remove, (gradient, jnp.zeros((_MEMORY, 2))))
    _, change = pair(0)
    bend = noted[0, 1] * (change * precondition(change)).sum()
    return lax.fori_loop(
        jnp.int32(0), n, restore, precondition(rest) / jnp.where(bend > 0, bend, 1.0)
    )


def _search_line(
    objective: Objective, state: _State, steepest: Theta, direction: Theta
) -> tuple[Theta, Evaluation, Bool[Array, ""]]:
    """Backtrack from a full step. Near the optimum the decrease may be lost in rounding."""
    noise = 4 * jnp.finfo(objective.X.values.dtype).eps * state.at.value

    def attempt(last: tuple[Array, Array, Theta, Evaluation, Array]) -> tuple[Array, ...]:
        n, length = last[:2]
        theta = objective.within_orthant(state.theta + length * direction, state.theta, steepest)
        at, slope = objective.evaluate(theta), (steepest * (theta - state.theta)).sum()
        # No step can remove more loss than there is, however steep a huge cell makes its start.
        rise, slope = at.value - state.at.value, jnp.maximum(slope, -state.at.value)
        shrink = jnp.clip(jnp.nan_to_num(slope / (2 * (slope - rise))), 0.1, 0.5)
        return n + 1, length * shrink, theta, at, rise <= 1e-4 * jnp.minimum(slope, 0) + noise  # type: ignore[return-value]

    first = jnp.int32(0), jnp.float64(1), state.theta, state.at, jnp.bool_(False)
    return lax.while_loop(lambda s: ~s[4] & (s[0] < _MOST_HALVINGS), attempt, first)[2:]  # type: ignore[arg-type,return-value]


def _step(objective: Objective, curvature: Curvature, state: _State) -> _State:
    progress, tol, shares = state.progress, state.tol, state.shares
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
    slack = (_SCORE_TOLERANCE * tol) ** 2
    seems_done = (jnp.maximum(alone.max(), together) <= slack) & (tol > 0)
    # One huge cell can make every step look small. Then steps that ignore its curvature must fail
    # to lower the loss too.
    settled = state.tamed | (state.doubted - state.at.value <= slack * curvature.mass.sum())
    converged = seems_done & (settled | (objective.tameness.min() == 1))

    old, slot = state.history, state.history.n % _MEMORY
    steps = old.steps.at[slot].set(theta - state.theta)
    changes = old.changes.at[slot].set(at.gradient - state.at.gradient)
    theta, at = jax.tree.map(partial(jnp.where, accepted), (theta, at), (state.theta, state.at))
    # A failed search starts afresh once. A loss of next to nothing shows separated classes.
    rarest = jnp.where(objective.real, shares, 1).min()
    stuck, separated = ~accepted & (old.n == 0), state.unpenalised & (at.value < 1e-9 * rarest)
    ends = converged | (((stuck & ~state.tamed) | separated) & (tol > 0))
    n_iter = progress.n_iter + 1
    pause = jnp.where(seems_done | (stuck & state.tamed), n_iter, progress.pause)
    return state._replace(
        theta=theta,
        at=at,
        history=_History(steps, changes, jnp.where(accepted, old.n + 1, 0)),
        progress=Progress(n_iter, progress.max_iter, pause, ~ends, at.value),
        converged=converged,
        doubted=jnp.where(seems_done, at.value, state.doubted),
        curve=state.curve.at[progress.n_iter].set(state.at.value),
    )


def _take_steps(objective: Objective, curvature: Curvature, state: _State, n: Array) -> _State:
    return repeat_steps(partial(_step, objective, curvature), state, n)


def _renew(blocks: bool, objective: Objective, state: _State) -> tuple[Curvature, _State]:
    n_iter, tamed = state.progress.n_iter, ~state.tamed & (state.doubted == state.at.value)
    progress = state.progress._replace(pause=n_iter + jnp.clip(2 * n_iter, 4, 24))
    # Steps taken under the old curvature would mislead.
    history = state.history._replace(n=jnp.int32(0))
    curvature = curvature_at(objective, state.theta, blocks, tamed=tamed)
    return curvature, state._replace(progress=progress, history=history, tamed=tamed)


def _recedes(objective: Objective, state: _State) -> Bool[Array, ""]:
    """Whether a Newton step still moves some score far, as it does forever with no optimum."""
    gradient = fix_gauge(objective, state.shares, state.at.gradient)
    curvature = curvature_at(objective, state.theta, blocks_fit(objective, len(gradient)), floor=0)
    change = jnp.abs(objective.scores(curvature.solve(gradient, objective.fit_intercept)))
    moved = jnp.where((objective.weight > 0) & (objective.tameness == 1), change, 0).max()
    endless = (state.converged & (moved > 0.5)) | objective.fits_every_row(state.theta)
    return endless & ((state.shares > 0).sum() > 1)


def first_state(
    objective: Objective, theta: Theta, tol: Array, max_iter: Array, curve: Array
) -> _State:
    at, zero, no = objective.evaluate(theta), jnp.int32(0), jnp.bool_(False)
    blank = jnp.zeros((_MEMORY, *theta.shape))
    return _State(
        *(theta, at, _History(blank, blank, zero), Progress(zero, max_iter, zero, ~no, at.value)),
        *(tol.astype(jnp.float64), class_shares(objective), objective.unpenalised),
        converged=no,
        tamed=no,
        doubted=jnp.float64(jnp.inf),
        curve=curve,
    )


def minimise(run: Runner, objective: Objective, state: _State) -> tuple[_State, Bool[Array, ""]]:
    """The last state, and whether the classes were found separable."""

    def period(blocks: bool, state: _State) -> _State:
        curvature, state = run(_renew, blocks)(objective, state)
        return run.until_pause(partial(run(_take_steps), objective, curvature), state)

    # Blocks are built only once the steps without them have cost as much, or half are used up.
    k = state.theta.shape[0]
    blocks = blocks_fit(objective, k)
    if blocks and (n_steps := steps_as_dear_as_blocks(objective, k)):

        def is_early(progress: Progress) -> Array:
            return progress.is_before(n_steps) & (2 * progress.n_iter < progress.max_iter)

        state = run.loop(is_early, partial(period, False), state)
    state = run.loop(lambda p: p.is_before(p.max_iter), partial(period, blocks), state)
    return state, run.only_if(state.unpenalised, lambda: run(_recedes)(objective, state))
