"""The two ways to call the kernel: under a caller's trace, and from the host."""

import dataclasses
import functools
import math
import threading
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxml._grower.cpu.assemble import assemble
from jaxml._grower.cpu.depth_first import Step, take_nodes
from jaxml._grower.cpu.memory import Capacity, ClassSlots, Input, Memory, Output, Status, new_memory
from jaxml._grower.params import Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.statistics import Rows
from jaxml._nodes import Tree
from jaxml._numerics import sum_tree
from jaxml._runtime import (
    aligned_zeros,
    capacity,
    kernel,
    one_by_one,
    pad_rows,
    program_for,
    round_up,
)
from jaxml.criteria import Layout, layout_of

_LEAST_AMOUNTS = 2**18
_LEAST_CLASSES = 2**12
_LEAST_LEVELS = 2**15

_idle: dict[Any, list[Memory]] = {}
"""Memory of the smallest capacities, kept between fits: fresh pages cost more than small trees."""


def _class_slots(layout: Layout, room: int) -> ClassSlots | None:
    if not layout.terms:
        return None
    leaves, parents = sum_tree(layout.n_values)
    arrays: Any = np.int32(layout.n_values), pad_rows(leaves, room), pad_rows(parents, 2 * room)
    return ClassSlots(*arrays)


def _call_kernel(memory: Memory, *inputs: Any, step: Step, static: StaticParams) -> Memory:
    return kernel(partial(take_nodes, step, static))(memory, *inputs)


def grow(
    step: Step, static: StaticParams, table: Ranks, rows: Rows, seed: Array, params: Params
) -> Tree:
    """Grow under a trace, in one call, with capacities taken from the shapes."""
    layout, n_slots = layout_of(static.criterion, rows.target.shape[1:]), 2 * len(rows.number) - 1
    n_entries = (n_slots + 1) * max(layout.n_values * bool(layout.terms), table.level_words)
    room = Capacity(
        rows=round_up(len(rows.number) + 2, 1),
        features=round_up(len(table.n_values), 1),
        classes=round_up(layout.n_values, 2),
        nodes=n_slots,
        entries=n_entries + 1,
    )

    @one_by_one
    def one(table: Ranks, rows: Rows, seed: Array, params: Params) -> Tree:
        tree = Input(rows, jnp.int32(len(rows.number)), seed, jnp.bool_(False))
        inputs = tree, table, params, _class_slots(layout, room.classes)
        memory = _call_kernel(
            new_memory(room, layout, table.max_levels, table.total_levels),
            *inputs,
            step=step,
            static=static,
        )
        n_nodes = jnp.maximum(Status(*memory.status).n_nodes, 1)
        sizes = layout.n_values, table.level_words
        return assemble(memory.output, memory.level_sizes, n_nodes, *sizes)

    return one(table, rows, seed, params)


@functools.cache
def _shapes(*sizes: Any) -> Memory:
    return jax.eval_shape(partial(new_memory, *sizes))


