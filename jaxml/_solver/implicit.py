"""Differentiating through a fit: the gradient is zero at the optimum, whatever the inputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxml._solver.curvature import blocks_fit, curvature_at
from jaxml._solver.lbfgs import class_shares, fix_gauge
from jaxml._solver.model import Softmax
from jaxml._solver.objective import Objective, Theta, standardise
from jaxml._solver.solve import Inputs, Plan, centred, objective_of, rows_of_theta


def _conjugate_gradients(
    apply: Callable[[Theta], Theta],
    precondition: Callable[[Theta], Theta],
    target: Theta,
    accuracy: float,
) -> Theta:
    """Solve `apply(x) = target`. JAX's own solver cannot be lowered outside the 64-bit scope."""

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        n, x, residual, direction, size = state
        bent = apply(direction)
        length = size / (direction * bent).sum()
        residual = residual - length * bent
        guess = precondition(residual)
        new_size = (residual * guess).sum()
        return (
            n + 1,
            x + length * direction,
            residual,
            guess + new_size / size * direction,
            new_size,
        )

    guess = precondition(target)
    first = jnp.int32(0), jnp.zeros_like(target), target, guess, (target * guess).sum()
    return lax.while_loop(lambda s: (s[0] < 1000) & (s[4] > accuracy**2 * first[4]), step, first)[1]


def _smooth(plan: Plan, inputs: Inputs) -> Objective:
    """In float64 and with probabilities as targets, where every derivative is plain."""
    objective = objective_of(plan, inputs._replace(X=inputs.X.astype(jnp.float64)))
    return standardise(replace(objective, y=objective.targets().T.astype(jnp.float64)), 1)


def _hessian_solve(objective: Objective, theta: Theta, target: Theta) -> Theta:
    """Among the coefficients that are free to move: zeros of an L1 penalty stay zero."""
    fixed, at = lax.stop_gradient((objective, theta))
    gauge = partial(fix_gauge, fixed, class_shares(fixed))
    free = ((at != 0) | ~fixed.has_l1).at[:, -1].set(fixed.fit_intercept)
    curvature = curvature_at(fixed, fixed.scores(at), blocks_fit(fixed, len(at)))

    def project(vector: Theta) -> Theta:
        return gauge(vector) * free

    def bend(vector: Theta) -> Theta:
        gradient = jax.jvp(lambda t: objective.evaluate(t).gradient, (theta,), (project(vector),))
        return project(gradient[1])

    def precondition(vector: Theta) -> Theta:
        return project(curvature.solve(gauge(vector), fixed.fit_intercept))

    def solve(bend: Callable[[Theta], Theta], target: Theta) -> Theta:
        return _conjugate_gradients(bend, precondition, project(target), 1e-11)

    return project(lax.custom_linear_solve(bend, project(target), solve, symmetric=True))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(plan: Plan, inputs: Inputs, theta: Theta) -> Theta:
    """`theta`, which minimises the objective, as a function of the inputs."""
    return theta


@_optimum.defjvp
def _change_of_optimum(plan: Plan, primals: Any, tangents: Any) -> tuple[Theta, Theta]:
    inputs, theta = primals[0], _optimum(plan, *primals)

    def slope(inputs: Inputs) -> Theta:
        objective = _smooth(plan, inputs)
        return objective.evaluate(theta).gradient + objective.l1 * jnp.sign(theta)

    push = jax.jvp(slope, (inputs,), (tangents[0],))[1]
    return theta, -_hessian_solve(_smooth(plan, inputs), theta, push)


def _unknown(x: Array) -> Array:
    """`x`, but any derivative that passes through it is NaN, in either mode."""
    return lax.custom_linear_solve(
        lambda v: v, x, lambda _, v: jnp.where(v == 0, 0.0, jnp.nan), symmetric=True
    )


@partial(jax.jit, static_argnums=0)
def at_optimum(
    plan: Plan, inputs: Inputs, model: Softmax, n_iter: Int[Array, ""]
) -> tuple[Softmax, Float[Array, ""], Float[Array, " steps"]]:
    """What has the derivatives of the model, its loss and its curve, in the inputs."""
    objective = _smooth(plan, inputs)
    found = lax.stop_gradient(objective.from_model(model, rows_of_theta(plan)))
    theta = _optimum(plan, inputs, found)
    loss = objective.evaluate(theta).value
    # The losses along the way depend on the solver's path, which is not differentiated.
    curve = loss + _unknown(jnp.where(jnp.arange(plan.curve_size) < n_iter, loss, 0.0))
    model = objective.scaling.to_model(theta, plan.n_classes)
    return centred(model, class_shares(objective)), loss, curve
