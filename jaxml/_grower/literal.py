"""Ranks that spell out their values, which spares a random cut its search among the values.

A rank need only order as its value does. A literal rank is a float32 with a shortened exponent,
and lies above every rank that counts values.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Float32, Int
from numpy.typing import NDArray

from jaxml._numerics import AnyArray, namespace

_MOST_POWER = 32
_LEAST = (127 - _MOST_POWER) << 23
"""The bits of the largest float32 that is too small."""
_REACH = 2 * _MOST_POWER << 23
_ZERO = 2 * _REACH
LITERAL_MISSING = _ZERO + _REACH
"""The rank of a missing value, and so the `n_values` of a literal column."""


@np.errstate(over="ignore", invalid="ignore")
def have_literal_ranks(values: Float[NDArray, "*shape"]) -> bool:
    """Whether each is missing, zero, or a float32 that is neither huge nor tiny."""
    size = np.abs(values)
    is_extreme = (size >= 2.0**_MOST_POWER) | ((size <= 2.0**-_MOST_POWER) & (size > 0))
    single = size.astype(np.float32, copy=False)
    return not (is_extreme | (single < size) | (single > size)).any()


def literal_rank(value: Float32[AnyArray, "*shape"]) -> Int[AnyArray, "*shape"]:
    """A value that is too small gets the rank of zero."""
    bits = value.view("int32")
    size = namespace(bits).maximum(bits & 2**31 - 1, _LEAST)
    size -= _LEAST
    size *= bits >> 31 | 1
    size += _ZERO
    return size


def is_literal(rank: Int[Array, "*shape"]) -> Bool[Array, "*shape"]:
    return rank > _ZERO - _REACH


def literal_value(rank: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
    size = rank - _ZERO
    bits = jnp.where(size == 0, 0, jnp.abs(size) + _LEAST | size & -(2**31))
    return bits.view(jnp.float32).astype(jnp.float64)


def last_literal(point: Float[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The highest rank whose value is at most this, which lies between two that have one."""
    nearest = literal_rank(point.astype(jnp.float32))
    return nearest - (literal_value(nearest) > point)
