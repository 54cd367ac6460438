"""Scalar loops that XLA:CPU compiles into one native function.

XLA:CPU interprets control flow, at about a microsecond a step, unless a call is marked
`xla_cpu_small_call`. Inside such a call a loop runs at the speed of C, and its trip count
may depend on the data.

One rule keeps it so. Within a loop body, never use a value read from an array except to
compute that array's next version; to use it elsewhere, read it back *after* the write.
Otherwise XLA copies the whole array on every step. A test inspects the programs for copies.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, jaxprs_in_params

from jaxml._arrays.scope import x64

S = TypeVar("S")

# What the native emitter is known to handle. It cannot sort, scatter or call a library.
_NATIVE_PRIMITIVES = frozenset(
    """abs add and argmax argmin atan2 bitcast_convert_type broadcast_in_dim cbrt ceil clamp clz
    concatenate convert_element_type copy cos custom_jvp_call div dynamic_slice eq exp exp2 expm1
    floor gather ge gt integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg
    not or pow reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem reshape rev
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin slice
    split sqrt square squeeze stack stop_gradient sub tanh transpose unstack xor""".split()
)


def can_be_native(jaxpr: Jaxpr) -> bool:
    """Whether a user's function may be called inside `native`."""
    return all(
        equation.primitive.name in _NATIVE_PRIMITIVES
        and all(map(can_be_native, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _filled(arrays: Any) -> list[Array]:
    return [a for a in jax.tree.leaves(arrays) if a.size]


def _refill(like: S, filled: Iterable[Array]) -> S:
    supply = iter(filled)
    return jax.tree.map(lambda a: next(supply) if a.size else jnp.zeros(a.shape, a.dtype), like)


def native(function: Callable[..., S]) -> Callable[..., S]:
    """Compile `function(state, *args) -> state` as one native call.

    Every traced value that it uses must be among its arguments. Under `vmap` the batch runs
    one by one.
    """

    @jax.custom_batching.custom_vmap
    @x64
    def call(*args: Any) -> S:
        def unpack(*filled: Array) -> list[Array]:
            state, *rest = _refill(args, filled)
            # XLA 0.10 aborts on a parameter that is not used, so a condition that always holds
            # reads them all. For the same reason empty arrays stay out of the call.
            firsts = (lax.slice(a, (0,) * a.ndim, (1,) * a.ndim).reshape(()) for a in _filled(rest))
            always = sum((first != 0).astype(jnp.int32) for first in firsts) >= 0
            return _filled(when(jnp.asarray(always), lambda s: function(s, *rest), state))

        # Marking a result marks the call that made it.
        results = jax.jit(unpack)(*_filled(args))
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


import os
_T=int(os.environ.get("T",16384))
def _apart(function: Callable[..., S], *args: Any) -> S:
    """Call `function` so that XLA 0.12 sees no kernel beside it that it could run in parallel."""
    return set_xla_metadata(jax.jit(function)(*args), inlineable="false")


def _big(array: Array) -> bool:
    return _native.on and array.size * array.dtype.itemsize > _T

class _native: on=True

def _read(array: Array, *index: Array | int) -> Array:
    sizes = (1,) * len(index) + array.shape[len(index) :]
    block = lax.dynamic_slice(array, _corner(array, index), sizes, allow_negative_indices=False)
    return lax.reshape(block, array.shape[len(index) :])


def _write(array: Array, value: Array | int, *index: Array | int) -> Array:
    shape = (1,) * len(index) + array.shape[len(index) :]
    block = lax.reshape(lax.convert_element_type(value, array.dtype), shape)
    corner = _corner(array, index)
    return lax.dynamic_update_slice(array, block, corner, allow_negative_indices=False)


def _add(array: Array, value: Array | int, *index: Array | int) -> Array:
    return _write(array, _read(array, *index) + value, *index)

def _read_block(size, array, start):
    return lax.dynamic_slice(array, _corner(array, (start,)), (size, *array.shape[1:]), allow_negative_indices=False)
def _write_block(array, block, start):
    return lax.dynamic_update_slice(array, block, _corner(array, (start,)), allow_negative_indices=False)
from functools import partial
def read_block(array,start,size): return _apart(partial(_read_block,size),array,start) if _big(array) else _read_block(size,array,start)
def write_block(array,*a): return _apart(_write_block,array,*a) if _big(array) else _write_block(array,*a)
def read(array,*a): return _apart(_read,array,*a) if _big(array) else _read(array,*a)
def write(array,*a): return _apart(_write,array,*a) if _big(array) else _write(array,*a)
def add(array,*a): return _apart(_add,array,*a) if _big(array) else _add(array,*a)

def repeat(n: Array, body: Callable[[Array, S], S], state: S) -> S:
    """`for i in range(n): state = body(i, state)`."""
    return lax.fori_loop(np.int32(0), lax.convert_element_type(n, jnp.int32), body, state)


def when(condition: Array, body: Callable[[S], S], state: S) -> S:
    """`if condition: state = body(state)`, as a loop: `lax.cond` would copy the state."""
    return lax.while_loop(lambda s: s[0], lambda s: (~s[0], body(s[1])), (condition, state))[1]
