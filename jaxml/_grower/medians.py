"""The arithmetic of absolute error, for both forms. Weights are a node's integers.

A node numbers each output's distinct targets in ascending order: those are its slots. The loss of
any set of its rows then follows from their totals, and from those of the slots below their median.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._grower.statistics import Sums
from jaxml._numerics import (
    divide,
    exponent,
    flushed,
    power_of_two,
    product,
    range_power,
    to_float,
    to_integer,
)


class Moments(NamedTuple):
    """Of some rows: their weight, and their weighted deviations from the node's lower median."""

    weight: Int[Array, "*sets"]
    deviation: Int[Array, "*sets"]

    def plus(self, other: "Moments", times: Array | int = 1) -> "Moments":
        return Moments(*(a + times * b for a, b in zip(self, other, strict=True)))


def weight_to_reach(total: Int[Array, "*sets"], upper: bool) -> Int[Array, "*sets"]:
    """The lower or the upper median is the first slot at which the running weight reaches this."""
    return (total >> 1) + 1 if upper else (total + 1) >> 1


def scale_of(sums: Sums) -> Float[Array, ""]:
    """The power of two that brings each deviation under 1/2, so that no total overflows."""
    return power_of_two(-2 - range_power(sums.low, sums.high))


def moments_of(weight: Int[Array, "*rows"], deviation: Float[Array, "*rows"]) -> Moments:
    """Of single rows, from their scaled deviations."""
    size = to_integer(to_float(weight) * deviation)
    return Moments(weight, jnp.where(deviation < 0, -size, size))


def loss_of(rows: Moments, below: Moments, median: Float[Array, "*sets"]) -> Float[Array, "*sets"]:
    """The rows' weighted distances from their median, given its scaled deviation."""
    balance = rows.plus(below, -2)
    return balance.deviation.astype(jnp.float64) - product(
        median, balance.weight.astype(jnp.float64)
    )


def score_of(unsplit: Array, sides: Array) -> Array:
    """From the losses. Ties are judged relative to the score, so it stays of their size."""
    return 2 * unsplit - sides


def impurity_of(sums: Sums, loss: Float[Array, ""]) -> Float[Array, ""]:
    mean = product(1 / sums.low.size, divide(loss, to_float(sums.weight)))
    return flushed(mean * power_of_two(-exponent(scale_of(sums))))
