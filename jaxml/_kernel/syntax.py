"""Just enough syntax to write a native CPU loop as plain imperative code.

    @kernel
    def histogram(counts, values, n):
        @loop(n)
        def _(i):
            counts.add(values[i], 1)

    counts = histogram(counts, values, n)

`buffers.py` has the things that a kernel reads and writes, and `tracing.py` turns it into JAX.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._kernel import steering
from jaxml._kernel.buffers import Buffer, Variable, assign, values_of
from jaxml._kernel.steering import VECTOR
from jaxml._kernel.tracing import Control, Trace, current_trace
from jaxml._numerics import exact, namespace

M = TypeVar("M")

UNROLLED = 4
"""A loop of up to this fixed length is unrolled, and its body gets Python integers."""


def loop(n: Any, only_if: Any = None) -> Callable[[Callable[[Any], None]], None]:
    """`@loop(n)` runs the function below it for each `i` in `range(n)`.

    `only_if` does what an enclosing `when` would, and saves compiling one.
    """
    n = n if only_if is None else n * only_if

    def run(body: Callable[[Any], None]) -> None:
        if isinstance(n, int) and n <= UNROLLED:
            for i in range(n):
                body(i)
        else:
            end = lax.convert_element_type(n, np.int32)
            current_trace.get().loop(Control(lambda i: lax.lt(i, end)), body)

    return run


def when(condition: Any) -> Callable[[Callable[[], None]], None]:
    """`@when(condition)` runs the function below it if that holds. `lax.cond` would copy."""
    if isinstance(condition, int):
        return lambda body: loop(condition)(lambda _: body())
    # A flag takes two operations fewer than a count, and each operation is compiled apart.
    flag = Control(lambda due: due, lambda zero: zero < condition, lambda _: jnp.bool_(False))
    return lambda body: current_trace.get().loop(flag, lambda _: body())


def for_vectors(
    n: Any, size: int = VECTOR, only_if: Any = None
) -> Callable[[Callable[[Array], None]], None]:
    """`@for_vectors(n)` runs the function below it for each `at` in `range(0, n, size)`."""
    n = n if only_if is None else n * only_if
    end = lax.convert_element_type(n, np.int32)
    control = Control(
        lambda at: lax.lt(at, end), advance=lambda at: steering.plus_one(at | size - 1)
    )
    return lambda body: current_trace.get().loop(control, body)


def in_whole_vectors(n: Array, size: int = VECTOR) -> Int[Array, ""]:
    """How many places `for_vectors` covers."""
    return (n + size - 1) & -size


def repeat_while(condition: Callable[[], Array]) -> Callable[[Callable[[], None]], None]:
    """`@repeat_while(condition)` is a `while` loop. The condition may read only variables."""
    # Testing the count keeps XLA from dropping it, and with it the order of the loops.
    return lambda body: current_trace.get().loop(
        Control(lambda i: condition() & (i != -1)), lambda _: body()
    )


def as_bits(flags: Bool[Array, " n"]) -> Int[Array, ""]:
    """Up to 31 flags as one integer, the first in its lowest bit."""
    return (flags.astype(np.int32) << lax.iota(np.int32, len(flags))).sum(dtype=np.int32)


def lowest_bit(bits: Int[Array, ""]) -> Int[Array, ""]:
    """The place of the lowest bit that is set."""
    return lax.population_count(~bits & (bits - 1)).astype(np.int32)


def for_bits(bits: Int[Array, ""]) -> Callable[[Callable[[Array], None]], None]:
    """`@for_bits(bits)` runs the function below it for the place of each set bit, lowest first."""

    def run(body: Callable[[Array], None]) -> None:
        rest = Variable(bits, bits.dtype)

        @repeat_while(lambda: rest.value != 0)
        def _() -> None:
            body(lowest_bit(rest.value))
            rest.value &= rest.value - 1

    return run


def while_loop(condition: Callable[[M], Array], body: Callable[[M], M], state: M) -> M:
    """`lax.while_loop`, for code that also runs on NumPy arrays, or on scalars inside a kernel."""
    if namespace(state) is np:
        while condition(state):
            state = body(state)
        return state
    if current_trace.get(None) is None:
        return lax.while_loop(condition, body, state)
    held = jax.tree.map(lambda a: Variable(a, a.dtype), state)
    repeat_while(lambda: condition(values_of(held)))(lambda: assign(held, body(values_of(held))))
    return values_of(held)


def kernel(function: Callable[..., None]) -> Callable[..., Any]:
    """Make `function(memory, *inputs)` one native call that returns `memory` as it leaves it.

    Both are pytrees. The function gets their arrays as buffers, and the scalars of `inputs` as
    they are. It may write only to `memory`, and may close over no traced value.
    """

    def run(trace: Trace, memory: Any, inputs: Any) -> Any:
        token, cpu_token = current_trace.set(trace), exact.only_for_cpu.set(True)
        try:
            # The first loop follows every argument, so that XLA finds none of them unused.
            trace.before_loop = jax.tree.leaves((memory, inputs))
            trace.before_loop += steering.keeping_loops_rolled(
                steering.zero_after(trace.before_loop[:1])
            )
            memory, inputs = jax.tree.map(lambda a: Buffer(a) if a.ndim else a, (memory, inputs))
            function(memory, *inputs)
            return jax.tree.map(lambda buffer: buffer.array, memory)
        finally:
            current_trace.reset(token)
            exact.only_for_cpu.reset(cpu_token)

    def traced_twice(memory: Any, inputs: Any) -> Any:
        rehearsal = Trace()
        jax.eval_shape(functools.partial(run, rehearsal), memory, inputs)
        return run(Trace(rehearsal), memory, inputs)

    def call(memory: Any, *inputs: Any) -> Any:
        zero = steering.zero_after(jax.tree.leaves(inputs))
        memory = jax.tree.map(functools.partial(steering.unshared, zero), memory)
        return steering.as_native_call(traced_twice, memory, inputs)

    return functools.update_wrapper(call, function)
