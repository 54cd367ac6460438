"""The CPU's walk: a block of rows descends one tree at a time, and rows leave as they arrive."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._nodes.routes import LEAF, Routes, child
from jaxml._numerics import order_key
from jaxml._runtime import VECTOR, Buffer, Variable, for_vectors, kernel, loop, repeat_while

ROWS_AT_ONCE = 2**11
_SIDE_BY_SIDE = 8
"""This many rows step together, so that their loads overlap."""
_STEPS = 6
"""Between checks for rows that have arrived."""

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


def _descend(memory: WalkMemory, routes: Routes, root: Array, n_rows: Array, width: Array) -> None:
    """Fill `memory.arrived`."""
    n_active = Variable(n_rows)

    @loop(n_rows)
    def _(i: Array) -> None:
        memory.rows[i], memory.nodes[i] = i, root

    @repeat_while(lambda: n_active.value > 0)
    def _() -> None:
        @for_vectors(n_active.value, _SIDE_BY_SIDE)
        def _(at: Array) -> None:
            places = [at + i for i in range(_SIDE_BY_SIDE)]
            nodes = [Variable(memory.nodes[place]) for place in places]
            starts = [(memory.rows[place] * width).astype(jnp.uint32) for place in places]

            @loop(_STEPS)
            def _(_: Array) -> None:
                for node, start in zip(nodes, starts, strict=True):
                    node.value = child(routes, partial(_key_of, memory, start), node.value)

            for place, node in zip(places, nodes, strict=True):
                memory.nodes[place] = node.value

        n_kept = Variable(0)

        @loop(n_active.value)
        def _(i: Array) -> None:
            row, node = memory.rows[i], memory.nodes[i]
            memory.rows[n_kept.value] = row
            memory.nodes[n_kept.value] = memory.arrived[row] = node
            n_kept.value += routes.records[2 * node] < LEAF

        n_active.value = n_kept.value


def _key_of(memory: WalkMemory, start: Array, feature: Array) -> Int[Array, ""]:
    return memory.keys[start + feature]


@kernel
def walk_rows(memory: WalkMemory, routes: Routes, values: Buffer, sizes: Sizes) -> None:
    """`values` holds the rows end to end, and at least a vector more."""
    n_trees, n_rows, width, n_values = sizes
    step = jnp.minimum(lax.div(jnp.int32(len(memory.keys) - VECTOR), width), ROWS_AT_ONCE)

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
            _descend(memory, routes, root, size, width)

            @loop(size * (n_values == 0))
            def list_leaf(i: Array) -> None:
                memory.leaves[tree * n_rows + first + i] = memory.arrived[i] - root

            @loop(size * (n_values > 0))
            def add_values(i: Array) -> None:
                limit = routes.records[2 * memory.arrived[i]]
                start = (limit & (2**COUNT_SHIFT - 1)).astype(jnp.int32)

                @loop((limit - LEAF) >> COUNT_SHIFT)
                def _(k: Array) -> None:
                    output, bits = (routes.records[start + 2 * k + half] for half in (0, 1))
                    value = lax.bitcast_convert_type(bits, jnp.float64)
                    memory.totals.add((first + i) * n_values + output, value)
