"""Differentiating through a fit: the gradient is zero at the optimum, whatever the inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxml.softmax._curvature import blocks_fit, curvature_at
from jaxml.softmax._lbfgs import class_shares, fix_gauge
from jaxml.softmax._objective import Objective, Theta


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


def pull_through_optimum(
    build: Callable[[Any], Objective], inputs: Any, theta: Theta, cotangent: Theta
) -> Any:
    """The cotangent of `inputs`, where `theta` minimises `build(inputs)`. Zeros stay zero."""
    objective = build(inputs)
    gauge = partial(fix_gauge, objective, class_shares(objective))
    free, curvature = (
        (theta != 0) | (objective.l1 == 0),
        curvature_at(objective, theta, blocks_fit(objective, len(theta))),
    )
    free = free.at[:, -1].set(objective.fit_intercept)
    _, bend = jax.linearize(lambda theta: objective.evaluate(theta).gradient, theta)

    def precondition(vector: Theta) -> Theta:
        return gauge(curvature.solve(gauge(vector), objective.fit_intercept)) * free

    def residual(inputs: Any) -> Theta:
        changed = build(inputs)
        return changed.steepest(theta, changed.evaluate(theta).gradient)

    accuracy = float(jnp.finfo(objective.X.values.dtype).eps) ** 0.7
    target = gauge(cotangent) * free
    direction = _conjugate_gradients(
        lambda vector: gauge(bend(vector)) * free, precondition, target, accuracy
    )
    return jax.vjp(residual, inputs)[1](-direction)[0]
