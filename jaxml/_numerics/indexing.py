"""Indexing that several packages share."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int, UInt

T = TypeVar("T")


def take(arrays: T, index: Array) -> T:
    """Index every array of a pytree along its first axis, clamping the index."""
    return jax.tree.map(lambda a: a.at[index].get(mode="clip", wrap_negative_indices=False), arrays)


def level_bit(level: Int[Array, "*shape"]) -> UInt[Array, "*shape"]:
    return lax.shift_left(jnp.uint32(1), (level & 31).astype(jnp.uint32))
