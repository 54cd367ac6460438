"""A tile: as many queued nodes as fit, with their rows side by side in an array of fixed size."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int, UInt

from jaxml._grower.gpu.groups import Runs, along
from jaxml._grower.gpu.sizes import QueueSizes
from jaxml._grower.gpu.state import Queue
from jaxml._grower.params import StaticParams
from jaxml._grower.rules import Node, Rules, SummedNode, column_at
from jaxml._grower.statistics import Rows
from jaxml._numerics import exponent, take


class Tile(Runs):
    """The nodes at the front of the queue, of any trees. Those that fit are `taken`."""

    def __init__(
        self,
        queue: Queue,
        seeds: UInt[Array, " trees"],
        y: Array,
        rules: Rules,
        static: StaticParams,
        sizes: QueueSizes,
    ) -> None:
        self.rules, self.table, self.static, self.sizes = rules, rules.table, static, sizes
        node, self.tree, self.root_weights = queue.nodes.front(sizes.nodes)
        self.offset = jnp.arange(sizes.nodes, dtype=jnp.int32)
        size = jnp.where(self.offset < queue.nodes.size, node.size, 0)
        end = jnp.cumsum(size, dtype=jnp.int32)
        self.taken = (size > 0) & (end <= sizes.cells)
        size = jnp.where(self.taken, size, 0)
        end = jnp.where(self.taken, end, size.sum(dtype=jnp.int32))
        self.nodes: Node = node._replace(start=end - size, size=size)
        self.tree_seed = take(seeds, self.tree)

        ends = jnp.where(self.taken, end, sizes.cells)
        segment = (
            jnp.zeros(sizes.cells, jnp.int32).at[ends].set(1, mode="drop").cumsum(dtype=jnp.int32)
        )
        segment = jnp.where(jnp.arange(sizes.cells) < end[-1], segment, sizes.nodes)
        row, weight = queue.cells.front(sizes.cells)
        super().__init__(Rows(row, take(y, row), weight), segment, size, end)

    def features(self, node: SummedNode, draw: Array, nodes: Array | None = None) -> Array:
        """The feature that each node, or each of these, gets at a draw."""
        rules, seeds = self.rules, (node.seed, self.tree_seed)
        seed, tree_seed = seeds if nodes is None else take(seeds, nodes)
        place = rules.place(rules.shuffle(node._replace(seed=seed)), draw)
        return column_at(tree_seed, rules.params, place)

    def ranks(self, feature: Int[Array, "*draws nodes"]) -> Int[Array, "*draws cells"]:
        feature = along(feature, self.segment)
        return self.table.rank(feature, self.rows.number, self.stop - self.start)

    def is_missing(self, feature: Int[Array, "*draws nodes"], rank: Array) -> Array:
        return rank == along(take(self.table.n_values, feature), self.segment)

    def narrowed(self, node: SummedNode) -> tuple[Int[Array, "cells width"], Int[Array, " nodes"]]:
        """What each cell adds to the totals, and by how many bits to shift any sum of those.

        Whole-number weights of classes are added up in 32 bits.
        """
        amounts = jnp.where(self.live[:, None], self.amounts[:, : node.sums.totals.shape[2]], 0)
        if not (self.static.whole_weights and self.rules.layout.one_hot):
            return amounts, jnp.zeros(self.n_segments, jnp.int64)
        shift = -exponent(node.sums.unit[:, 0] * node.sums.weight_unit) & 63
        return (amounts >> take(shift, self.segment)[:, None]).astype(jnp.int32), shift

    def allows(self, node: SummedNode, left_weight: Int[Array, "*draws cells"]) -> Array:
        """`Rules.allows` for the cut after each cell."""
        # The classes' totals are not copied to each cell.
        whole = node.sums.totals[:, :, :1].sum(1, keepdims=True)
        node = take(node._replace(sums=node.sums._replace(totals=whole)), self.segment)
        right = self.stop - 1 - self.cell, node.sums.totals[:, 0, 0] - left_weight
        return jax.vmap(self.rules.allows, (0, 0, -1), -1)(node, *right)
