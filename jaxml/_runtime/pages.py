"""Giving memory back to the system, which the allocator would keep. Only Linux is asked."""

import ctypes
import functools
import mmap
import sys
from typing import Any

from jax import Array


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
    if first < end and (advise := _from_libc("madvise")):
        advise(ctypes.c_void_p(first), ctypes.c_size_t(end - first), mmap.MADV_DONTNEED)
    return zeros
