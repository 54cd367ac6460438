"""Predicting on an accelerator, in blocks of rows whose size follows from the model alone.

A table of any length then needs no more memory than one block, and no program of its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jaxtyping import Float, Int, Shaped
from numpy.typing import NDArray

from jaxml._numerics import widen
from jaxml._runtime.devices import on_own_devices
from jaxml._runtime.memory import memory_errors
from jaxml._runtime.padding import pad_rows

_MOST_ROWS = 2**14
_MOST_CELLS = 2**22


def block_rows(width: int) -> int:
    """How many rows make a block, if each has up to `width` features or results."""
    return min(1 << max(_MOST_CELLS // width, 1).bit_length() - 1, _MOST_ROWS)


@partial(jax.jit, static_argnames="size")
def _rows_from(
    X: Shaped[Array, "rows features"], start: Int[Array, ""], size: int
) -> Float[Array, "size features"]:
    return widen(X.at[start + jnp.arange(size)].get(mode="clip"))


def placed_block(X: Any, start: int, size: int, device: jax.Device) -> Float[Array, "size width"]:
    """These rows of a table, with padding after its last. A JAX array does not visit the host."""
    if isinstance(X, jax.Array):
        return jax.device_put(_rows_from(X, np.int64(start), size), device)
    block = X[start : start + size]
    dense = block.toarray() if scipy.sparse.issparse(block) else block
    return jax.device_put(pad_rows(dense, size, np.float64), device)


@on_own_devices
def by_blocks(
    function: Callable[[Array], Array], X: Any, out: NDArray, device: jax.Device
) -> NDArray:
    """Fill `out`, which has a row for each of `X`, with `function(padded block)`."""
    size = block_rows(max(X.shape[1], out.shape[1]))
    with memory_errors("Predict with fewer trees, or with device='cpu'."):
        for start in range(0, len(out), size):
            rows = out[start : start + size]
            rows[...] = np.asarray(function(placed_block(X, start, size, device)))[: len(rows)]
    return out
