"""A fit from its start to its model, by either solver."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._numerics import seed_of
from jaxml.softmax._design import Design
from jaxml.softmax._lbfgs import class_shares, first_state, fix_gauge, minimise, start_from_shares
from jaxml.softmax._model import Info, Softmax
from jaxml.softmax._objective import Objective, Theta, pose, standardise
from jaxml.softmax._runner import Runner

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


@dataclass(frozen=True)
class Plan:
    """The static ones."""

    n_classes: int
    fit_intercept: bool
    curve_size: int
    optimizer: "optax.GradientTransformation | None" = None
    batch_size: int | None = None


def objective_of(plan: Plan, inputs: Inputs) -> Objective:
    n_real = plan.n_classes if inputs.n_classes is None else inputs.n_classes
    real = jnp.arange(plan.n_classes) < n_real
    return pose(*inputs[:5], real, plan.fit_intercept)  # type: ignore[call-arg]


def centred_model(objective: Objective, theta: Theta) -> Softmax:
    """The model whose intercepts sum to zero, of all those with the same probabilities."""
    model, present = objective.to_model(theta), class_shares(objective) > 0
    return replace(
        model, intercept=model.intercept - (model.intercept * present).sum() / present.sum()
    )


def rows_of_theta(plan: Plan) -> int:
    return 1 if plan.n_classes == 2 else plan.n_classes


def _begin(plan: Plan, inputs: Inputs) -> tuple[Objective, Any]:
    objective, k = standardise(objective_of(plan, inputs)), rows_of_theta(plan)
    theta = start_from_shares(objective, k)
    if inputs.init is not None:
        change = objective.from_model(inputs.init, k) - theta
        change -= change[0] * objective.is_padded_pair
        theta += fix_gauge(objective, class_shares(objective), change)
    limits = inputs.tol, inputs.max_iter, jnp.zeros(plan.curve_size)
    return objective, first_state(objective, theta, *limits)


def _begin_descent(plan: Plan, inputs: Inputs) -> tuple[Objective, Array, Theta, Array]:
    objective = objective_of(plan, inputs)
    theta = jnp.zeros((plan.n_classes, inputs.X.shape[1] + 1))
    if inputs.init is not None:
        theta = objective.from_model(inputs.init, plan.n_classes)
    seed = jnp.uint64(0) if inputs.key is None else seed_of(inputs.key)
    return objective, seed, theta, jnp.zeros(plan.curve_size)


def _end(centred: bool, objective: Objective, state: Any, separable: Array) -> tuple[Softmax, Info]:
    model = centred_model(objective, state.theta) if centred else objective.to_model(state.theta)
    n_iter, loss = state.progress.n_iter, state.progress.loss
    curve = jnp.where(jnp.arange(len(state.curve)) < n_iter, state.curve, loss)
    return model, Info(n_iter, state.converged & ~separable, separable, loss, curve)


def solve(run: Runner, plan: Plan, inputs: Inputs) -> tuple[Softmax, Info]:
    if plan.optimizer is None and inputs.learning_rate is None:
        objective, state = run(_begin, plan)(inputs)
        return run(_end, True)(objective, *minimise(run, objective, state))

    # optax takes long to import, and the default solver does without it.
    from jaxml.softmax._descent import Steering, descend

    objective, seed, theta, curve = run(_begin_descent, plan)(inputs)
    steering = Steering(seed, inputs.learning_rate)
    start = (theta, inputs.tol, inputs.max_iter, curve)
    return run(_end, False)(
        objective, *descend(run, plan.optimizer, plan.batch_size, objective, steering, *start)
    )
