"""A tile: as many queued nodes as fit, with their rows side by side in an array of fixed size."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxml._grower.frontier import Node
from jaxml._grower.gpu.segments import Segments
from jaxml._grower.rules import Rules
from jaxml._grower.statistics import Rows
from jaxml._numerics import take


class Queue(NamedTuple):
    """Nodes are served breadth first, so a node's place here is its slot in the tree."""

    rows: Rows
    nodes: Node
    head: Int[Array, ""]
    tail: Int[Array, ""]
    """The nodes from `head` to here are open."""


class Tile(Segments):
    """The nodes that fit `size` cells, one cell for each row. Unused cells trail the last node's.

    `anywhere` says whether a flag is set for any of the trees that step together.
    """

    def __init__(
        self, queue: Queue, size: int, slots: int, rules: Rules, anywhere: Callable[[Array], Array]
    ) -> None:
        self.rules, self.table, self.anywhere = rules, rules.table, anywhere
        self.max_drawn = rules.static.max_drawn
        self.offset = jnp.arange(slots, dtype=jnp.int32)
        self.cell = jnp.arange(size, dtype=jnp.int32)
        front = take(queue.nodes, queue.head + self.offset)
        front = front._replace(size=jnp.where(queue.head + self.offset < queue.tail, front.size, 0))
        self.taken = (front.size > 0) & (jnp.cumsum(front.size, dtype=jnp.int32) <= size)
        self.nodes = front._replace(size=jnp.where(self.taken, front.size, 0))
        self.end = jnp.cumsum(self.nodes.size, dtype=jnp.int32)
        self.first = self.end - self.nodes.size
        ends = (
            jnp.zeros(size, jnp.int32).at[jnp.where(self.taken, self.end, size)].set(1, mode="drop")
        )
        self.live = self.cell < self.end[-1]
        segment = jnp.where(self.live, jnp.cumsum(ends, dtype=jnp.int32), slots)
        self.position = take(front.start - self.first, segment) + self.cell
        super().__init__(take(queue.rows, self.position), segment, slots, ordered=True)

    def running(self, amounts: Int[Array, "cells ..."]) -> Int[Array, "cells ..."]:
        """Cumulative sums within each node. Overflow cancels in the difference."""
        total = jnp.cumsum(amounts, axis=0, dtype=amounts.dtype)
        return total - take(total - amounts, take(self.first, self.segment))

    def ranks(self, feature: Int[Array, " nodes"]) -> Int[Array, " cells"]:
        feature, size = take((feature, self.nodes.size), self.segment)
        return jax.vmap(self.table.rank)(feature, self.rows.number, size)
