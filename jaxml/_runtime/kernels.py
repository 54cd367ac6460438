"""Just enough syntax to write a native CPU loop as plain imperative code.

    @kernel
    def histogram(counts, values, n):
        @loop(n)
        def _(i):
            counts.add(values[i], 1)

    counts = histogram(counts, values, n)

A kernel's function is traced twice. The first trace only notes what each loop reads and writes.
The second turns that into pure JAX: a loop carries what it writes, and every read is ordered
before the next write to its buffer, so that XLA has no cause to copy one.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Bool, Int

from jaxml._numerics import exact, namespace
from jaxml._runtime import steering

M = TypeVar("M")
R = TypeVar("R")

UNROLLED = 4
"""A loop of up to this fixed length is unrolled, and its body gets Python integers."""


class _Counter(NamedTuple):
    """What steers a loop. It starts from a zero that follows whatever the loop must follow."""

    goes_on: Callable[[Array], Array]
    start: Callable[[Array], Array] = lambda zero: zero
    advance: Callable[[Array], Array] = steering.plus_one


class _Trace:
    """One pass through a kernel's function. Cells and accesses are numbered as they come."""

    def __init__(self, rehearsal: "_Trace | None" = None) -> None:
        self.rehearsing = rehearsal is None
        self.accesses: list[tuple[int, bool]] = rehearsal.accesses if rehearsal else []
        """The cell of each access, and whether it is a write."""
        self.loops: list[int] = rehearsal.loops if rehearsal else []
        """The time at which each loop ends."""
        self.cells: list[_Cell] = []
        self.time, self.n_loops, self.end = 0, 0, len(self.accesses)
        self.before_loop: list[Array] = []
        """What the next loop must follow. Two loops that could overlap are not kept native."""
        self.fusing: list[_Cell] | None = None
        """Inside a vector statement, the buffers that it reads and that are written later."""

    def note(self, cell: "_Cell", write: bool) -> None:
        if self.rehearsing:
            self.accesses.append((cell.number, write))
        self.time += 1

    def coming(self, end: int, write: bool) -> list["_Cell"]:
        """The existing cells that are written, or read, from now until `end`."""
        numbers = {number for number, kind in self.accesses[self.time : end] if kind == write}
        return [cell for cell in self.cells if cell.number in numbers]

    def is_written_later(self, cell: "_Cell") -> bool:
        return (cell.number, True) in self.accesses[self.time : self.end]

    def loop(self, counter: _Counter, body: Callable[[Array], None]) -> None:
        number, self.n_loops = self.n_loops, self.n_loops + 1
        n_cells = len(self.cells)
        if self.rehearsing:
            self.loops.append(0)
            body(jnp.zeros((), jnp.int32))
            self.loops[number] = self.time
            del self.cells[n_cells:]
            return

        start, outer_end, end = self.time, self.end, self.loops[number]
        written, read = self.coming(end, write=True), self.coming(end, write=False)
        readers = [cell.readers for cell in self.cells]
        first = steering.zero_after([*self.before_loop, *(r for c in written for r in c.readers)])

        def enter(state: tuple[Array, list[Array]]) -> Array:
            for cell, array in zip(written, state[1], strict=True):
                cell.array = array
            return state[0]

        def step(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            self.time, self.n_loops, self.end, self.before_loop = start, number + 1, end, []
            for cell in self.cells:
                cell.readers = []
            body(enter(state))
            del self.cells[n_cells:]
            return counter.advance(state[0]), [cell.array for cell in written]

        state = counter.start(first), [cell.array for cell in written]
        count = enter(lax.while_loop(lambda state: counter.goes_on(enter(state)), step, state))
        self.end, self.before_loop = outer_end, [count]
        for cell, earlier in zip(self.cells, readers, strict=True):
            cell.readers = [] if cell in written else [*earlier, count] if cell in read else earlier


_trace: ContextVar[_Trace] = ContextVar("trace")


class _Cell:
    def __init__(self, array: Array) -> None:
        self.array, self.number = array, len(_trace.get().cells)
        self.readers: list[Array] = []
        """Results of the reads that the next write must follow."""
        _trace.get().cells.append(self)

    def _like(self, value: Any, shape: tuple[int, ...]) -> Array:
        value = lax.convert_element_type(value, self.array.dtype)
        return value if value.shape == shape else jnp.broadcast_to(value, shape)


class Variable(_Cell):
    """A scalar or a short vector that loops may change, through `value`."""

    def __init__(self, value: Any, dtype: DTypeLike = jnp.int32, shape: tuple[int, ...] = ()):
        super().__init__(jnp.broadcast_to(lax.convert_element_type(value, dtype), shape))

    @property
    def value(self) -> Array:
        return self.array

    @value.setter
    def value(self, value: Any) -> None:
        _trace.get().note(self, write=True)
        self.array = self._like(value, self.array.shape)


def _corner(array: Array, index: Array, size: int) -> list[Any]:
    index = steering.as_index(index)
    start = steering.cheapest_index(index, len(array)) if size == 1 else index
    return [start] + [np.uint32(0)] * (array.ndim - 1)


@functools.cache
def _reader(size: int) -> Callable[[Array, Array], Array]:
    def read(array: Array, index: Array) -> Array:
        corner, shape = _corner(array, index, size), (size, *array.shape[1:])
        return lax.dynamic_slice(array, corner, shape, allow_negative_indices=False)

    return read


def _gather(array: Array, index: Int[Array, " n"]) -> Array:
    return jax.vmap(lambda i: _reader(1)(array, i)[0])(index)


def _write(array: Array, index: Array, block: Array) -> Array:
    corner = _corner(array, index, len(block))
    return lax.dynamic_update_slice(array, block, corner, allow_negative_indices=False)


def _add(array: Array, index: Array, block: Array) -> Array:
    return _write(array, index, lax.add(_reader(len(block))(array, index), block))


class Buffer(_Cell):
    """An array that is read and written in place, along its first axis.

    An index out of range reaches some other element of the same buffer.
    """

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...], dtype: DTypeLike = jnp.int32) -> "Buffer":
        """Made anew where it is declared, so keep it small. Pass large ones to the kernel."""
        return cls(jnp.zeros(shape, dtype))

    def __len__(self) -> int:
        return len(self.array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def __getitem__(self, index: Any) -> Array:
        """One element, or for a vector of indices the vector of their elements.

        Read a vector from a large buffer only inside `set_block`. XLA would divide any other
        such statement among threads, which a native call cannot do.
        """
        if np.ndim(index):
            return self._read(_gather, index, len(index))
        return lax.reshape(self.block(index, 1), self.shape[1:])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._update(_write, index, self._as_block(value))

    def add(self, index: Any, value: Any) -> None:
        self._update(_add, index, self._as_block(value))

    def block(self, start: Any, size: int = steering.VECTOR) -> Array:
        """`self[start : start + size]`, which must lie inside the buffer."""
        return self._read(_reader(size), start, size)

    def set_block(self, start: Any, values: Any, size: int = steering.VECTOR) -> None:
        """`values` may be a function that computes them, as for `vectorised`."""

        def write(zero: Array) -> None:
            block = values() if callable(values) else values
            self._update(_write, start + zero, self._like(block, (size, *self.shape[1:])))

        self._in_one_call(write)

    def set_each(
        self, size: int, item: Callable[[int], tuple[Any, Any]], add: bool = False
    ) -> None:
        """Set, or add to, the element of each `(index, value) = item(i)` for `i` up to `size`.

        This takes fewer instructions than a loop does. `item` may read other buffers.
        """

        def write(zero: Array) -> None:
            for index, value in map(item, range(size)):
                self._update(_add if add else _write, index + zero, self._as_block(value))

        self._in_one_call(write)

    def _in_one_call(self, write: Callable[[Any], None]) -> None:
        zero, self.readers = steering.zero_after(self.readers), []

        def written() -> Array:
            write(zero)
            return self.array

        self.array = vectorised(written, self)

    def _read(self, function: Callable[[Array, Array], Array], index: Any, size: int) -> Array:
        trace = _trace.get()
        trace.note(self, write=False)
        if trace.rehearsing:
            return lax.full((size, *self.shape[1:]), 0, self.dtype)
        overwritten = trace.is_written_later(self)
        if trace.fusing is not None:
            trace.fusing += [self] * overwritten
        elif overwritten or steering.looks_worth_a_thread(self.array):
            block = steering.unfused(function, self.array, index)
            self.readers = [*self.readers, block] if overwritten else self.readers
            return block
        return function(self.array, index)

    def _as_block(self, value: Any) -> Array:
        return lax.reshape(self._like(value, self.shape[1:]), (1, *self.shape[1:]))

    def _update(self, function: Callable[..., Array], start: Any, block: Array) -> None:
        trace = _trace.get()
        trace.note(self, write=True)
        if trace.rehearsing:
            return
        if self.readers:
            start, self.readers = start + steering.zero_after(self.readers), []
        if trace.fusing is None and steering.looks_worth_a_thread(self.array):
            function = functools.partial(steering.unfused, function)
        self.array = function(self.array, start, block)


def vectorised(statement: Callable[[], R], target: Buffer | None = None) -> R:
    """The value of an expression in blocks of buffers, computed in one loop of SIMD instructions.

    Outside such a statement a block is first copied out of its buffer, element by element.
    """
    trace = _trace.get()
    if trace.rehearsing:
        return statement()
    read: list[_Cell] = []
    trace.fusing = read
    result = steering.unfused(statement)
    trace.fusing = None
    for buffer in read:
        if buffer is not target:
            buffer.readers = [*buffer.readers, *jax.tree.leaves(result)]
    return result


def load(buffers: M, index: Any) -> M:
    """The record at `index`, from a pytree with a buffer for each field."""
    return jax.tree.map(lambda buffer: buffer[index], buffers)


def store(buffers: M, index: Any, record: M) -> None:
    jax.tree.map(lambda buffer, value: buffer.__setitem__(index, value), buffers, record)


def loop(n: Any) -> Callable[[Callable[[Any], None]], None]:
    """`@loop(n)` runs the function below it for each `i` in `range(n)`."""

    def run(body: Callable[[Any], None]) -> None:
        if isinstance(n, int) and n <= UNROLLED:
            for i in range(n):
                body(i)
        else:
            end = lax.convert_element_type(n, np.int32)
            _trace.get().loop(_Counter(lambda i: lax.lt(i, end)), body)

    return run


def when(condition: Any) -> Callable[[Callable[[], None]], None]:
    """`@when(condition)` runs the function below it if that holds. `lax.cond` would copy."""
    if isinstance(condition, int):
        return lambda body: loop(condition)(lambda _: body())
    # A flag takes two operations fewer than a count, and each operation is compiled apart.
    flag = _Counter(lambda due: due, lambda zero: zero < condition, lambda _: jnp.bool_(False))
    return lambda body: _trace.get().loop(flag, lambda _: body())


def for_vectors(n: Any, size: int = steering.VECTOR) -> Callable[[Callable[[Array], None]], None]:
    """`@for_vectors(n)` runs the function below it for each `at` in `range(0, n, size)`."""
    return lambda body: loop((n + size - 1) >> size.bit_length() - 1)(lambda i: body(i * size))


def repeat_while(condition: Callable[[], Array]) -> Callable[[Callable[[], None]], None]:
    """`@repeat_while(condition)` is a `while` loop. The condition may read only variables."""
    # Testing the count keeps XLA from dropping it, and with it the order of the loops.
    return lambda body: _trace.get().loop(
        _Counter(lambda i: condition() & (i != -1)), lambda _: body()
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
    if _trace.get(None) is None:
        return lax.while_loop(condition, body, state)
    held = jax.tree.map(lambda a: Variable(a, a.dtype), state)

    def current() -> M:
        return jax.tree.map(lambda variable: variable.value, held)

    @repeat_while(lambda: condition(current()))
    def _() -> None:
        jax.tree.map(lambda v, new: setattr(v, "value", new), held, body(current()))

    return current()


def kernel(function: Callable[..., None]) -> Callable[..., Any]:
    """Make `function(memory, *inputs)` one native call that returns `memory` as it leaves it.

    Both are pytrees. The function gets their arrays as buffers, and the scalars of `inputs` as
    they are. It may write only to `memory`, and may close over no traced value.
    """

    def run(trace: _Trace, memory: Any, inputs: Any) -> Any:
        token, cpu_token = _trace.set(trace), exact.only_for_cpu.set(True)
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
            _trace.reset(token)
            exact.only_for_cpu.reset(cpu_token)

    def traced_twice(memory: Any, inputs: Any) -> Any:
        rehearsal = _Trace()
        jax.eval_shape(functools.partial(run, rehearsal), memory, inputs)
        return run(_Trace(rehearsal), memory, inputs)

    def call(memory: Any, *inputs: Any) -> Any:
        zero = steering.zero_after(jax.tree.leaves(inputs))
        memory = jax.tree.map(functools.partial(steering.unshared, zero), memory)
        return steering.as_native_call(traced_twice, memory, inputs)

    return functools.update_wrapper(call, function)
