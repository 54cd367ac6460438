"""Rows that are grouped by node, and the reductions and cumulative sums over each group."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int, Shaped

from jaxml._grower.gpu.sizes import BLOCK
from jaxml._grower.statistics import Rows
from jaxml._numerics import bit_length, from_key, signed_key, sort, take

_FEW_GROUPS = 3


class Segments:
    """`Groups` by segment number. Rows of segment `n_segments` belong to no node."""

    group: Int[Array, " cells"]
    amounts: Int[Array, "cells width"]
    """What each cell adds to which group. `total` notes these, for the search that follows."""

    def __init__(self, rows: Rows, segment: Int[Array, " cells"], n_segments: int) -> None:
        self.rows, self.segment, self.n_segments = rows, segment, n_segments

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function)

    def _reduce(self, name: str, x: Shaped[Array, "cells ..."]) -> Shaped[Array, "nodes ..."]:
        """Updates of one address wait for each other. So a block of cells that all lie in one
        node is reduced first, and only its first cell goes on."""
        if x.dtype == jnp.float64:  # An accelerator has atomic minimum and maximum for integers.
            return from_key(self._reduce(name, signed_key(x)))
        size = math.gcd(len(x), BLOCK)
        segment, blocks = self.segment.reshape(-1, size), x.reshape(-1, size, *x.shape[1:])
        is_whole = (segment == segment[:, :1]).all(1, keepdims=True)
        segment = jnp.where(is_whole & (jnp.arange(size) > 0), self.n_segments, segment)
        reduced = getattr(jnp, name)(blocks, 1, keepdims=True).astype(x.dtype)
        blocks = jnp.where(is_whole.reshape(-1, *[1] * x.ndim), reduced, blocks)
        by_segment = getattr(jax.ops, f"segment_{name}")
        return by_segment(blocks.reshape(x.shape), segment.ravel(), self.n_segments)

    def minimum(self, x: Shaped[Array, "cells ..."]) -> Shaped[Array, "nodes ..."]:
        return self._reduce("min", x)

    def maximum(self, x: Shaped[Array, "cells ..."]) -> Shaped[Array, "nodes ..."]:
        return self._reduce("max", x)

    def any(self, flag: Bool[Array, " cells"]) -> Bool[Array, " nodes"]:
        flagged = jnp.where(flag, self.segment, self.n_segments)
        return jnp.zeros(self.n_segments, jnp.int32).at[flagged].set(1, mode="drop") > 0

    def extent(self, function: Callable[[Any, Rows], Any], node: Any) -> tuple[Any, Any]:
        values = jax.vmap(function)(take(node, self.segment), self.rows)
        return jax.tree.map(self.minimum, values), jax.tree.map(self.maximum, values)

    def by_class(self, table: Array) -> tuple[Any, Callable[[Any, Array], Array]]:
        """The table is not copied to each cell."""
        return jnp.arange(self.n_segments, dtype=jnp.int32), lambda node, label: table[node, label]

    def where(self, flag: Array, compute: Callable[[], Array], usual: Array) -> Array:
        return jnp.where(flag[:, None], compute(), usual)

    def total(
        self, function: Callable[[Any, Rows], tuple[Array, Array]], node: Any, n_groups: int
    ) -> Int[Array, "nodes groups width"]:
        self.group, self.amounts = jax.vmap(function)(take(node, self.segment), self.rows)
        return self.total_by_group(self.group, self.amounts, n_groups)

    def total_by_group(
        self, group: Int[Array, " cells"], amounts: Int[Array, "cells width"], n_groups: int
    ) -> Int[Array, "nodes groups width"]:
        if n_groups <= _FEW_GROUPS:
            is_own = group[:, None] == jnp.arange(n_groups, dtype=jnp.int32)
            return self._reduce("sum", jnp.where(is_own[:, :, None], amounts[:, None], 0))
        totals = jnp.zeros((self.n_segments, n_groups, amounts.shape[1]), jnp.int64)
        return totals.at[self.segment, group].add(amounts, mode="drop")


class Runs(Segments):
    """Nodes of these sizes, whose rows lie side by side in cells. Unused cells trail the last.

    Each cell's node runs from `start` to `stop`. An unused cell is a run of its own.
    """

    def __init__(
        self, rows: Rows, segment: Int[Array, " cells"], sizes: Int[Array, " nodes"], end: Array
    ) -> None:
        super().__init__(rows, segment, len(sizes))
        self.cell = jnp.arange(len(segment), dtype=jnp.int32)
        self.first, self.end, self.live = end - sizes, end, self.cell < end[-1]
        self.start = jnp.where(self.live, take(self.first, segment), self.cell)
        self.stop = jnp.where(self.live, take(self.end, segment), self.cell + 1)

    def running(self, amounts: Int[Array, "..."], axis: int = -1) -> Int[Array, "..."]:
        """Cumulative sums within each node, along the axis of cells.

        All the axes up to that one make one flat sum. Overflow cancels in the differences.
        """
        lines, flat = amounts.shape[:axis], lax.collapse(amounts, 0, axis % amounts.ndim + 1)
        total = jnp.cumsum(flat, 0, flat.dtype)
        firsts = jnp.arange(0, len(flat), len(self.cell), jnp.int32).reshape(*lines, 1)
        before = take(jnp.pad(total, [(1, 0)] + [(0, 0)] * (flat.ndim - 1)), firsts + self.start)
        return total.reshape(amounts.shape) - before

    def order_by(self, value: Int[Array, "draws cells"]) -> tuple[Array, Array]:
        """For each draw, every node's cells in stable order of a 32-bit value, and those values.

        One flat sort does it all. Each run owns 2 ** 33 keys for each of its cells, which is
        room for a value beside a place in the run.
        """
        bits = bit_length(self.stop - self.start - 1).astype(jnp.uint64)
        first_of_draw = len(self.cell) * jnp.arange(len(value), dtype=jnp.int32)[:, None]
        lowest = (first_of_draw + self.start).astype(jnp.uint64) << 33
        key = value.astype(jnp.uint64) << bits | (self.cell - self.start).astype(jnp.uint64)
        key = sort((lowest + key).ravel())[0].reshape(value.shape) - lowest
        place = (key & (1 << bits) - 1).astype(jnp.int32)
        return self.start + place, (key >> bits).astype(value.dtype)


def along(array: Shaped[Array, "*lines n"], index: Int[Array, "*lines cells"]) -> Array:
    """`take` within each line, by one index or by the line's own.

    XLA would transpose the array for any gather but a flat one.
    """
    *lines, n = array.shape
    firsts = jnp.arange(0, array.size, n, jnp.int32)
    return take(array.ravel(), firsts.reshape(*lines, 1) + index.clip(0, n - 1))


def changes_after(value: Int[Array, "*lines cells"]) -> Bool[Array, "*lines cells"]:
    """Whether the next cell has another value. It may lie in another node."""
    return value != jnp.pad(value[..., 1:], [(0, 0)] * (value.ndim - 1) + [(0, 1)])
