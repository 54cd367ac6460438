"""Criteria for real targets. Both centre on the node, so an offset or an outlier blurs nothing."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxml._numerics import exact, midpoint, ordered_sum, product, range_power
from jaxml.criteria._interface import Criterion, Summary


class _MeanCriterion(Criterion):
    """Statistics are each output's deviation, then each output's loss about the middle."""

    def order(self, level: Summary, node: Summary) -> Float[Array, ""]:
        """The mean of the output with the widest range: optimal where there is one output."""
        widest = jnp.arange(node.low.size) == exact.first_largest(node.high - node.low)
        shift = (level.means - node.means)[: widest.size]
        return exact.largest(jnp.where(widest, shift, -jnp.inf))


def variance_explained(side: Summary) -> Float[Array, ""]:
    sums = side.sums[: side.low.size]
    return ordered_sum(product(sums, sums)) / side.weight


@dataclass(frozen=True)
class SquaredError(_MeanCriterion):
    """Variance, averaged over the outputs."""

    def statistics(self, y: Float[Array, " outputs"], low: Array, high: Array) -> Array:
        deviation = (y - midpoint(low, high)) * exact.power_of_two(-range_power(low, high))
        return jnp.concatenate([deviation, product(deviation, deviation)])

    def impurity(self, node: Summary) -> Float[Array, ""]:
        mean, square = jnp.split(node.means, 2)
        variance = jnp.maximum(ordered_sum(square - product(mean, mean)), 0.0)
        unit = exact.power_of_two(2 * range_power(node.low, node.high))
        return product(1 / mean.size, variance) * unit

    def value(self, node: Summary) -> Float[Array, " outputs"]:
        unit = exact.power_of_two(range_power(node.low, node.high))
        return midpoint(node.low, node.high) + node.means[: node.low.size] * unit

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        return variance_explained(left) + variance_explained(right)


def _deviance(excess: Array, low: Array, high: Array) -> Float[Array, " outputs"]:
    """y log(y / c) - (y - c) for y = low + excess and c the middle, without cancellation."""
    y, middle, gap = low + excess, midpoint(low, high), excess - 0.5 * (high - low)
    s = exact.divide(gap, y + middle)
    near = product(gap, s) + product(2 * y, exact.atanh_tail(s))
    far = product(y, exact.log(exact.divide(y, middle))) - gap
    return jnp.where(jnp.abs(s) < 0.17, near, far)


def _excess(side: Summary) -> Float[Array, " outputs"]:
    return side.means[: side.low.size] * exact.power_of_two(range_power(side.low, side.high))


def deviance_explained(side: Summary) -> Float[Array, ""]:
    return product(side.weight, ordered_sum(_deviance(_excess(side), side.low, side.high)))


def has_positive_mean(side: Summary) -> Bool[Array, ""]:
    return jnp.all((side.low + _excess(side) > 0) | (side.high == 0))


@dataclass(frozen=True)
class Poisson(_MeanCriterion):
    """Half the Poisson deviance, averaged over the outputs. No cut may leave a mean of zero."""

    def statistics(self, y: Float[Array, " outputs"], low: Array, high: Array) -> Array:
        excess = (y - low) * exact.power_of_two(-range_power(low, high))
        return jnp.concatenate([excess, _deviance(y - low, low, high)])

    def impurity(self, node: Summary) -> Float[Array, ""]:
        loss = node.means[node.low.size :] - _deviance(_excess(node), node.low, node.high)
        return product(1 / loss.size, jnp.maximum(ordered_sum(loss), 0.0))

    def value(self, node: Summary) -> Float[Array, " outputs"]:
        return node.low + _excess(node)

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        def explained(side: Summary) -> Array:
            return jnp.where(has_positive_mean(side), deviance_explained(side), -jnp.inf)

        return explained(left) + explained(right)


@dataclass(frozen=True)
class AbsoluteError(SquaredError):
    """Mean absolute deviation from the median. No sums give that, so the grower finds it itself.

    The inherited means serve only to line up a categorical feature's levels.
    """
