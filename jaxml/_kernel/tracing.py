"""Turning a kernel's imperative code into pure JAX.

The code is traced twice. The first trace, the rehearsal, only lists the reads and writes, and notes
where each loop ends. From that list the second trace knows what every loop will write, which is
what `lax.while_loop` must carry. It also knows which reads are followed by a write to the same
buffer. XLA would copy the buffer unless such a write is seen to wait for the read.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml._kernel import steering


class Control(NamedTuple):
    """What steers a loop. It starts from a zero that follows whatever the loop must follow."""

    goes_on: Callable[[Array], Array]
    start: Callable[[Array], Array] = lambda zero: zero
    advance: Callable[[Array], Array] = steering.plus_one


class Access(NamedTuple):
    cell: int
    is_write: bool


class Cell:
    """A variable or a buffer. `array` is its content at this point of the trace."""

    def __init__(self, array: Array) -> None:
        cells = current_trace.get().cells
        self.array, self.number = array, len(cells)
        self.readers: list[Array] = []
        """Results of the reads that the next write must follow."""
        cells.append(self)

    def _like(self, value: Any, shape: tuple[int, ...]) -> Array:
        value = lax.convert_element_type(value, self.array.dtype)
        return value if value.shape == shape else jnp.broadcast_to(value, shape)


class Trace:
    """One pass through a kernel's code. Its time is the number of accesses so far."""

    def __init__(self, rehearsal: "Trace | None" = None) -> None:
        self.rehearsing = rehearsal is None
        self.accesses: list[Access] = rehearsal.accesses if rehearsal else []
        self.loop_ends: list[int] = rehearsal.loop_ends if rehearsal else []
        self.cells: list[Cell] = []
        self.time, self.n_loops = 0, 0
        self.end = len(self.accesses)
        """The time at which the innermost loop's body ends."""
        self.before_loop: list[Array] = []
        """What the next loop must follow. Two loops that could overlap are not kept native."""
        self.fusing: list[Cell] | None = None
        """Inside a vector statement, the buffers that it reads and that are written later."""

    def note(self, cell: Cell, is_write: bool) -> None:
        if self.rehearsing:
            self.accesses.append(Access(cell.number, is_write))
        self.time += 1

    def is_written_later(self, cell: Cell) -> bool:
        return (cell.number, True) in self.accesses[self.time : self.end]

    def _used_until(self, end: int, is_write: bool) -> list[Cell]:
        """The existing cells that are written, or read, from now until `end`."""
        numbers = {a.cell for a in self.accesses[self.time : end] if a.is_write == is_write}
        return [cell for cell in self.cells if cell.number in numbers]

    def _run_body(self, body: Callable[[Array], None], count: Array) -> None:
        """The cells that a body declares end with it."""
        n_cells = len(self.cells)
        body(count)
        del self.cells[n_cells:]

    def loop(self, control: Control, body: Callable[[Array], None]) -> None:
        number = self.n_loops
        self.n_loops += 1
        if self.rehearsing:
            self.loop_ends.append(0)
            self._run_body(body, jnp.zeros((), jnp.int32))
            self.loop_ends[number] = self.time
            return

        end, outer_end = self.loop_ends[number], self.end
        written, read = self._used_until(end, True), self._used_until(end, False)
        earlier_readers = [cell.readers for cell in self.cells]
        count = self._while_loop(control, body, written, end)
        self.end, self.before_loop = outer_end, [count]
        for cell, readers in zip(self.cells, earlier_readers, strict=True):
            if cell in written:  # The loop has waited for all its readers.
                cell.readers = []
            else:  # The last count stands for all that the loop has read.
                cell.readers = [*readers, count] if cell in read else readers

    def _while_loop(
        self, control: Control, body: Callable[[Array], None], written: list[Cell], end: int
    ) -> Array:
        """Carry the count and the written cells. Returns the last count."""
        start, n_loops = self.time, self.n_loops
        awaited = [*self.before_loop, *(reader for cell in written for reader in cell.readers)]

        def unpack(state: tuple[Array, list[Array]]) -> Array:
            count, arrays = state
            for cell, array in zip(written, arrays, strict=True):
                cell.array = array
            return count

        def step(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
            # JAX may trace a body more than once, so the time is set back to its start.
            self.time, self.n_loops, self.end, self.before_loop = start, n_loops, end, []
            for cell in self.cells:
                cell.readers = []
            count = unpack(state)
            self._run_body(body, count)
            return control.advance(count), [cell.array for cell in written]

        first = control.start(steering.zero_after(awaited)), [cell.array for cell in written]
        return unpack(lax.while_loop(lambda state: control.goes_on(unpack(state)), step, first))


current_trace: ContextVar[Trace] = ContextVar("trace")
