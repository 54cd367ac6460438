"""Indexing, sorting and sizes that several packages share."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, UInt

from jaxml._numerics.scope import AnyArray, x64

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


def count(indices: Int[AnyArray, " n"], size: int, times: Any = None) -> Int[AnyArray, " size"]:
    """How often each index occurs, each counting `times`. Neither -1 nor `size` is counted."""
    if isinstance(indices, np.ndarray):
        return np.bincount(indices + 1, times, size + 1)[1 : size + 1].astype(np.int64, copy=False)
    times = 1 if times is None else times.astype(jnp.int32)
    counts = jnp.zeros(size, jnp.int32)
    return counts.at[indices].add(times, mode="drop", wrap_negative_indices=False)


def sorter(long_row: int = 2**18, many_rows: int = 256) -> Callable[..., list[Array]]:
    """A stable sort by unsigned keys, arranged so that a GPU gives it to CUB's radix sort.

    XLA keeps a few long rows for its own slower sort, so those are handed over one by one.
    """

    def together(arrays: list[Array]) -> list[Array]:
        return list(lax.sort(tuple(arrays), num_keys=1, is_stable=len(arrays) > 1))

    @jax.custom_batching.custom_vmap
    @x64
    def sort(*arrays: Array) -> list[Array]:
        """Sort along the last axis by the first array. Any others move with it."""
        *batch, length = arrays[0].shape
        rows = [array.reshape(-1, length) for array in arrays]
        one_by_one = length >= long_row and 1 < math.prod(batch) < many_rows
        rows = lax.map(together, rows) if one_by_one else together(rows)
        return [array.reshape(*batch, length) for array in rows]

    @sort.def_vmap
    @x64
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[list[Array], list[bool]]:
        """Gather every enclosing `vmap`'s axis, so that `sort` knows how many rows it has."""
        pairs = zip(arrays, batched, strict=True)
        arrays = tuple(a if has else lax.broadcast(a, (size,)) for a, has in pairs)
        return sort(*arrays), [True] * len(arrays)

    return sort


sort = sorter()


def round_up(n: int, least: int, steps: int = 1) -> int:
    """The next size of a scale that starts at `least` and doubles in `steps` equal steps."""
    step = max(2 ** (max(int(n) - 1, 1).bit_length() - 1) // steps, 1)
    return max(least, -(-int(n) // step) * step)


def stable_order(value: Int[Array, " n"]) -> tuple[Int[Array, " n"], Int[Array, " n"]]:
    """The places that sort these 32-bit numbers, none negative, and the numbers in that order."""
    (key,) = sort(value.astype(jnp.uint64) << 32 | jnp.arange(len(value), dtype=jnp.uint64))
    return key.astype(jnp.int32), (key >> 32).astype(jnp.int32)
