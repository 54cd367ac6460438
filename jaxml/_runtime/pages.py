"""Giving memory back to the system, which the allocator would keep."""

import ctypes
import functools
import math
import mmap
import sys
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import DTypeLike, NDArray

_WORTH_RELEASING = 2**21
_WORTH_FRESH_PAGES = 2**23


@functools.cache
def _from_libc(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None


def release_freed_memory() -> None:
    """XLA frees hundreds of megabytes when it has compiled a program, and tens on loading one."""
    if trim := _from_libc("malloc_trim"):
        trim(ctypes.c_size_t(0))


def release_pages(array: Array) -> Array:
    """For zeros or scratch: any of its pages may become zeros that cost no memory until written."""
    start = array.block_until_ready().unsafe_buffer_pointer()
    first, end = start + -start % mmap.PAGESIZE, (start + array.nbytes) & -mmap.PAGESIZE
    if array.nbytes >= _WORTH_RELEASING and (advise := _from_libc("madvise")):
        advise(ctypes.c_void_p(first), ctypes.c_size_t(end - first), mmap.MADV_DONTNEED)
    return array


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
