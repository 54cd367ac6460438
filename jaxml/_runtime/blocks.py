"""Predicting on an accelerator, in blocks of a few fixed sizes that share their programs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike, NDArray

from jaxml._numerics import x64
from jaxml._runtime.devices import memory_errors
from jaxml._runtime.padding import pad_rows


def _block_size(n_rows: int, n_features: int) -> int:
    largest = max(min(2**17, 2 ** ((2**26 // n_features) | 1).bit_length() // 2), 32)
    return min(size for size in (32, 512, largest) if min(n_rows, largest) <= size <= largest)


def placed_block(block: Any, size: int, dtype: DTypeLike, device: jax.Device) -> jax.Array:
    """Some rows of a table, padded to `size`. A JAX array does not pass through the host."""
    if isinstance(block, jax.Array):
        return jnp.pad(jax.device_put(block, device), ((0, size - len(block)), (0, 0)))
    dense = block.toarray() if scipy.sparse.issparse(block) else block
    return jax.device_put(pad_rows(dense, size, dtype), device)


def by_blocks(
    function: Callable[[Any], jax.Array], X: Any, device: jax.Device, axis: int = 0
) -> NDArray:
    """Join `function(padded block)` along the result's `axis` of rows."""
    size = _block_size(*X.shape)
    dtype = np.float32 if X.dtype == np.float32 and size > 512 else np.float64

    @x64
    def one(start: int) -> NDArray:
        block = X[start : start + size]
        n_rows = block.shape[0]
        result = np.asarray(function(placed_block(block, size, dtype, device)))
        return result[:, :n_rows] if axis else result[:n_rows]

    with memory_errors("Predict with fewer trees, or with device='cpu'."):
        return np.concatenate([one(start) for start in range(0, X.shape[0], size)], axis)
