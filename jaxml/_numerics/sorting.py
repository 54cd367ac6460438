"""A stable sort by unsigned keys, arranged so that a GPU gives it to CUB's radix sort."""

import math
from collections.abc import Callable

import jax
from jax import Array, lax

from jaxml._numerics.scope import x64


def sorter(long_row: int = 2**18, many_rows: int = 256) -> Callable[..., list[Array]]:
    """XLA keeps a few long rows for its own slower sort, so those are handed over one by one."""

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
        return sort(*(a if has else lax.broadcast(a, (size,)) for a, has in pairs)), [True] * len(
            arrays
        )

    return sort


sort = sorter()
