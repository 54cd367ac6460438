"""Rows of any criterion whose statistics are a vector of fixed length."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._grower.cpu.memory import Status
from jaxml._grower.cpu.rows import Edges, NodeRows
from jaxml._grower.frontier import SummedNode
from jaxml._grower.statistics import Description, Sums, describe, summarise
from jaxml._runtime import Buffer, Variable, loop, when


class StatisticRows(NodeRows):
    def __init__(self, *node: Any) -> None:
        super().__init__(*node)
        self.shape = self.rules.layout.scored
        self.n_channels = self.level_channels = math.prod(self.shape)

    def total(self, function: Callable[..., tuple[Array, Array]], node: Any, n_groups: int) -> Any:
        memory = self.memory
        totals = Buffer.zeros(self.rules.layout.totals, jnp.int64)

        @loop(self.size)
        def _(i: Array) -> None:
            row = self._row(i)
            group, amounts = function(node, row)
            memory.numbers[i] = row.number
            memory.amounts.set_block(i * self.width, amounts[: self.width], self.width)
            if memory.groups is not None:
                memory.groups[i] = group
            totals.add(group, amounts)

        whole = totals.block(0, n_groups)
        memory.whole.set_block(0, whole[:, : self.width].ravel(), self.n_channels)
        return whole

    def describe(self, status: Status) -> tuple[Sums, Description]:
        static = self.rules.static
        sums = summarise(self, self.size, static.criterion, self.rules.layout)
        return sums, describe(self, sums, static.criterion, static.first_seen)

    def close(self) -> None:
        pass

    def _gain(self, node: SummedNode, totals: Int[Array, " width"]) -> Float[Array, ""]:
        assert self.rules.layout.gain
        gain = self.rules.layout.gain(node.sums.summary(totals[None]))
        return jnp.where(totals[0] > 0, gain, 0.0)

    def prepare_gains(self, node: SummedNode) -> Float[Array, ""]:
        total = Variable(0, jnp.float64)

        @loop(self.size)
        def _(i: Array) -> None:
            gain = self._gain(node, self.memory.amounts.block(i * self.width, self.width))
            self.memory.gains[i] = gain
            total.value += gain

        return total.value

    def edges(self, node: SummedNode, right: Callable[[Any], Int[Array, " cuts"]]) -> Edges:
        rights = jnp.stack([right(channel) for channel in range(self.width)])
        gain = jax.vmap(partial(self._gain, node), 1)
        score = jax.vmap(lambda totals: self.rules.score(node, totals[None]), 1)(rights)
        return Edges(rights[0], gain(node.sums.totals.T - rights), gain(rights), score > -jnp.inf)

    def _right(self) -> Int[Array, "groups width"]:
        return self.memory.right.block(0, self.n_channels).reshape(self.shape)

    def start_cut(self, node: SummedNode, right: Callable[[Any], Array]) -> Int[Array, ""]:
        @loop(self.n_channels)
        def _(channel: Any) -> None:
            self.memory.right[channel] = right(channel)

        return self._right()[:, 0].sum()

    def move_right(self, node: SummedNode, i: Array, times: Array) -> None:
        @when(times)
        def _() -> None:
            self.add_row(i, self.memory.right, 0, 1)

    def score(self, node: SummedNode, right_weight: Array) -> Float[Array, ""]:
        return self.rules.score(node, self._right())

    def add_to_level(self, i: Array, totals: Buffer, at: Array) -> None:
        self.add_row(i, totals, at, 1)

    def level_key(self, node: SummedNode, feature: Array, level: Array, totals: Array) -> Array:
        return self.rules.level_key(node, feature, level, totals.reshape(self.shape))
