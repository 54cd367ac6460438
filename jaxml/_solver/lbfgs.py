"""The default solver: L-BFGS on a preconditioner that follows the fit.

Steps come in periods, each of which starts with a new preconditioner and an empty history. With an
L1 penalty each step stays within an orthant (Andrew and Gao's OWL-QN), which gives exact zeros.

One huge cell can make every step look small. So if the table has such cells, a fit that seems done
is doubted: it takes one more period, with a tamed preconditioner that ignores their rows. It has
converged if that fails to lower the loss.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._solver.curvature import Curvature, blocks_fit, curvature_at, steps_as_dear_as_blocks
from jaxml._solver.design import matmul
from jaxml._solver.line_search import search_line
from jaxml._solver.objective import Evaluation, Objective, Theta
from jaxml._solver.runner import Progress, Runner, repeat_steps

_SCORE_TOLERANCE = 20
"""The fit ends when a Newton step would move the scores by under this many times `tol`."""


class _History(NamedTuple):
    """A ring of steps and the changes of gradient that they caused."""

    steps: Float[Array, "memory coefficients"]
    changes: Float[Array, "memory coefficients"]
    products: Float[Array, "memory memory"]
    """Of each step and each change that is no older."""
    n: Int[Array, ""]

    def with_pair(self, step: Theta, change: Theta) -> "_History":
        slot = self.n % len(self.steps)
        steps = self.steps.at[slot].set(step.ravel())
        changes = self.changes.at[slot].set(change.ravel())
        products = matmul(steps, change.ravel())
        return _History(steps, changes, self.products.at[:, slot].set(products), self.n + 1)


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
    second = (jnp.arange(len(direction)) == 1)[:, None] & (present.sum() > 1)
    centred = direction - jnp.where(objective.has_l1, 0.0, common) * present[:, None]
    return jnp.where(objective.is_padded_pair, direction * second, centred)


def _newton_estimate(
    history: _History,
    gradient: Theta,
    free: Bool[Array, "k features+1"],
    precondition: Callable[[Theta], Theta],
    squared_size: Callable[[Theta], Array],
) -> Theta:
    """The L-BFGS estimate of inverse Hessian times gradient, among the `free` coefficients.

    The two loops of the usual recursion run over the pairs' products, and not over their vectors.
    """
    steps, changes, memory = history.steps, history.changes, len(history.steps)
    products = lax.cond(
        free.all(), lambda: history.products, lambda: matmul(steps, (changes * free.ravel()).T)
    )
    age = (history.n - 1 - jnp.arange(memory, dtype=jnp.int32)) % memory
    with_newer = jnp.where(age[None] < age[:, None], products, 0)
    bend = jnp.diag(products)
    # A slot that is empty, or whose step found no curvature, then takes no part.
    inverse_bend = jnp.where((age < history.n) & (bend > 1e-200), 1 / bend, 0.0)

    def onto(pairs: Array, vector: Theta) -> Float[Array, " memory"]:
        return matmul(pairs, (vector * free).ravel())

    def blend(pairs: Array, amounts: Float[Array, " memory"]) -> Theta:
        return reduce(jnp.add, map(jnp.multiply, amounts, pairs)).reshape(gradient.shape) * free

    def solve_in_turn(earlier: Array, target: Array) -> Float[Array, " memory"]:
        """Each round settles one more pair, which depends only on those before it."""

        def settle(_: Array, known: Array) -> Array:
            return inverse_bend * (target - (earlier * known).sum(1))

        return lax.fori_loop(0, memory, settle, jnp.zeros(memory))

    # From the newest pair to the oldest, take out of the gradient what the history explains.
    explained = solve_in_turn(with_newer, onto(steps, gradient))
    # The preconditioner serves for the rest, at the scale that the newest pair suggests.
    newest = (history.n - 1) % memory
    newest_change = changes[newest].reshape(gradient.shape) * free
    scale = inverse_bend[newest] * squared_size(newest_change).sum()
    guess = precondition(gradient - blend(changes, explained)) / jnp.where(scale > 0, scale, 1.0)
    # From the oldest pair to the newest, correct that guess along each step.
    corrections = solve_in_turn(with_newer.T, bend * explained - onto(changes, guess))
    return guess + blend(steps, corrections)


def _direction(
    objective: Objective, curvature: Curvature, state: _State, steepest: Theta
) -> tuple[Theta, Float[Array, ""]]:
    """Where to go, and the mean square by which a Newton step would still move the scores."""
    free = (state.theta != 0) | (steepest != 0) | ~objective.has_l1
    gauge = partial(fix_gauge, objective, state.shares)
    # The intercept must not make up for steps that the other coefficients do not take.
    curvature = curvature._replace(scale=curvature.scale * free[:, :-1])

    def solve(gradient: Theta) -> Theta:
        return curvature.solve(gauge(gradient), objective.fit_intercept) * free

    def squared_size(gradient: Theta) -> Float[Array, "k 1"]:
        return curvature.squared_size(gauge(gradient))

    direction = -gauge(_newton_estimate(state.history, steepest, free, solve, squared_size))
    # The mean is over the rows in doubt: for each class alone, however rare, and for all together.
    alone = squared_size(steepest) / curvature.mass
    together = -(steepest * direction).sum() / curvature.mass.sum()
    return direction, jnp.maximum(alone.max(), together)


def _step(objective: Objective, curvature: Curvature, state: _State) -> _State:
    progress, may_stop = state.progress, state.tol > 0
    steepest = objective.steepest(state.theta, state.at.gradient)
    direction, movement = _direction(objective, curvature, state, steepest)

    slack = (_SCORE_TOLERANCE * state.tol) ** 2
    seems_done = (movement <= slack) & may_stop
    is_confirmed = state.tamed | (state.doubted - state.at.value <= slack * curvature.mass.sum())
    converged = seems_done & (is_confirmed | (objective.tameness.min() == 1))

    # After the last step, only the test for separable classes reads the gradient.
    wants_gradient = ~converged | state.unpenalised
    theta, at, accepted = search_line(
        objective, state.theta, state.at, steepest, direction, wants_gradient
    )
    theta, at = jax.tree.map(partial(jnp.where, accepted), (theta, at), (state.theta, state.at))
    history = state.history.with_pair(theta - state.theta, at.gradient - state.at.gradient)
    # A failed search empties the history. One that fails even without a history is stuck.
    history = history._replace(n=jnp.where(accepted, history.n, 0))
    is_stuck = ~accepted & (state.history.n == 0)

    # A loss of next to nothing shows that the classes are separated.
    rarest = jnp.where(objective.real, state.shares, 1).min()
    is_separated = state.unpenalised & (at.value < 1e-9 * rarest)
    ends = converged | (((is_stuck & ~state.tamed) | is_separated) & may_stop)
    ends_period, n_iter = seems_done | (is_stuck & state.tamed), progress.n_iter + 1
    pause = jnp.where(ends_period, n_iter, progress.pause)
    return state._replace(
        theta=theta,
        at=at,
        history=history,
        progress=Progress(n_iter, progress.max_iter, pause, ~ends, at.value),
        converged=converged,
        doubted=jnp.where(seems_done, at.value, state.doubted),
        curve=state.curve.at[progress.n_iter].set(state.at.value),
    )


def _take_steps(state: _State, n: Array, objective: Objective, curvature: Curvature) -> _State:
    return repeat_steps(partial(_step, objective, curvature), state, n)


def _renew(blocks: bool, state: _State, objective: Objective) -> tuple[Curvature, _State]:
    n_iter, tamed = state.progress.n_iter, ~state.tamed & (state.doubted == state.at.value)
    progress = state.progress._replace(pause=n_iter + jnp.clip(2 * n_iter, 4, 24))
    # Steps taken under the old curvature would mislead.
    history = state.history._replace(n=jnp.int32(0))
    curvature = curvature_at(objective, state.at.scores, blocks, tamed=tamed)
    return curvature, state._replace(progress=progress, history=history, tamed=tamed)


def _recedes(objective: Objective, state: _State) -> Bool[Array, ""]:
    """Whether a Newton step still moves some score far, as it does forever with no optimum."""
    gradient = fix_gauge(objective, state.shares, state.at.gradient)
    curvature = curvature_at(
        objective, state.at.scores, blocks_fit(objective, len(gradient)), floor=0
    )
    change = jnp.abs(objective.scores(curvature.solve(gradient, objective.fit_intercept)))
    moved = jnp.where((objective.weight > 0) & (objective.tameness == 1), change, 0).max()
    endless = (state.converged & (moved > 0.5)) | objective.fits_every_row(state.at.scores)
    return endless & ((state.shares > 0).sum() > 1)


def first_state(
    objective: Objective, theta: Theta, at: Evaluation, tol: Array, max_iter: Array, curve: Array
) -> _State:
    zero, no = jnp.int32(0), jnp.bool_(False)
    # With many coefficients, a long memory would cost more than the table does.
    memory = 10 if theta.size <= 2**13 else 5
    blank = jnp.zeros((memory, theta.size))
    return _State(
        theta,
        at,
        _History(blank, blank, jnp.zeros((memory, memory)), zero),
        Progress(zero, max_iter, zero, ~no, at.value),
        tol=tol.astype(jnp.float64),
        shares=class_shares(objective),
        unpenalised=objective.unpenalised,
        converged=no,
        tamed=no,
        doubted=jnp.float64(jnp.inf),
        curve=curve,
    )


def minimise(
    run: Runner, objective: Objective, state: _State, may_use_blocks: bool
) -> tuple[_State, Bool[Array, ""]]:
    """The last state, and whether the classes were found separable."""

    def period(blocks: bool, state: _State) -> _State:
        curvature, state = run(_renew, blocks, consumes=True)(state, objective)
        take_steps = run(_take_steps, consumes=True)
        return run.until_pause(lambda *args: take_steps(*args, objective, curvature), state)

    # Blocks are built only once the steps without them have cost as much, or half are used up.
    k = state.theta.shape[0]
    blocks = may_use_blocks and blocks_fit(objective, k)
    if blocks and (n_steps := steps_as_dear_as_blocks(objective, k)):

        def is_early(progress: Progress) -> Array:
            return progress.is_before(n_steps) & (2 * progress.n_iter < progress.max_iter)

        state = run.loop(is_early, partial(period, False), state)
    state = run.loop(lambda p: p.is_before(p.max_iter), partial(period, blocks), state)
    return state, run.only_if(state.unpenalised, lambda: run(_recedes)(objective, state))
