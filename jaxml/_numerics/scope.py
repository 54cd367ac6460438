"""The 64-bit scope: jaxml computes in 64 bits whatever the caller's JAX settings are.

JAX differentiates, transposes and lowers a traced function later, from the caller's context,
where it would drop to 32 bits. So `differentiable` hides the function in a primitive whose every
rule enters the scope again, and binds the same primitive to the transformed function.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

P = ParamSpec("P")
R = TypeVar("R")
AnyArray: TypeAlias = Any
"""A NumPy array or a JAX array. Code that takes either calls the functions of their `namespace`."""
Flat = Callable[..., list[Array]]

_scoped = Primitive("in_64_bits")
_scoped.multiple_results = True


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


def differentiable(function: Callable[..., R], summed: bool = False) -> Callable[..., R]:
    """`x64` for a function of array pytrees, which closes over no traced value.

    With `summed`, a call on `(n, *args)` adds up `function(i, *args)` for each `i` below `n`.
    Unlike a loop's, that `n` may be traced in reverse mode. Any later term must be zero.
    """

    @x64
    def call(*args: Any) -> R:
        if not summed and not is_traced(args):
            return function(*args)
        leaves, structure = jax.tree.flatten(args)
        results = []

        def flat(*leaves: Array) -> list[Array]:
            arrays, result = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
            results.append(result)
            return arrays

        arrays = _scoped.bind(*map(jnp.asarray, leaves), function=flat, summed=summed)
        return jax.tree.unflatten(results[0], arrays)

    return call


def derived_from(function: Callable[..., R], known: R, *args: Any) -> R:
    """`known`, which equals `function(*args)`. That is computed only for a derivative."""
    return differentiable(partial(_known, function))(known, args) if is_traced(args) else known


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _known(function: Callable[..., R], known: R, args: tuple[Any, ...]) -> R:
    return known


@_known.defjvp
def _change_of_known(function: Callable[..., R], primals: Any, tangents: Any) -> tuple[R, R]:
    return _known(function, *primals), jax.jvp(function, primals[1], tangents[1])[1]


def without_derivative(arrays: R, message: str) -> R:
    """The arrays as they are. Differentiating with respect to them raises a ValueError."""

    def refuse(*_: Any) -> Any:
        raise ValueError(message)

    guarded = jax.custom_jvp(lambda array: array)
    guarded.defjvp(refuse)
    return jax.tree.map(lambda array: guarded(array) if is_traced(array) else array, arrays)


@x64
def _run(*args: Array, function: Flat, summed: bool) -> list[Array]:
    if not summed:
        return function(*args)

    def add_term(i: Array, totals: list[Array]) -> list[Array]:
        return list(map(jnp.add, totals, function(i, *args[1:])))

    zeros = [jnp.zeros(like.shape, like.dtype) for like in jax.eval_shape(function, *args)]
    return lax.fori_loop(0 * args[0], args[0], add_term, zeros)


@x64
def _shapes(*args: Any, function: Flat, summed: bool) -> list[Any]:
    return jax.make_jaxpr(function)(*args).out_avals


def _of_some(function: Flat, args: Sequence[Any], places: list[int]) -> Flat:
    """`function` of the arguments at these places, with the others fixed."""

    def part(*chosen: Array) -> list[Array]:
        changed = dict(zip(places, chosen, strict=True))
        return function(*(changed.get(place, arg) for place, arg in enumerate(args)))

    return part


@x64
def _jvp(primals: Any, tangents: Any, *, function: Flat, summed: bool) -> tuple[Any, Any]:
    results, n = _scoped.bind(*primals, function=function, summed=summed), len(primals)
    moved = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    real = [i for i, result in enumerate(results) if jnp.issubdtype(result.dtype, jnp.floating)]

    def changes(*args: Array) -> list[Array]:
        part = _of_some(function, args[:n], moved)
        found = jax.jvp(part, [args[i] for i in moved], list(args[n:]))[1]
        return [found[i] for i in real]

    operands = *primals, *(tangents[i] for i in moved)
    found = dict(zip(real, _scoped.bind(*operands, function=changes, summed=summed), strict=True))
    zeros = (ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results)
    return results, [found.get(i, zero) for i, zero in enumerate(zeros)]


@x64
def _transpose(cotangents: Any, *args: Any, function: Flat, summed: bool) -> list[Any]:
    linear = [i for i, arg in enumerate(args) if ad.is_undefined_primal(arg)]
    used = [i for i, cotangent in enumerate(cotangents) if not isinstance(cotangent, ad.Zero)]
    if not used:
        return [None] * len(args)
    # A linear function's transpose is its backward pass at any point.
    point = [ad.zeros_like_aval(arg.aval) if i in linear else arg for i, arg in enumerate(args)]

    def results_used(*args: Array) -> list[Array]:
        results = function(*args)
        return [results[i] for i in used]

    def backward(*given: Array) -> list[Array]:
        part = _of_some(results_used, given[: len(point)], linear)
        return list(jax.vjp(part, *(given[i] for i in linear))[1](list(given[len(point) :])))

    found = _scoped.bind(*point, *(cotangents[i] for i in used), function=backward, summed=summed)
    return list(map(dict(zip(linear, found, strict=True)).get, range(len(args))))


@x64
def _batch(args: Any, axes: Any, *, function: Flat, summed: bool) -> tuple[Any, list[int]]:
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    if summed:
        args, axes = (args[0].max(), *args[1:]), (None, *axes[1:])
    batched = jax.vmap(function, tuple(axes), axis_size=size)
    results = _scoped.bind(*args, function=batched, summed=summed)
    return results, [0] * len(results)


_scoped.def_impl(_run)
_scoped.def_abstract_eval(_shapes)
mlir.register_lowering(_scoped, x64(mlir.lower_fun(_run)))
ad.primitive_jvps[_scoped] = _jvp
ad.primitive_transposes[_scoped] = _transpose
batching.primitive_batchers[_scoped] = _batch
