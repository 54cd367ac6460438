"""Calling the kernel from the host, through one program that serves tables of many sizes."""

import dataclasses
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxml._grower.cpu.assemble import assemble
from jaxml._grower.cpu.depth_first import Step, grow_nodes, is_finished
from jaxml._grower.cpu.memory import (
    Capacity,
    Input,
    Output,
    Status,
    class_slots,
    new_memory,
)
from jaxml._grower.params import Params, StaticParams, Tiling
from jaxml._grower.ranks import Ranks
from jaxml._nodes import Tree, divide_trees, expanded, node_arrays
from jaxml._runtime import (
    VECTOR,
    Program,
    aligned_zeros,
    capacity,
    first_rows,
    on_host,
    pad_rows,
    pool_of,
    round_up,
    stop_if_abandoned,
)
from jaxml.criteria import Layout, is_built_in

_LEAST_AMOUNTS = 2**18
_LEAST_CLASSES = 2**12
_LEAST_LEVELS = 2**15
_MOST_TREES = 64
_ROWS_AT_ONCE = 2**17
_CELLS_AT_ONCE = 2**24

Sample = tuple[NDArray, NDArray]
"""A tree's rows, ascending, and their weights."""


class Grower:
    """Grows trees on one table from NumPy arrays. Several threads may share it.

    The program depends on the criterion's kind and on capacities, never on sizes or stopping rules.
    """

    def __init__(
        self, step: Step, table: Ranks, y: NDArray, params: Params, static: StaticParams
    ) -> None:
        self.layout = layout = static.layout(y.shape[1:])
        self.room = room = _capacity_for(table, len(y), layout)._replace(monotone=static.monotone)
        self.n_rows = int(table.n_rows)
        self.n_words = table.level_words
        self.own = threading.local()
        self.most_nodes = min(
            2 * len(y) // int(params.min_samples_leaf), 2 << min(int(params.max_depth), 32)
        )
        fit = min(room.rows, _ROWS_AT_ONCE) // (len(y) + 1), room.nodes // (self.most_nodes + 1)
        self.batch_size = max(min(*fit, _MOST_TREES), 1)
        """A call costs as much as a small tree does, so it takes as many as the memory holds."""

        cheap = layout.terms and not layout.terms.score_terms_use_weight
        self.cost_of_a_cell = 1 if cheap else 1 + layout.n_statistics // 4
        """Most criteria score a cut from every statistic. Gini changes one class's term."""

        # Whatever is static is replaced by a value that other tables share.
        levels: Any = {"max_levels": room.levels, "total_levels": room.total_levels}
        table = dataclasses.replace(table, max_rank=0, may_miss=True, **levels)
        columns: Any = pad_rows(np.asarray(params.columns), room.features)
        directions = pad_rows(params.directions, room.features) if static.monotone else None
        smoothing: Any = (
            pad_rows(np.asarray(params.level_smoothing), room.features) if room.levels else None
        )
        params = params._replace(columns=columns, directions=directions, level_smoothing=smoothing)
        criterion = type(static.criterion)(2) if layout.terms else static.criterion  # type: ignore[call-arg]
        static = dataclasses.replace(
            static, criterion=criterion, max_drawn=0, grown_slots=None, tiling=Tiling()
        )
        slots = class_slots(layout, room.classes)
        target = jax.ShapeDtypeStruct(y.shape[1:], y.dtype)

        self.shared = on_host((pad_rows(y, room.rows), table, params, slots))
        self.pool = pool_of(new_memory, room, static.layout(y.shape[1:]), target)
        self.program = Program(
            grow_nodes, (step, static), "the tree grower", True, is_built_in(criterion)
        )

    @contextmanager
    def getting_ready(self) -> Iterator[None]:
        """The program loads or compiles meanwhile. It is then waited for, since both take memory
        that should be free again before trees are grown."""
        like = (
            self.pool.like,
            *self._inputs(self._input([], np.zeros(0, np.uint64)), 0.0),
            np.False_,
        )
        loading = self.program.prepare(*like)
        yield
        self.pool.give_back(self.pool.take())
        loading.wait()

    def _inputs(self, trees: Input, least_gain: float) -> tuple[Any, ...]:
        y, table, params, slots = self.shared
        return trees, y, table, params._replace(min_impurity_decrease=np.float64(least_gain)), slots

    @property
    def bytes_per_tree(self) -> int:
        """A thread's memory, and the largest tree that the stopping rules allow."""
        value = 16 * min(self.layout.n_values, 8) if self.layout.terms else 8 * self.layout.n_values
        return self.pool.bytes_each + self.most_nodes * (120 + value + 4 * self.n_words)

    def _input(self, samples: Iterable[Sample], seeds: NDArray) -> Input:
        if not hasattr(self.own, "arrays"):
            self.own.arrays = [
                aligned_zeros(self.room.rows, kind, cleared=False) for kind in ("int32", "float64")
            ]
        (places, weights), starts = self.own.arrays, np.zeros(_MOST_TREES + 1, np.int32)
        for number, (rows, weight) in enumerate(samples):
            starts[number + 1] = starts[number] + len(rows)
            places[starts[number] : starts[number + 1]] = rows
            places[starts[number] : starts[number + 1]] += number * self.n_rows
            weights[number * self.n_rows :][rows] = weight
        about: Any = (
            starts,
            pad_rows(seeds, _MOST_TREES),
            np.int32(len(seeds)),
            np.int64(_CELLS_AT_ONCE * (8 if self.room.sparse else 1) // self.cost_of_a_cell),
        )
        return Input(places, weights, *about)

    def __call__(self, samples: Iterable[Sample], seeds: NDArray, least_gain: float) -> list[Tree]:
        """Up to `batch_size` compact trees, each from a sample, which is not kept.

        `least_gain` takes the place of `min_impurity_decrease`.
        """
        joined = self._grow(samples, seeds, least_gain)
        return list(divide_trees(joined, np.flatnonzero(joined.depth == 0)))

    def roots(self, groups: Sequence[NDArray], weight: NDArray) -> Tree:
        """The node that each group of rows makes, by a grower of depth 0 on a table of no rows."""
        parts, step = [], 0
        while groups := groups[step:]:
            fit = np.cumsum([len(rows) for rows in groups[:_MOST_TREES]]) <= self.room.rows
            step = int(fit.sum())
            samples = [(rows, weight[rows]) for rows in groups[:step]]
            parts.append(node_arrays(expanded(self._grow(samples, np.zeros(step, np.uint64), 0.0))))
        fields = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
        return Tree(**fields, n_nodes=len(fields["left"]))  # type: ignore[arg-type]

    def _grow(self, samples: Iterable[Sample], seeds: NDArray, least_gain: float) -> Tree:
        trees, memory = self._input(samples, seeds), self.pool.take()
        parts: list[Output] = []
        inputs = self._inputs(trees, least_gain)
        while True:
            stop_if_abandoned()
            memory = self.program(memory, *inputs, np.bool_(bool(parts)))
            status = Status(*np.array(memory.status).tolist())
            if is_finished(status, trees):
                break
            parts.append(jax.tree.map(np.copy, _used_part(memory.output, status)))
        output = _used_part(memory.output, status)
        if parts:
            output = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts, output)
            parts.clear()
        sizes = status.n_earlier + status.n_nodes, self.layout.n_values, self.n_words
        joined = assemble(output, first_rows(memory.level_sizes, status.n_levels), *sizes)
        del output
        self.pool.give_back(memory)
        return joined