class Grower:
    """Grows trees on one table from NumPy arrays. Several threads may share it.

    The program depends on the criterion's kind and on capacities, never on sizes or stopping rules.
    """

    def __init__(
        self, step: Step, table: Ranks, y: NDArray, params: Params, static: StaticParams
    ) -> None:
        self.y, self.layout = y, layout_of(static.criterion, y.shape[1:])
        self.n_words, self.own = table.level_words, threading.local()
        self.most_nodes = min(
            2 * len(y) // int(params.min_samples_leaf), 2 << min(int(params.max_depth), 32)
        )
        self.room = room = _capacity_for(len(y), len(table.n_values), self.layout)
        self.table = table = dataclasses.replace(
            table,
            max_rank=0,
            may_miss=True,
            max_levels=_level_capacity(table, self.layout),
            total_levels=table.total_levels and capacity(table.total_levels, _LEAST_LEVELS),
        )
        criterion = type(static.criterion)(2) if self.layout.terms else static.criterion  # type: ignore[call-arg]
        static = dataclasses.replace(static, criterion=criterion, max_drawn=0)
        params = params._replace(columns=pad_rows(np.asarray(params.columns), room.features))
        self.device = next(iter(table.words.devices()))
        slots = _class_slots(self.layout, room.classes)
        self.shared = jax.device_put((table, params, slots), self.device)
        self.kind = (
            room,
            self.layout.scored[1],
            static,
            table.max_levels,
            table.total_levels,
            self.device,
        )
        self.program = partial(
            program_for(_call_kernel, "cpu", static_argnames=("step", "static"), donate_argnums=0),
            step=step,
            static=static,
        )

    @property
    def bytes_per_tree(self) -> int:
        """A thread's memory, and the largest tree that the stopping rules allow."""
        own = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(self._memory_like()))
        return own + self.most_nodes * (120 + 8 * self.layout.n_values + 4 * self.n_words)

    def _memory_like(self) -> Memory:
        return _shapes(
            self.room,
            self.layout._replace(n_values=2, n_statistics=2) if self.layout.terms else self.layout,
            self.table.max_levels,
            self.table.total_levels,
        )

    def _new_memory(self) -> Memory:
        like = self._memory_like()
        return jax.tree.map(
            lambda a: jax.device_put(np.zeros(a.shape, a.dtype), self.device, may_alias=False), like
        )

    def _own_rows(self) -> Rows:
        if not hasattr(self.own, "rows"):
            n, y = self.room.rows, self.y
            kinds = (n, "int32"), ((n, *y.shape[1:]), y.dtype), (n, "float64")
            self.own.rows = Rows(*(aligned_zeros(*kind) for kind in kinds))
        return self.own.rows

    def __call__(self, numbers: NDArray, weight: NDArray, seed: np.uint64) -> Tree:
        """The tree of these rows, in ascending order, with just the nodes in use."""
        rows, size = self._own_rows(), len(numbers)
        rows.number[:size], rows.weight[:size] = numbers, weight
        np.take(self.y, numbers, axis=0, out=rows.target[:size], mode="clip")
        idle = _idle.setdefault(self.kind, [])
        try:
            memory = idle.pop()
        except IndexError:
            memory = self._new_memory()
        parts: list[Output] = []
        while True:
            tree = Input(rows, np.int32(size), seed, np.bool_(bool(parts)))
            memory = self.program(memory, tree, *self.shared)
            status = Status(*np.array(memory.status).tolist())
            parts.append(_used_part(memory.output, status))
            if not status.height:
                break
        level_sizes = np.array(np.asarray(memory.level_sizes)[: status.deepest + 1])
        idle.append(memory)
        output = parts[0] if len(parts) == 1 else jax.tree.map(lambda *a: np.concatenate(a), *parts)
        n_nodes = status.n_earlier + status.n_nodes
        return assemble(output, level_sizes, n_nodes, self.layout.n_values, self.n_words)


def _capacity_for(n_rows: int, n_features: int, layout: Layout) -> Capacity:
    width = round_up(layout.scored[1], 2)
    classes = capacity(layout.n_values, _LEAST_CLASSES) if layout.terms else 0
    return Capacity(
        rows=capacity(n_rows + 2, max(_LEAST_AMOUNTS // width, 256)),
        features=n_features,
        classes=classes,
        nodes=max(2**15 // round_up(2 if layout.terms else layout.n_values, 2), 64),
        entries=max(2**16, 2 * classes),
    )


def _level_capacity(table: Ranks, layout: Layout) -> int:
    channels = 2 if layout.terms else math.prod(layout.scored)
    least = max(2**16 // round_up(channels, 2), 32)
    return table.max_levels and capacity(table.max_levels + 1, least) - 1


def _used_part(output: Output, status: Status) -> Output:
    def first(n: int, arrays: Any) -> Any:
        return jax.tree.map(lambda array: np.array(np.asarray(array)[:n]), arrays)

    return Output(
        *first(status.n_nodes, output[:2]),
        first(status.n_shares, output.shares),
        first(status.n_levels, output.levels),
    )
