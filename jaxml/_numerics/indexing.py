"""Indexing that several packages share. Each function takes NumPy arrays too."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, UInt

T = TypeVar("T")


def take(arrays: T, index: Any) -> T:
    """Index every array of a pytree along its first axis, clamping the index."""

    def one(array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return array.take(index, axis=0, mode="clip")
        return array.at[index].get(mode="clip", wrap_negative_indices=False)

    return jax.tree.map(one, arrays)


def level_bit(level: Int[Array, "*shape"]) -> UInt[Array, "*shape"]:
    return np.uint32(1) << (level & 31).astype("uint32")


def scattered(shape: int | tuple[int, ...], index: Any, values: Any) -> Any:
    """Zeros, with these values at distinct places. Under a trace a zero may be at any place."""
    if isinstance(values, np.ndarray):
        table = np.zeros(shape, values.dtype)
        table[index] = values
        return table
    return jnp.zeros(shape, values.dtype).at[index].add(values)


def count(indices: Int[Any, " n"], size: int, times: Any = None) -> Int[Any, " size"]:
    """How often each index occurs, each counting `times`. Neither -1 nor `size` is counted."""
    if isinstance(indices, np.ndarray):
        return np.bincount(indices + 1, times, size + 1)[1 : size + 1].astype(np.int64, copy=False)
    times = 1 if times is None else times.astype(jnp.int32)
    counts = jnp.zeros(size, jnp.int32)
    return counts.at[indices].add(times, mode="drop", wrap_negative_indices=False)
