"""The 64-bit scope: jaxml computes in 64 bits whatever the caller's JAX settings are."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

P = ParamSpec("P")
R = TypeVar("R")


@contextmanager
def _scope() -> Iterator[None]:
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


def x64(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` in 64-bit mode, with JAX's default promotion rules."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        with _scope():
            return function(*args, **kwargs)

    return scoped


def callers_float() -> jnp.dtype:
    """The widest float that code outside the scope can go on computing with."""
    return jax.dtypes.canonicalize_dtype(jnp.float64)


class KeepsPrecision:
    """For a dataclass of arrays. JAX would unpickle them in the caller's precision."""

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        fields = vars(self).items()
        arrays = {
            k: np.asarray(v) for k, v in fields if isinstance(v, jax.Array) and not is_traced(v)
        }
        return {name: value for name, value in fields if name not in arrays}, arrays

    def __setstate__(self, state: Any) -> None:
        others, arrays = state if isinstance(state, tuple) else (state, {})
        vars(self).update(others, **x64(jax.device_put)(arrays))


def is_traced(*arrays: Any) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in jax.tree.leaves(arrays))


def held_fixed(arrays: R) -> R:
    """With no derivative. Under `grad` alone, the result is not traced."""
    return jax.tree.map(lambda a: jax.lax.stop_gradient(a) if is_traced(a) else a, arrays)


def namespace(*arrays: Any) -> ModuleType:
    """`jax.numpy` if any of these is a JAX array, and otherwise NumPy, which compiles nothing."""
    if len(arrays) == 1 and isinstance(arrays[0], np.ndarray):
        return np
    return jnp if any(isinstance(array, jax.Array) for array in jax.tree.leaves(arrays)) else np
