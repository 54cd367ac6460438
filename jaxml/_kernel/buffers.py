"""What a kernel reads and writes: variables, and buffers that are changed in place."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Int

from jaxml._kernel import steering
from jaxml._kernel.steering import AT_ONCE, VECTOR
from jaxml._kernel.tracing import Cell, current_trace

M = TypeVar("M")
R = TypeVar("R")


class Variable(Cell):
    """A scalar or a short vector that loops may change, through `value`."""

    def __init__(self, value: Any, dtype: DTypeLike = jnp.int32, shape: tuple[int, ...] = ()):
        super().__init__(jnp.broadcast_to(lax.convert_element_type(value, dtype), shape))

    @property
    def value(self) -> Array:
        return self.array

    @value.setter
    def value(self, value: Any) -> None:
        current_trace.get().note(self, is_write=True)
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


class Buffer(Cell):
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

    def block(self, start: Any, size: int = VECTOR) -> Array:
        """`self[start : start + size]`, which must lie inside the buffer."""
        return self._read(_reader(size), start, size)

    def place(self, start: Any, size: int, i: int) -> Array:
        """`start + i`, in a run of `size`, a power of two, of which `start` is a multiple.

        In this form the bounds are checked once for the whole run.
        """
        start, last = steering.as_index(start), np.uint32((len(self) - size) & -size)
        if len(self) & (len(self) - 1):
            start = lax.min(lax.bitwise_and(start, np.uint32(2**32 - size)), last)
        else:
            start = lax.bitwise_and(start, last)
        return lax.bitwise_or(start, np.uint32(i))

    def element(self, start: Any, size: int, i: int) -> Array:
        """The one at `place`."""
        return self[self.place(start, size, i)]

    def elements(self, start: Any, size: int) -> list[Array]:
        """A whole run, as scalars."""
        return [self.element(start, size, i) for i in range(size)]

    def set_block(self, start: Any, values: Any, size: int = VECTOR) -> None:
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
        trace = current_trace.get()
        trace.note(self, is_write=False)
        if trace.rehearsing:
            return lax.full((size, *self.shape[1:]), 0, self.dtype)
        is_overwritten = trace.is_written_later(self)
        if trace.fusing is not None:  # The whole statement will count as the reader.
            if is_overwritten:
                trace.fusing.append(self)
            return function(self.array, index)
        if not (is_overwritten or steering.looks_worth_a_thread(self.array)):
            return function(self.array, index)
        # Fused into its users, the read could be repeated after the write.
        block = steering.unfused(function, self.array, index)
        if is_overwritten:
            self.readers = [*self.readers, block]
        return block

    def _as_block(self, value: Any) -> Array:
        return lax.reshape(self._like(value, self.shape[1:]), (1, *self.shape[1:]))

    def _update(self, function: Callable[..., Array], start: Any, block: Array) -> None:
        trace = current_trace.get()
        trace.note(self, is_write=True)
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
    trace = current_trace.get()
    if trace.rehearsing:
        return statement()
    read: list[Cell] = []
    trace.fusing = read
    # `jit` would not trace the same function again, although its variables may have changed.
    result = steering.unfused(lambda: statement())
    trace.fusing = None
    for buffer in read:
        if buffer is not target:
            buffer.readers = [*buffer.readers, *jax.tree.leaves(result)]
    return result


def gathered(scratch: Buffer, read: Callable[[], Array]) -> Array:
    """The value of a function that reads `AT_ONCE` scattered elements of large buffers."""
    scratch.set_block(0, read, AT_ONCE)
    return vectorised(lambda: scratch.block(0, AT_ONCE))


def values_of(variables: M) -> M:
    """Of a pytree of variables."""
    return jax.tree.map(lambda variable: variable.value, variables)


def assign(variables: M, values: M) -> None:
    jax.tree.map(lambda variable, value: setattr(variable, "value", value), variables, values)


def load(buffers: M, index: Any) -> M:
    """The record at `index`, from a pytree with a buffer for each field."""
    return jax.tree.map(lambda buffer: buffer[index], buffers)


def store(buffers: M, index: Any, record: M) -> None:
    jax.tree.map(lambda buffer, value: buffer.__setitem__(index, value), buffers, record)


class Extreme:
    """The greatest, or with `sign=-1` the least, of values that come a vector at a time. No NaN."""

    def __init__(
        self,
        sign: int,
        dtype: DTypeLike = jnp.int32,
        shape: tuple[int, ...] = (),
        size: int = VECTOR,
    ):
        top = np.inf if dtype == jnp.float64 else np.iinfo(dtype).max
        self.sign = sign
        self.held = Variable(np.array(-sign * top, dtype), dtype, (*shape, size))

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
