"""Arrays whose memory goes back to the system when they are freed."""

import math
import mmap

import numpy as np
from numpy.typing import DTypeLike, NDArray

_WORTH_RELEASING = 2**21
_WORTH_FRESH_PAGES = 2**23


def returnable_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """For an array that is made again and again.

    Once the allocator has freed a large one, it keeps twice that much for every thread.
    """
    if math.prod(shape) * np.dtype(dtype).itemsize < _WORTH_FRESH_PAGES:
        return np.empty(shape, dtype)
    return mapped_zeros(math.prod(shape), dtype).reshape(shape)


def returnable(array: NDArray) -> NDArray:
    """In memory that goes back to the system when it is freed."""
    if array.nbytes < _WORTH_RELEASING:
        return array
    held = mapped_zeros(array.size, array.dtype).reshape(array.shape)
    held[...] = array
    return held


def mapped_zeros(size: int, dtype: DTypeLike) -> NDArray:
    """Straight from the system: they cost no memory until written, and none once freed."""
    n_bytes = max(size * np.dtype(dtype).itemsize, 1)
    try:
        return np.frombuffer(mmap.mmap(-1, n_bytes, access=mmap.ACCESS_COPY), dtype, size)
    except OSError:
        raise MemoryError(f"Unable to allocate {n_bytes / 1e6:,.0f} MB.") from None
