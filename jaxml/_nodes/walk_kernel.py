"""The CPU's walk: a block of rows descends one tree at a time, and rows leave as they arrive."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._nodes.routes import LEAF, Routes, child
from jaxml._numerics import order_key
from jaxml._runtime import (
    VECTOR,
    Buffer,
    Variable,
    for_vectors,
    kernel,
    loop,
    repeat_while,
    vectorised,
)

ROWS_AT_ONCE = 2**11
_STEPS = 5
"""Between checks for rows that have arrived, after the first."""

COUNT_SHIFT = 31
"""For totals, a leaf's limit is `LEAF | count << COUNT_SHIFT | first`. From `first` on, the
records then hold `count` pairs of an output's number and the bits of its value."""


class Sizes(NamedTuple):
    n_trees: Int[Any, ""]
    n_rows: Int[Any, ""]
    n_features: Int[Any, ""]
    n_values: Int[Any, ""]
    """The width of the totals. With zero, the leaves are listed instead."""


class WalkMemory(NamedTuple):
    keys: Any
    rows: Any
    """The rows of the block that have yet to arrive."""
    nodes: Any
    """Where each of those is."""
    arrived: Any
    leaves: Any
    totals: Any


def new_walk_memory(
    zeros: Callable[..., Any], n_keys: int, n_leaves: int, n_totals: int
) -> WalkMemory:
    block = (zeros(ROWS_AT_ONCE, "int32") for _ in range(3))
    results = zeros(n_leaves, "int32"), zeros(n_totals, "float64")
    return WalkMemory._make([zeros(n_keys, "int64"), *block, *results])


def for_leaf_values(routes: Routes, limit: Array) -> Callable[[Callable[..., None]], None]:
    """Runs the function below it for each output of a leaf that is not zero, with its value."""
    start = (limit & (2**COUNT_SHIFT - 1)).astype(jnp.int32)

    def run(body: Callable[..., None]) -> None:
        @loop((limit - LEAF) >> COUNT_SHIFT)
        def _(k: Array) -> None:
            output, bits = (routes.records[start + 2 * k + half] for half in (0, 1))
            body(output.astype(jnp.int32), lax.bitcast_convert_type(bits, jnp.float64))

    return run


def _descend(
    memory: WalkMemory,
    routes: Routes,
    root: Array,
    n_rows: Array,
    width: Array,
    first_check: Variable,
) -> None:
    """Fill `memory.arrived`. The first check drifts to the depth by which most rows arrive."""
    n_active, n_steps, is_first = Variable(n_rows), Variable(first_check.value), Variable(1)

    @for_vectors(n_rows)
    def _(at: Array) -> None:
        memory.rows.set_block(at, at + lax.iota(jnp.int32, VECTOR))
        memory.nodes.set_block(at, root)

    @repeat_while(lambda: n_active.value > 0)
    def _() -> None:
        @for_vectors(n_active.value)
        def _(at: Array) -> None:
            starts = vectorised(lambda: (memory.rows.block(at) * width).astype("uint32"))

            def stepped() -> Int[Array, " rows"]:
                nodes = memory.nodes.block(at)
                return child(routes, lambda feature: memory.keys[starts + feature], nodes)

            loop(n_steps.value)(lambda _: memory.nodes.set_block(at, stepped))

        n_kept = Variable(0)

        @loop(n_active.value)
        def _(i: Array) -> None:
            row, node = memory.rows[i], memory.nodes[i]
            memory.rows[n_kept.value] = row
            memory.nodes[n_kept.value] = memory.arrived[row] = node
            n_kept.value += routes.records[2 * node] < LEAF

        drift = jnp.where(3 * n_kept.value > n_rows, 1, -1) * is_first.value
        first_check.value = jnp.maximum(first_check.value + drift, 1)
        n_active.value, n_steps.value, is_first.value = n_kept.value, _STEPS, 0


@kernel
def walk_rows(memory: WalkMemory, routes: Routes, values: Buffer, sizes: Sizes) -> None:
    """`values` holds the rows end to end, and at least a vector more."""
    n_trees, n_rows, width, n_values = sizes
    step = jnp.minimum(lax.div(jnp.int32(len(memory.keys) - VECTOR), width), ROWS_AT_ONCE)
    first_check = Variable(2 * _STEPS)

    @loop(n_rows * n_values)
    def _(i: Array) -> None:
        memory.totals[i] = 0

    @loop(lax.div(n_rows + step - 1, step))
    def _(block: Array) -> None:
        first, size = block * step, jnp.minimum(step, n_rows - block * step)

        @for_vectors(size * width)
        def _(at: Array) -> None:
            memory.keys.set_block(at, lambda: order_key(values.block(first * width + at)))

        @loop(n_trees)
        def _(tree: Array) -> None:
            root = routes.roots[tree]
            _descend(memory, routes, root, size, width, first_check)

            @loop(size * (n_values == 0))
            def list_leaf(i: Array) -> None:
                memory.leaves[tree * n_rows + first + i] = memory.arrived[i] - root

            @loop(size * (n_values > 0))
            def add_values(i: Array) -> None:
                @for_leaf_values(routes, routes.records[2 * memory.arrived[i]])
                def _(output: Array, value: Array) -> None:
                    memory.totals.add((first + i) * n_values + output, value)
