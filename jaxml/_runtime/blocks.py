"""Predicting in blocks of a few fixed sizes, so that a new number of rows compiles nothing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._runtime.backend import form_for
from jaxml._runtime.devices import memory_errors
from jaxml._runtime.padding import pad_rows
from jaxml._runtime.steering import VECTOR
from jaxml._runtime.threads import in_threads


def _block_size(n_rows: int, n_features: int, device: jax.Device) -> int:
    rows, cells = (2**13, 2**21) if form_for(device) == "cpu" else (2**17, 2**26)
    largest = max(min(rows, 2 ** ((cells // n_features) | 1).bit_length() // 2), VECTOR)
    return min(size for size in (VECTOR, 512, largest) if min(n_rows, largest) <= size <= largest)


def by_blocks(
    function: Callable[[Any, np.int32], jax.Array],
    X: Any,
    device: jax.Device,
    n_threads: int = 1,
    axis: int = 0,
) -> NDArray:
    """Join `function(padded block, its number of rows)` along the result's `axis` of rows."""
    size = _block_size(X.shape[0], X.shape[1], device)
    # Blocks are filled evenly and divide among the threads. A CPU does no work on their padding.
    n_blocks = -(-X.shape[0] // size)
    if form_for(device) == "cpu" and size > 512:
        n_blocks += -n_blocks % n_threads
    step = -(-X.shape[0] // n_blocks)
    dtype = np.float32 if X.dtype == np.float32 and size > 512 else np.float64

    def one(start: int) -> NDArray:
        block = X[start : start + step]
        n_rows = block.shape[0]
        if isinstance(block, jax.Array):
            block = jnp.pad(jax.device_put(block, device), ((0, size - n_rows), (0, 0)))
        else:
            block = pad_rows(
                block.toarray() if scipy.sparse.issparse(block) else block, size, dtype
            )
        result = np.asarray(function(block, np.int32(n_rows)))
        return result[:, :n_rows] if axis else result[:n_rows]

    with memory_errors("Predict with fewer trees, or with device='cpu'."):
        return np.concatenate(list(in_threads(n_threads, one, range(0, X.shape[0], step))), axis)
