"""A fit from its start to its model, by either solver."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._numerics import namespace, seed_of
from jaxml._solver.design import Dense, Design
from jaxml._solver.lbfgs import class_shares, first_state, fix_gauge, minimise, start_from_shares
from jaxml._solver.model import Info, Scaling, Softmax
from jaxml._solver.objective import Objective, Theta, pose_objective, standardise, with_scaling
from jaxml._solver.runner import Progress, Runner

if TYPE_CHECKING:
    import optax


class Inputs(NamedTuple):
    """The traced arguments of a fit."""

    X: Design
    y: Int[Array, " rows"] | Float[Array, "rows classes"]
    weight: Float[Array, " rows"]
    alpha: Float[Array, ""]
    l1_ratio: Float[Array, ""]
    tol: Float[Array, ""]
    max_iter: Int[Array, ""]
    init: Softmax | None = None
    key: Array | None = None
    learning_rate: Float[Array, ""] | None = None
    """If given, the optimiser is plain descent."""
    n_classes: Int[Array, ""] | None = None
    """If given, the plan's further classes are padding."""
    scaled: tuple[Scaling, Float[Array, " rows"]] | None = None
    """If given, the scaling that `X` already has, and each row's tameness."""


@dataclass(frozen=True)
class Plan:
    """The static ones."""

    n_classes: int
    fit_intercept: bool
    curve_size: int
    optimizer: "optax.GradientTransformation | None" = None
    batch_size: int | None = None
    may_have_l1: bool = True
    may_use_blocks: bool = True


def objective_of(plan: Plan, inputs: Inputs) -> Objective:
    n_real = plan.n_classes if inputs.n_classes is None else inputs.n_classes
    real = jnp.arange(plan.n_classes) < n_real
    return pose_objective(*inputs[:5], real, plan.fit_intercept, plan.may_have_l1)  # type: ignore[call-arg]


def centred(model: Softmax, shares: Float[Array, " classes"]) -> Softmax:
    """The model whose intercepts sum to zero, of all those with the same probabilities."""
    mean = (model.intercept * (shares > 0)).sum() / (shares > 0).sum()
    return replace(model, intercept=model.intercept - mean)


def rows_of_theta(plan: Plan) -> int:
    return 1 if plan.n_classes == 2 else plan.n_classes


def _begin(plan: Plan, inputs: Inputs) -> tuple[Objective, Any]:
    """The objective lacks its table if that is the one given, which returning would copy."""
    objective, k = objective_of(plan, inputs), rows_of_theta(plan)
    objective = with_scaling(objective, *inputs.scaled) if inputs.scaled else standardise(objective)
    theta = start_from_shares(objective, k)
    if inputs.init is None:
        dtype = inputs.X.values.dtype if isinstance(inputs.X, Dense) else theta.dtype
        at = objective.evaluate(theta, theta[:, -1:].astype(dtype).repeat(inputs.X.shape[0], 1))
    else:
        change = objective.from_model(inputs.init, k) - theta
        change -= change[0] * objective.is_padded_pair
        theta += fix_gauge(objective, class_shares(objective), change)
        at = objective.evaluate(theta)
    state = first_state(
        objective, theta, at, inputs.tol, inputs.max_iter, jnp.zeros(plan.curve_size)
    )
    table: Any = None if objective.X is inputs.X else objective.X
    return replace(objective, X=table), state


def _begin_descent(plan: Plan, inputs: Inputs) -> tuple[Objective, Array, Theta, Array]:
    objective = objective_of(plan, inputs)
    theta = jnp.zeros((plan.n_classes, inputs.X.shape[1] + 1))
    if inputs.init is not None:
        theta = objective.from_model(inputs.init, plan.n_classes)
    seed = jnp.uint64(0) if inputs.key is None else seed_of(inputs.key)
    return objective, seed, theta, jnp.zeros(plan.curve_size)


def _outcome(
    n_classes: int, scaling: Scaling, theta: Theta, progress: Progress, curve: Array, *flags: Array
) -> tuple[Softmax, Info]:
    xp, (converged, separable) = namespace(curve), flags
    curve = xp.where(xp.arange(len(curve)) < progress.n_iter, curve, progress.loss)
    info = Info(progress.n_iter, converged & ~separable, separable, progress.loss, curve)
    return scaling.to_model(theta, n_classes), info


def _end(run: Runner, objective: Objective, state: Any, separable: Array) -> tuple[Softmax, Info]:
    parts = state.theta, state.progress, state.curve, state.converged, separable
    return run.lightly(partial(_outcome, objective.n_classes), objective.scaling, *parts)


def solve(run: Runner, plan: Plan, inputs: Inputs) -> tuple[Softmax, Info]:
    if plan.optimizer is None and inputs.learning_rate is None:
        objective, state = run(_begin, plan)(inputs)
        objective = replace(objective, X=objective.X or inputs.X)
        state, separable = minimise(run, objective, state, plan.may_use_blocks)
        model, info = _end(run, objective, state, separable)
        return run.lightly(centred, model, state.shares), info

    # optax takes long to import, and the default solver does without it.
    from jaxml._solver.descent import Steering, run_descent

    objective, seed, theta, curve = run(_begin_descent, plan)(inputs)
    steering = Steering(seed, inputs.learning_rate)
    start = (theta, inputs.tol, inputs.max_iter, curve)
    return _end(
        run,
        objective,
        *run_descent(run, plan.optimizer, plan.batch_size, objective, steering, *start),
    )
