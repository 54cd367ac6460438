"""Giving memory back to the system, which the allocator would keep."""

import ctypes
import functools
import mmap
import sys
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray

_WORTH_RELEASING = 2**21


@functools.cache
def _from_libc(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None


def release_freed_memory() -> None:
    """XLA frees hundreds of megabytes when it has compiled a program, and tens on loading one."""
    if trim := _from_libc("malloc_trim"):
        trim(ctypes.c_size_t(0))


def release_zeros(zeros: Array) -> Array:
    """The same zeros, whose pages cost no memory until they are written."""
    start = zeros.block_until_ready().unsafe_buffer_pointer()
    first, end = start + -start % mmap.PAGESIZE, (start + zeros.nbytes) & -mmap.PAGESIZE
    if zeros.nbytes >= _WORTH_RELEASING and (advise := _from_libc("madvise")):
        advise(ctypes.c_void_p(first), ctypes.c_size_t(end - first), mmap.MADV_DONTNEED)
    return zeros


def returnable(array: NDArray) -> NDArray:
    """In memory that goes back to the system when it is freed."""
    if array.nbytes < _WORTH_RELEASING:
        return array
    held = np.frombuffer(mmap.mmap(-1, array.nbytes, access=mmap.ACCESS_COPY), array.dtype)
    held[:] = array.ravel()
    return held.reshape(array.shape)
