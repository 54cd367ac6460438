"""A stable sort by unsigned keys, arranged so that a GPU gives it to CUB's radix sort."""

import math

import jax
from jax import Array, lax

from jaxml._numerics.scope import x64

_LONG_ROW = 2**18
_MANY_ROWS = 256


@jax.custom_batching.custom_vmap
@x64
def sort(*arrays: Array) -> list[Array]:
    """Sort along the last axis by the first array. Any others move with it."""

    def together(arrays: list[Array]) -> list[Array]:
        return list(lax.sort(tuple(arrays), num_keys=1, is_stable=True))

    *batch, length = arrays[0].shape
    if length < _LONG_ROW or not 1 < math.prod(batch) < _MANY_ROWS:
        rows = together([array.reshape(-1, length) for array in arrays])
    else:
        # XLA keeps a few long rows for its own slower sort, but hands over a single one.
        rows = lax.map(together, [array.reshape(-1, length) for array in arrays])
    return [array.reshape(*batch, length) for array in rows]


@sort.def_vmap
@x64
def _sort_batch(size: int, batched: list[bool], *arrays: Array) -> tuple[list[Array], list[bool]]:
    """Gather every enclosing `vmap`'s axis, so that `sort` knows how many rows it has."""
    whole = (
        a if has else lax.broadcast(a, (size,)) for a, has in zip(arrays, batched, strict=True)
    )
    return sort(*whole), [True] * len(arrays)
