"""Monotonic constraints, stated once for both forms.

A node's level is its one target, or its share of the second class. A cut on a constrained feature
must order its sides' levels, and the point between those then limits all the nodes below.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._grower.frontier import Limits
from jaxml._grower.params import Settings
from jaxml._grower.statistics import Description
from jaxml._numerics import midpoint


def constrained(settings: Settings, directions: Int[NDArray, " features"]) -> Settings:
    """`directions` holds 1 for a feature in which predictions may only rise, -1 for fall, or 0."""
    own: Any = directions.astype(np.int32)
    return settings._replace(
        params=settings.params._replace(directions=own),
        static=replace(settings.static, monotone=True),
    )


def judge(
    limits: Limits, direction: Array, score: Array, left: Array, right: Array
) -> tuple[Float[Array, "*cuts"], Float[Array, "*cuts"]]:
    """A cut's score, or -inf if its sides' levels are not allowed, and the point between those."""
    lower, higher = jnp.where(direction > 0, left, right), jnp.where(direction > 0, right, left)
    in_order = (limits.low <= lower) & (lower <= higher) & (higher <= limits.high)
    return jnp.where(in_order | (direction == 0), score, -jnp.inf), midpoint(left, right)


def divided(limits: Limits, direction: Array, middle: Array) -> tuple[Limits, Limits]:
    """Those of a node's children."""
    left, right = (
        Limits(jnp.where(rise < 0, middle, limits.low), jnp.where(rise > 0, middle, limits.high))
        for rise in (direction, -direction)
    )
    return left, right


def within(limits: Limits, described: Description) -> Description:
    """One node, with its level moved into its limits."""
    level = jnp.clip(described.value[-1], limits.low, limits.high)
    if len(described.value) == 1:
        return described._replace(value=level[None])
    moved = level != described.value[-1]
    return described._replace(
        value=jnp.where(moved, jnp.stack([1 - level, level]), described.value),
        label=jnp.where(moved, level > 0.5, described.label),
    )
