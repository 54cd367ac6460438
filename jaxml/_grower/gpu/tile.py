"""A tile: as many queued nodes as fit, with their rows side by side in an array of fixed size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxml._grower.params import StaticParams
from jaxml._grower.rules import Node, Rules, SummedNode
from jaxml._grower.statistics import Rows
from jaxml._numerics import exponent, from_key, signed_key, take


class Segments:
    """`Groups` by segment number. Rows of segment `n_segments` belong to no node."""

    def __init__(
        self, rows: Rows, segment: Int[Array, " rows"], n_segments: int, ordered: bool = False
    ) -> None:
        self.rows, self.segment, self.n_segments, self.ordered = rows, segment, n_segments, ordered

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function)

    def _reduce(self, reduce: Callable[..., Array], x: Array) -> Array:
        # An accelerator has atomic minimum and maximum for integers only.
        if x.dtype == jnp.float64:
            return from_key(self._reduce(reduce, signed_key(x)))
        return reduce(x, self.segment, self.n_segments, indices_are_sorted=self.ordered)

    def minimum(self, x: Array) -> Array:
        return self._reduce(jax.ops.segment_min, x)

    def maximum(self, x: Array) -> Array:
        return self._reduce(jax.ops.segment_max, x)

    def extent(self, function: Callable[[Any, Rows], Any], node: Any) -> tuple[Any, Any]:
        values = jax.vmap(function)(take(node, self.segment), self.rows)
        return jax.tree.map(self.minimum, values), jax.tree.map(self.maximum, values)

    def where(self, flag: Array, compute: Callable[[], Array], usual: Array) -> Array:
        return jnp.where(flag[:, None], compute(), usual)

    def total(
        self, function: Callable[[Any, Rows], tuple[Array, Array]], node: Any, n_groups: int
    ) -> Int[Array, "nodes groups width"]:
        self.group, self.amounts = jax.vmap(function)(take(node, self.segment), self.rows)
        self.n_groups = n_groups
        totals = jnp.zeros((self.n_segments, n_groups, self.amounts.shape[1]), jnp.int64)
        return totals.at[self.segment, self.group].add(self.amounts, mode="drop")


class Runs(Segments):
    """Nodes of these sizes, whose rows lie side by side in cells. Unused cells trail the last."""

    def __init__(self, rows: Rows, segment: Int[Array, " cells"], sizes: Int[Array, " nodes"]):
        super().__init__(rows, segment, len(sizes), ordered=True)
        self.cell = jnp.arange(len(segment), dtype=jnp.int32)
        self.end = jnp.cumsum(sizes, dtype=jnp.int32)
        self.first, self.live = self.end - sizes, self.cell < self.end[-1]

    def running(self, amounts: Int[Array, "cells ..."]) -> Int[Array, "cells ..."]:
        """Cumulative sums within each node. Overflow cancels in the difference."""
        total = jnp.cumsum(amounts, axis=0, dtype=amounts.dtype)
        return total - take(total - amounts, take(self.first, self.segment))


class Queue(NamedTuple):
    """All that growth carries. Nodes are served in the order of their numbers in the tree."""

    rows: Rows
    nodes: Node
    """A ring of the open nodes. Any other place has the size zero."""
    head: Int[Array, ""]
    tail: Int[Array, ""]
    """The nodes from `head` to here are open."""
    root_weight: Float[Array, ""]


class Tile(Runs):
    """The nodes that fit `size` cells, one cell for each row. Unused cells trail the last node's.

    It takes no node from number `last` on. `anywhere` says whether a flag is set for any of the
    trees that step together.
    """

    def __init__(
        self,
        queue: Queue,
        last: Array,
        size: int,
        slots: int,
        rules: Rules,
        static: StaticParams,
        anywhere: Callable[[Array], Array],
    ) -> None:
        self.rules, self.table, self.anywhere = rules, rules.table, anywhere
        self.static, self.max_drawn = static, static.max_drawn
        self.offset = jnp.arange(slots, dtype=jnp.int32)
        cell = jnp.arange(size, dtype=jnp.int32)
        front = take(queue.nodes, (queue.head + self.offset) % len(queue.nodes.size))
        front = front._replace(
            size=jnp.where(queue.head + self.offset < jnp.minimum(queue.tail, last), front.size, 0)
        )
        self.taken = (front.size > 0) & (jnp.cumsum(front.size, dtype=jnp.int32) <= size)
        self.nodes = front._replace(size=jnp.where(self.taken, front.size, 0))
        end = jnp.cumsum(self.nodes.size, dtype=jnp.int32)
        ends = jnp.zeros(size, jnp.int32).at[jnp.where(self.taken, end, size)].set(1, mode="drop")
        segment = jnp.where(cell < end[-1], jnp.cumsum(ends, dtype=jnp.int32), slots)
        self.position = take(front.start - (end - self.nodes.size), segment) + cell
        super().__init__(take(queue.rows, self.position), segment, self.nodes.size)

    def narrowed(self, node: SummedNode) -> tuple[Int[Array, "cells width"], Int[Array, " nodes"]]:
        """What each cell adds to the totals, and by how many bits to shift any sum of those.

        Whole-number weights of classes are added up in 32 bits.
        """
        amounts = jnp.where(self.live[:, None], self.amounts[:, : node.sums.totals.shape[2]], 0)
        if not (self.static.whole_weights and self.rules.layout.one_hot):
            return amounts, jnp.zeros(self.n_segments, jnp.int64)
        shift = -exponent(node.sums.unit[:, 0] * node.sums.weight_unit) & 63
        return (amounts >> take(shift, self.segment)[:, None]).astype(jnp.int32), shift

    def allows(self, node: SummedNode, left_weight: Int[Array, " cells"]) -> Bool[Array, " cells"]:
        """`Rules.allows` for the cut after each cell."""
        # The classes' totals are not copied to each cell.
        whole = node.sums.totals[:, :, :1].sum(1, keepdims=True)
        node, end = take(
            (node._replace(sums=node.sums._replace(totals=whole)), self.end), self.segment
        )
        return jax.vmap(self.rules.allows)(
            node, end - 1 - self.cell, node.sums.totals[:, 0, 0] - left_weight
        )

    def ranks(self, feature: Int[Array, " nodes"]) -> Int[Array, " cells"]:
        feature, size = take((feature, self.nodes.size), self.segment)
        return jax.vmap(self.table.rank)(feature, self.rows.number, size)