def _capacity_for(table: Ranks, n_rows: int, layout: Layout) -> Capacity:
    width = round_up(layout.scored[1], 2)
    classes = capacity(layout.n_values, _LEAST_CLASSES) if layout.terms else 0
    level_channels = round_up(2 if layout.terms else math.prod(layout.scored), 2)
    least_levels = max(2**16 // level_channels, 32)
    return Capacity(
        levels=table.max_levels and capacity(table.max_levels + 1, least_levels) - 1,
        total_levels=table.total_levels and capacity(table.total_levels, _LEAST_LEVELS),
        rows=capacity(n_rows + VECTOR, max(_LEAST_AMOUNTS // width, 256)),
        features=len(table.n_values),
        classes=classes,
        nodes=max(2**18 // round_up(2 if layout.terms else layout.n_values, 2), 64),
        entries=max(2**17, 2 * classes),
        sparse=table.sparse is not None,
    )


def _used_part(output: Output, status: Status) -> Output:
    """Views, which must be dropped before the next call, or it would copy all the memory."""

    def used(arrays: Any, n: int) -> Any:
        return jax.tree.map(lambda array: np.asarray(array)[:n], arrays)

    nodes = used(output[:2], status.n_nodes)
    return Output(*nodes, used(output.shares, status.n_shares), used(output.levels, status.n_words))  # type: ignore[call-arg]
