"""Criteria for real targets. Both centre on the node, so an offset or an outlier blurs nothing."""

from abc import abstractmethod
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxml._numerics import exact, flushed, midpoint, ordered_sum, product, range_power
from jaxml.criteria._interface import Criterion, Summary, built_in

ByOutput = Float[Array, " outputs"]


class MeanCriterion(Criterion):
    """Statistics are each output's deviation, then each output's loss about a centre.

    The centre changes only the rounding. Every score includes the loss between the centre and
    the node's mean, so a far centre would drown the differences between cuts.
    """

    @abstractmethod
    def usual_centre(self, low: ByOutput, high: ByOutput) -> ByOutput:
        """The middle of the node's range."""

    @abstractmethod
    def heavy_centre(self, heavy: ByOutput, pull: ByOutput) -> ByOutput:
        """The centre of a node whose weight lies in a sliver of its range.

        `heavy` is the heaviest row's target. `pull` is the largest of the rows' distances from
        the least target, each times the row's weight as a share of the heaviest.
        """

    @abstractmethod
    def statistics_about(self, y: ByOutput, low: Array, high: Array, centre: ByOutput) -> Array: ...

    def statistics(self, y: ByOutput, low: Array, high: Array) -> Array:
        return self.statistics_about(y, low, high, self.usual_centre(low, high))

    def centre_of(self, node: Summary) -> ByOutput:
        return self.usual_centre(node.low, node.high) if node.centre is None else node.centre

    def order(self, level: Summary, node: Summary) -> Float[Array, ""]:
        """The mean of the output with the widest range: optimal where there is one output."""
        widest = jnp.arange(node.low.size) == exact.first_largest(node.high - node.low)
        shift = (level.means - node.means)[: widest.size]
        return exact.largest(jnp.where(widest, shift, -jnp.inf))


def _in_range_units(distance: ByOutput, low: ByOutput, high: ByOutput) -> ByOutput:
    return distance * exact.power_of_two(-range_power(low, high))


def _mean_distance(side: Summary) -> ByOutput:
    """The mean of the first statistics, in the targets' own units."""
    unit = exact.power_of_two(range_power(side.low, side.high))
    return flushed(flushed(side.means[: side.low.size]) * unit, may_fuse=True)


def variance_explained(side: Summary) -> Float[Array, ""]:
    sums = side.sums[: side.low.size]
    return flushed(ordered_sum(flushed(product(sums, sums))) / side.weight)


# Friedman's improvement ranks the cuts of a node just as squared error does.
@built_in("squared_error", "friedman_mse", gain=variance_explained, quadratic=True)
@dataclass(frozen=True)
class SquaredError(MeanCriterion):
    """Variance, averaged over the outputs."""

    def usual_centre(self, low: ByOutput, high: ByOutput) -> ByOutput:
        return midpoint(low, high)

    def heavy_centre(self, heavy: ByOutput, pull: ByOutput) -> ByOutput:
        return heavy

    def statistics_about(self, y: ByOutput, low: Array, high: Array, centre: ByOutput) -> Array:
        deviation = _in_range_units(y - centre, low, high)
        return jnp.concatenate([deviation, product(deviation, deviation)])

    def impurity(self, node: Summary) -> Float[Array, ""]:
        mean, square = jnp.split(flushed(node.means), 2)
        variance = jnp.maximum(ordered_sum(flushed(square - flushed(product(mean, mean)))), 0.0)
        unit = exact.power_of_two(2 * range_power(node.low, node.high))
        return flushed(product(1 / mean.size, variance)) * unit

    def value(self, node: Summary) -> ByOutput:
        return self.centre_of(node) + _mean_distance(node)

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        return variance_explained(left) + variance_explained(right)


def _deviance(excess: ByOutput, low: ByOutput, centre: ByOutput) -> ByOutput:
    """y log(y / c) - (y - c) for y = low + excess and c = low + centre, without cancellation."""
    y, c, gap = low + excess, low + centre, flushed(excess - centre)
    s = exact.divide(gap, y + c)
    near = flushed(product(gap, s)) + flushed(product(2 * y, exact.atanh_tail(s)))
    far = flushed(product(y, exact.log(flushed(exact.divide(y, c))))) - gap
    return flushed(jnp.where(jnp.abs(s) < 0.17, near, far))


def _deviance_of_mean(side: Summary) -> ByOutput:
    return _deviance(_mean_distance(side), side.low, Poisson().centre_of(side))


def deviance_explained(side: Summary) -> Float[Array, ""]:
    return flushed(product(side.weight, ordered_sum(_deviance_of_mean(side))))


def has_positive_mean(side: Summary) -> Bool[Array, ""]:
    return jnp.all((side.low + _mean_distance(side) > 0) | (side.high == 0))


@built_in("poisson", gain=deviance_explained, permits=has_positive_mean, least_target=0)
@dataclass(frozen=True)
class Poisson(MeanCriterion):
    """Half the Poisson deviance, averaged over the outputs. No cut may leave a mean of zero."""

    # Its centres are distances from the least target.

    def usual_centre(self, low: ByOutput, high: ByOutput) -> ByOutput:
        return 0.5 * (high - low)

    def heavy_centre(self, heavy: ByOutput, pull: ByOutput) -> ByOutput:
        # The heaviest target may be zero, about which there is no deviance.
        return jnp.maximum(pull, exact.SMALLEST_NORMAL)

    def statistics_about(self, y: ByOutput, low: Array, high: Array, centre: ByOutput) -> Array:
        return jnp.concatenate(
            [_in_range_units(y - low, low, high), _deviance(y - low, low, centre)]
        )

    def impurity(self, node: Summary) -> Float[Array, ""]:
        loss = flushed(flushed(node.means[node.low.size :]) - _deviance_of_mean(node))
        return product(1 / loss.size, jnp.maximum(ordered_sum(loss), 0.0))

    def value(self, node: Summary) -> ByOutput:
        return node.low + _mean_distance(node)

    def score(self, left: Summary, right: Summary) -> Float[Array, ""]:
        def explained(side: Summary) -> Array:
            return jnp.where(has_positive_mean(side), deviance_explained(side), -jnp.inf)

        return explained(left) + explained(right)


@built_in("absolute_error", medians=True)
@dataclass(frozen=True)
class AbsoluteError(SquaredError):
    """Mean absolute deviation from the median. No sums give that, so the grower finds it itself.

    The inherited means serve only to line up a categorical feature's levels.
    """
