"""The least or the greatest of values that come a vector at a time."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import DTypeLike

from jaxml._runtime import VECTOR, Variable, vectorised


class Extreme:
    """The greatest if `sign` is 1, and the least if it is -1. No value may be NaN."""

    def __init__(
        self,
        sign: int,
        dtype: DTypeLike = jnp.int32,
        shape: tuple[int, ...] = (),
        size: int = VECTOR,
    ):
        top = np.inf if dtype == jnp.float64 else np.iinfo(dtype).max
        self.sign = sign
        self.held = Variable(np.array(-sign * top, dtype), dtype, (*shape, size))  # type: ignore[arg-type]

    @classmethod
    def like(cls, sign: int, value: Any) -> "Extreme":
        return cls(sign, value.dtype, value.shape)

    def _further(self, a: Array, b: Array) -> Array:
        # A comparison is cheaper than `maximum`, which has to propagate NaN.
        return lax.select(lax.gt(b, a) if self.sign > 0 else lax.lt(b, a), b, a)

    def offer(self, values: Array | Callable[[], Array]) -> None:
        """`values` may be a function that computes them, as for `vectorised`."""
        held = self.held.value
        if callable(values):
            self.held.value = vectorised(lambda: self._further(held, values()))
        else:
            self.held.value = self._further(held, values)

    def result(self) -> Array:
        held = self.held.value
        if held.dtype != jnp.float64:
            return held.max(-1) if self.sign > 0 else held.min(-1)
        while held.shape[-1] > 1:
            held = self._further(*jnp.split(held, 2, -1))
        return held[..., 0]
