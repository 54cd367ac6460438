"""Rounding sizes up, so that similar problems share a compiled program."""

import math

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jaxml._runtime.pages import mapped_zeros

_HUGE_PAGE = 2**21


def round_up(n: int, least: int, steps: int = 1) -> int:
    """The next size of a scale that starts at `least` and doubles in `steps` equal steps."""
    step = max(2 ** (max(int(n) - 1, 1).bit_length() - 1) // steps, 1)
    return max(least, -(-int(n) // step) * step)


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
