"""Everything that steers XLA:CPU into compiling a kernel's loops as one native function.

XLA:CPU interprets control flow, at about a microsecond a step, unless a call carries the
undocumented mark `xla_cpu_small_call`. Inside such a call a loop runs at the speed of C. Two
things spoil that: a copy of a buffer, which XLA makes whenever it cannot prove that a read comes
before the next write, and a fall back to the interpreter. Each function here prevents one of them.
"""

import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jaxtyping import Int

from jaxml._numerics import x64

R = TypeVar("R")

MARKS = {"xla_cpu_small_call": "true", "inlineable": "false"}

_DISABLED = [
    "small-while-loop-hoisting",  # Loops inside a native call need no call of their own.
    "while-loop-invariant-code-motion",  # It would run the body of a `when` on every pass.
    "reshape-mover",  # It changes nothing that matters, and has every other pass run again.
    "cpu-parallel-task-assigner",  # A statement divided among threads could not be native.
]
# One function gains nothing from being compiled in parts. Where the processor has them, the widest
# registers hold eight totals, so that a short statement needs no loop.
COMPILER_OPTIONS = {
    "xla_disable_hlo_passes": ",".join(_DISABLED),
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_SWITCHES = [
    # LLVM would unroll a vector statement into scalars before it could vectorise it.
    b"xla_cpu_disable_loop_unrolling",
    b"xla_cpu_disable_tiled_emitter",  # It takes longer than the plain one, for no faster code.
]

VECTOR = 16
"""How many elements a vector statement takes: enough to hide its overhead, few for tiny nodes."""

AT_ONCE = 8
"""Scalar loops take this many elements in a step, which shares out the step's own cost."""


is_own_program: ContextVar[bool] = ContextVar("is_own_program", default=False)
"""Whether the kernel being traced is a whole program, with its own options and its memory given."""
Form = Literal["cpu", "gpu", "either"]
"""`either` traces both forms and leaves the choice to the compiler's platform."""


def _field(number: int, payload: bytes) -> bytes:
    tag = number << 3 | 2
    return (
        bytes([tag] if tag < 128 else [tag & 127 | 128, tag >> 7]) + bytes([len(payload)]) + payload
    )


def with_switches(options: R) -> R:
    """The compile options with `_SWITCHES` set.

    Each is an entry of a map, which `compiler_options` cannot set. Protobuf merges it in if it is
    appended: build options, debug options, the backend's extra options, the key.
    """
    entries = (_field(3, _field(3, _field(500, _field(1, name)))) for name in _SWITCHES)
    return type(options).ParseFromString(options.SerializeAsString() + b"".join(entries))  # type: ignore[attr-defined]


def keeping_loops_rolled(zero: Int[Array, ""]) -> list[Array]:
    """The first of `_SWITCHES` under a caller's `jit`, where no option can be set.

    From JAX 0.12.2 a native call may hold a scatter, and XLA switches unrolling off for all the
    code that is linked with one. The kernel's first loop must follow the results.
    """
    if jax.__version_info__ < (0, 12, 2) or is_own_program.get():
        return []
    return [jnp.zeros(2, np.int32).at[jnp.arange(2, dtype=np.int32) * zero].add(zero)]


def is_native(executable: bytes) -> bool:
    """Whether a serialised program holds a marked call as one function of machine code."""
    return re.search(rb"call[.\w]*_kernel\0", executable) is not None


# What the native emitter is known to handle. It cannot sort, scatter or call a library.
_NATIVE_PRIMITIVES = """
    abs add and argmax argmin atan2 bitcast_convert_type broadcast_in_dim cbrt ceil clamp clz
    concatenate convert_element_type copy cos custom_jvp_call div dynamic_slice eq exp exp2 expm1
    floor gather ge gt integer_pow iota is_finite jit le log log1p logistic lt max min mul ne neg
    not or pow reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem reshape rev
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin slice split
    sqrt square squeeze stack stop_gradient sub tanh transpose unstack xor
""".split()  # noqa: SIM905


def _is_long_reduction(equation: JaxprEqn, batch: int) -> bool:
    """One that XLA may hand to a library."""
    arrays: list[Any] = [variable.aval for variable in equation.invars]
    return equation.primitive.name.startswith("reduce_") and any(
        batch * a.size >= 4096 and jnp.issubdtype(a.dtype, jnp.floating) for a in arrays
    )


def can_be_native(jaxpr: Jaxpr, batch: int = 1) -> bool:
    """Whether a user's function may be called inside a kernel, under a `vmap` of this size."""
    return all(
        equation.primitive.name in _NATIVE_PRIMITIVES
        and not _is_long_reduction(equation, batch)
        and all(can_be_native(inner, batch) for inner in jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
    )


def as_native_call(function: Callable[..., R], *args: Any) -> R:
    # Without the barrier a constant would move into the call and leave its parameter unused, on
    # which XLA 0.10 aborts. Marking a result marks the call that made it.
    return set_xla_metadata(jax.jit(function)(*lax.optimization_barrier(args)), **MARKS)


def unfused(function: Callable[..., R], *args: Any) -> R:
    """`function(*args)` in a call of its own, which XLA neither repeats nor moves into its users.

    LLVM inlines the call afterwards, so it costs nothing.
    """
    return set_xla_metadata(jax.jit(function)(*args), inlineable="false")


def never_miscompiled(product: Callable[..., R], *args: Any) -> R:
    """A matrix product that is safe on every JAX version.

    Before JAX 0.12.2, XLA:CPU may fuse a broadcast, a product and a reduction into a kernel that
    gives wrong results. In 0.10 no barrier prevents that, so the product gets a call of its own.
    """
    if jax.__version_info__ >= (0, 12, 2):
        return product(*args)
    return lax.platform_dependent(*args, cpu=partial(unfused, product), default=product)


def looks_worth_a_thread(array: Array) -> bool:
    """Whether accesses to this array must be `unfused` for their kernel to stay native.

    From JAX 0.12.2 a call is interpreted if a loop body holds two operations that could run side
    by side and have 256 KiB of operands each, however little of them they touch.
    """
    return jax.__version_info__ >= (0, 12, 2) and array.size * array.dtype.itemsize > 2**15


def _first(array: Array) -> Array:
    return lax.slice(array, (0,) * array.ndim, (1,) * array.ndim) if array.ndim else array


def _as_word(array: Array) -> Int[Array, ""]:
    value = lax.reshape(_first(array), ())
    is_float = jnp.issubdtype(value.dtype, jnp.floating)  # Rounding one takes many instructions.
    return lax.convert_element_type(lax.ne(value, value) if is_float else value, np.int32)


def zero_after(values: Iterable[Array]) -> Int[Array, ""]:
    """Zero, which XLA believes to depend on `values`, and LLVM then folds away.

    Adding it to an index orders that access after whatever made the values.
    """
    words = [_as_word(value) for value in {id(value): value for value in values}.values()]
    if not words:
        return np.int32(0)  # type: ignore[return-value]
    while len(words) > 1:  # In a tree, since XLA takes a whole pass for each link of a chain.
        words = [*words[2:], lax.bitwise_or(*words[:2])]
    odd = lax.bitwise_or(words[0], np.int32(1))
    return lax.convert_element_type(lax.eq(odd, np.int32(0)), np.int32)


def unknown_zero(count: Array) -> Int[Array, ""]:
    """Zero as an index. XLA turns an addition at a constant index into one of the whole array."""
    return zero_after([count])


def unshared(zero: Int[Array, ""], array: Array) -> Array:
    """Rewrite an element of a large array, so that any copy that it needs is made at this point.

    XLA merges equal arrays, and would part them again inside the call. From JAX 0.12.2 a copy
    there of over 1 MiB has the whole call interpreted. `zero` follows the call's inputs, which
    keeps this inside any loop that the call is in.
    """
    if array.size * array.dtype.itemsize < 2**19 or is_own_program.get():
        return array
    corner = (as_index(zero),) + (np.uint32(0),) * (array.ndim - 1)
    return lax.dynamic_update_slice(array, lax.optimization_barrier(_first(array)), corner)


def plus_one(count: Array) -> Array:
    """A lone operation reads its constant from memory, which hides a loop's step from LLVM."""
    return lax.neg(lax.bitwise_not(count))


def as_index(index: Any) -> Array:
    """An unsigned index needs one bounds check, where a signed one needs two."""
    return lax.convert_element_type(index, np.uint32)


def cheapest_index(index: Any, size: int) -> Array:
    """On a power of two, a mask replaces the bounds check."""
    return index if size & (size - 1) else lax.bitwise_and(index, np.uint32(size - 1))


def one_by_one(function: Callable[..., R]) -> Callable[..., R]:
    """A function of arrays whose `vmap` is a loop, since a batched kernel would not be native."""
    call = jax.custom_batching.custom_vmap(x64(function))

    @call.def_vmap
    @x64
    def in_turn(size: int, batched: list[Any], *args: Any) -> tuple[R, Any]:
        def one(i: Array) -> R:
            return call(*jax.tree.map(lambda b, a: a[i] if b else a, tuple(batched), args))

        result = lax.map(one, jnp.arange(size))
        return result, jax.tree.map(lambda _: True, result)

    return call


def in_form(form: Form, on_cpu: Callable[..., R], on_gpu: Callable[..., R], *args: Any) -> R:
    if form == "either":
        return lax.platform_dependent(*args, cpu=on_cpu, default=on_gpu)
    return (on_cpu if form == "cpu" else on_gpu)(*args)
