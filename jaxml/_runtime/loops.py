"""Scalar loops that XLA:CPU compiles into one native function.

XLA:CPU interprets control flow, at about a microsecond a step, unless a call is marked
`xla_cpu_small_call`. Inside such a call a loop runs at the speed of C, and its trip count
may depend on the data.

One rule keeps it so. Within a loop body, never use a value read from an array except to
compute that array's next version; to use it elsewhere, read it back *after* the write.
Otherwise XLA copies the whole array on every step. A test inspects the programs for copies.
"""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxml._numerics import x64

S = TypeVar("S")

_isolating = ContextVar("isolating", default=False)


def _filled(arrays: Any) -> list[Array]:
    return [a for a in jax.tree.leaves(arrays) if a.size]


def _refill(like: S, filled: Iterable[Array]) -> S:
    supply = iter(filled)
    return jax.tree.map(lambda a: next(supply) if a.size else jnp.zeros(a.shape, a.dtype), like)


def _first(array: Array) -> Array:
    return lax.slice(array, (0,) * array.ndim, (1,) * array.ndim)


def _unshared(array: Array) -> Array:
    """Rewrite an element of a large array, so that any copy that it needs is made at this point.

    XLA merges equal arrays, and would part them again inside the call. From JAX 0.12.2 a copy
    there of over 1 MiB has the whole call interpreted.
    """
    if array.size * array.dtype.itemsize < 2**19:
        return array
    return _write_block(array, lax.optimization_barrier(_first(array)))


def native(function: Callable[..., S]) -> Callable[..., S]:
    """Compile `function(state, *args) -> state` as one native call.

    Every traced value that it uses must be among its arguments, and every large array that it
    fills must come in with the state. Under `vmap` the batch runs one by one.
    """

    @jax.custom_batching.custom_vmap
    @x64
    def call(*args: Any) -> S:
        def unpack(*filled: Array) -> list[Array]:
            state, *rest = _refill(args, filled)
            # XLA 0.10 aborts on a parameter that is not used, so a condition that always holds
            # reads them all. For the same reason empty arrays stay out of the call.
            firsts = (_first(a).reshape(()) for a in _filled(rest))
            always = sum((first != 0).astype(jnp.int32) for first in firsts) >= 0
            token = _isolating.set(jax.__version_info__ >= (0, 12, 2))
            try:
                return _filled(_when(jnp.asarray(always), lambda s: function(s, *rest), state))
            finally:
                _isolating.reset(token)

        # Without the barrier a constant would move into the call, and leave its parameter unused.
        state, rest = lax.optimization_barrier((_filled(args[0]), _filled(args[1:])))
        results = jax.jit(unpack)(*map(_unshared, state), *rest)
        # Marking a result marks the call that made it.
        results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
        return _refill(args[0], results)

    @call.def_vmap
    @x64
    def one_by_one(size: int, batched: list[Any], *args: Any) -> tuple[S, Any]:
        def one(i: Array) -> S:
            return call(*jax.tree.map(lambda b, a: read(a, i) if b else a, tuple(batched), args))

        result = lax.map(one, jnp.arange(size))
        return result, jax.tree.map(lambda _: True, result)

    return call


def _corner(array: Array, index: tuple[Array | int, ...]) -> list[Any]:
    # An unsigned index needs one bounds check, where a signed one needs two.
    start = [lax.convert_element_type(i, jnp.uint32) for i in index]
    return start + [np.uint32(0)] * (array.ndim - len(index))


def _read_block(sizes: tuple[int, ...], array: Array, *index: Array | int) -> Array:
    shape = sizes + array.shape[len(sizes) :]
    return lax.dynamic_slice(array, _corner(array, index), shape, allow_negative_indices=False)


def _write_block(array: Array, block: Array, *index: Array | int) -> Array:
    corner = _corner(array, index)
    return lax.dynamic_update_slice(array, block, corner, allow_negative_indices=False)


def _wrapped(array: Array, index: tuple[Array | int, ...]) -> list[Array | int]:
    """Along an axis whose size is a power of two, a mask replaces the dearer bounds check."""
    return [i if n & (n - 1) else i & (n - 1) for i, n in zip(index, array.shape, strict=False)]


def _read(array: Array, *index: Array | int) -> Array:
    block = _read_block((1,) * len(index), array, *_wrapped(array, index))
    return lax.reshape(block, array.shape[len(index) :])


def _write(array: Array, value: Array | int, *index: Array | int) -> Array:
    shape = (1,) * len(index) + array.shape[len(index) :]
    block = lax.reshape(lax.convert_element_type(value, array.dtype), shape)
    return _write_block(array, block, *_wrapped(array, index))


def _add(array: Array, value: Array | int, *index: Array | int) -> Array:
    return _write(array, _read(array, *index) + value, *index)


def _access(function: Callable[..., Array], array: Array, *args: Array | int) -> Array:
    """Give an access to a large array a call of its own, where XLA needs that to stay native.

    From JAX 0.12.2 a call is interpreted after all if a loop body holds two kernels that could
    run in parallel and have 256 KiB of operands each, however little of them they touch.
    """
    if _isolating.get() and array.size * array.dtype.itemsize > 2**15:
        return set_xla_metadata(jax.jit(function)(array, *args), inlineable="false")
    return function(array, *args)


def read(array: Array, *index: Array | int) -> Array:
    """`array[index]`. An index out of range gives some element of the array."""
    return _access(_read, array, *index)


def read_in_chain(array: Array, major: Array, minor: Array) -> Array:
    """`read`, for a loop body whose accesses each depend on the one before. These may fuse."""
    # Under `vmap` a single index is used as it is, where a pair is first stored as a matrix.
    flat = array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
    wide = jnp.uint32 if len(flat) < 2**32 else jnp.uint64
    index = major.astype(wide) * wide(array.shape[1]) + minor.astype(wide)
    return lax.dynamic_index_in_dim(flat, index, keepdims=False, allow_negative_indices=False)


def write(array: Array, value: Array | int, *index: Array | int) -> Array:
    """`array.at[index].set(value)`, for an index in range."""
    return _access(_write, array, value, *index)


def add(array: Array, value: Array | int, *index: Array | int) -> Array:
    return _access(_add, array, value, *index)


def read_block(array: Array, start: Array | int, size: int) -> Array:
    return _access(partial(_read_block, (size,)), array, start)


def write_block(array: Array, block: Array, start: Array) -> Array:
    return _access(_write_block, array, block, start)


def as_bits(flags: Array) -> Array:
    """Up to 31 flags as one integer, the first in its lowest bit."""
    return jnp.where(flags, np.int32(1) << np.arange(len(flags), dtype=np.int32), 0).sum(
        dtype=jnp.int32
    )


def lowest_bit(bits: Array) -> Array:
    """The place of the lowest bit that is set."""
    return lax.population_count(~bits & (bits - 1))


def repeat(n: Array, body: Callable[[Array, S], S], state: S) -> S:
    """`for i in range(n): state = body(i, state)`."""
    return lax.fori_loop(np.int32(0), lax.convert_element_type(n, jnp.int32), body, state)


def copy(source: Array, n: Array, target: Array, start: Array | int = 0) -> Array:
    """`target[start : start + n] = source[:n]`."""
    return repeat(n, lambda i, target: write(target, read(source, i), start + i), target)


def _when(condition: Array, body: Callable[[S], S], state: S) -> S:
    """`if condition: state = body(state)`, as a loop: `lax.cond` would copy the state."""
    return lax.while_loop(lambda s: s[0], lambda s: (~s[0], body(s[1])), (condition, state))[1]
