"""Kernels' memory, kept between calls: fresh pages cost more than a small tree does."""

import functools
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike, NDArray

from jaxml._runtime.pages import mapped_zeros
from jaxml._runtime.programs import host_device

M = TypeVar("M")

_SMALL = 2**26


class Pool(Generic[M]):
    """Memory of one shape, for any number of threads. What is not given back is not used again."""

    def __init__(self, like: M) -> None:
        self.like, self._idle = like, list[M]()
        self.bytes_each = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(like))

    def take(self) -> M:
        try:
            return self._idle.pop()
        except IndexError:
            return jax.tree.map(_zeros, self.like)

    def give_back(self, memory: M) -> None:
        self._idle.append(memory)


def _zeros(like: jax.ShapeDtypeStruct) -> Array:
    # JAX would share aligned zeros with NumPy, and a kernel would then copy them whole.
    zeros = mapped_zeros(like.size + 1, like.dtype)[1:].reshape(like.shape)
    return jax.device_put(zeros, host_device())


def _shape_only(shape: int | tuple[int, ...], dtype: DTypeLike) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape if isinstance(shape, tuple) else (shape,), dtype)


@functools.lru_cache(maxsize=8)
def _shared_pool(make: Callable[..., M], *sizes: Hashable) -> Pool[M]:
    return Pool(make(_shape_only, *sizes))


def pool_of(make: Callable[..., M], *sizes: Hashable) -> Pool[M]:
    """Of `make(zeros, *sizes)`. Large memory is dropped along with the pool."""
    pool = _shared_pool(make, *sizes)
    return pool if pool.bytes_each <= _SMALL else Pool(pool.like)


def first_rows(buffer: Array, n: int) -> NDArray:
    """A copy of the part in use. A view would outlive the call, and force a copy of the whole."""
    return np.asarray(buffer)[:n].copy()
