"""Memory: how much a device has, and NumPy arrays for programs.

Those come in a few shared sizes, are aligned, and cost only the pages that are written.
"""

import functools
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jax
import numpy as np
from numpy.typing import DTypeLike, NDArray

from jaxml._numerics import round_up

_HUGE_PAGE = 2**21
_WORTH_RELEASING = 2**21
_WORTH_FRESH_PAGES = 2**23


def free_bytes(device: jax.Device) -> int:
    stats = device.memory_stats() or {}
    if "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    if not hasattr(os, "sysconf"):  # Windows
        return 2**62
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *container_limits(), 2**62)


@functools.cache
def container_limits(root: Path = Path("/")) -> list[int]:
    """The memory limits of this process's control groups and of their parents, on Linux."""
    limits, groups = [], root / "sys/fs/cgroup"
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            for folder in own, *own.parents:
                for path in (
                    groups / folder / "memory.max",
                    groups / "memory" / folder / "memory.limit_in_bytes",
                ):
                    with suppress(OSError, ValueError):
                        limits.append(int(path.read_text()))
    return limits


@contextmanager
def memory_errors(advice: str) -> Iterator[None]:
    """Turn XLA's report of an allocation that failed into one line."""
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(f"The device ran out of memory. {advice}") from None


def usable_bytes(device: jax.Device) -> int:
    """How much memory a computation on the device may plan to use."""
    return int(0.7 * free_bytes(device))


def capacity(n: int, least: int) -> int:
    """Room for `n`, from a short ladder: `least`, eight times that, and then each power of two."""
    return least if n <= least else round_up(n, 8 * least)


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike, cleared: bool = True) -> NDArray:
    """Zeros that JAX can use on the CPU without a copy. Pages never written cost no memory."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = (np.zeros if cleared else np.empty)(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def with_room(n: int, least: int, dtype: DTypeLike) -> NDArray:
    """Zeros of the `capacity` for `n`, which cost time and memory only for those `n`."""
    size, itemsize = capacity(n, least), np.dtype(dtype).itemsize
    if n * itemsize >= _HUGE_PAGE:
        return aligned_zeros(size, dtype)
    # NumPy asks for huge pages, and the first write would then clear a whole one.
    return mapped_zeros(size, dtype)


def pad_rows(array: NDArray, n_rows: int, dtype: DTypeLike | None = None) -> NDArray:
    padded = aligned_zeros((n_rows, *array.shape[1:]), dtype or array.dtype)
    padded[: len(array)] = array
    return padded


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
