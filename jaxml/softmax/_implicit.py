"""Differentiating through a fit: the gradient is zero at the optimum, whatever the inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.scipy.sparse.linalg import cg

from jaxml.softmax._curvature import curvature_at
from jaxml.softmax._lbfgs import class_shares, fix_gauge
from jaxml.softmax._objective import Objective, Theta


def pull_through_optimum(
    build: Callable[[Any], Objective], inputs: Any, theta: Theta, cotangent: Theta
) -> Any:
    """The cotangent of `inputs`, where `theta` minimises `build(inputs)`. Zeros stay zero."""
    objective = build(inputs)
    gauge = partial(fix_gauge, objective, class_shares(objective))
    free, curvature = (theta != 0) | (objective.l1 == 0), curvature_at(objective, theta)
    free = free.at[:, -1].set(objective.fit_intercept)
    _, bend = jax.linearize(lambda theta: objective.evaluate(theta).gradient, theta)

    def precondition(vector: Theta) -> Theta:
        return gauge(curvature.solve(gauge(vector), objective.fit_intercept)) * free

    def residual(inputs: Any) -> Theta:
        changed = build(inputs)
        return changed.steepest(theta, changed.evaluate(theta).gradient)

    accuracy = float(jax.numpy.finfo(objective.X.values.dtype).eps) ** 0.7
    direction, _ = cg(
        lambda vector: gauge(bend(vector)) * free, gauge(cotangent) * free, M=precondition, tol=accuracy, maxiter=1000
    )
    return jax.vjp(residual, inputs)[1](-direction)[0]
