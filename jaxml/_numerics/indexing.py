"""Indexing that several packages share."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, UInt

T = TypeVar("T")


def take(arrays: T, index: Array) -> T:
    """Index every array of a pytree along its first axis, clamping the index."""
    return jax.tree.map(lambda a: a.at[index].get(mode="clip", wrap_negative_indices=False), arrays)


def level_bit(level: Int[Array, "*shape"]) -> UInt[Array, "*shape"]:
    return lax.shift_left(jnp.uint32(1), (level & 31).astype(jnp.uint32))


def scattered(shape: int | tuple[int, ...], index: Any, values: Any) -> Any:
    """Zeros, with these values at distinct places. Under a trace a zero may be at any place."""
    if isinstance(values, np.ndarray):
        table = np.zeros(shape, values.dtype)
        table[index] = values
        return table
    return jnp.zeros(shape, values.dtype).at[index].add(values)
