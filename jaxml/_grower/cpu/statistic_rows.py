"""Rows of any criterion whose statistics are a vector of fixed length."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._grower.cpu.output import Status
from jaxml._grower.cpu.rows import Edges, NodeRows
from jaxml._grower.rules import SummedNode
from jaxml._grower.statistics import FEW_STATISTICS, Description, Sums, describe, summarise
from jaxml._kernel import VECTOR, Buffer, Variable, for_vectors, loop
from jaxml._numerics import exponent, power_of_two, to_float, to_integer
from jaxml.criteria import Summary


class StatisticRows(NodeRows):
    def __init__(self, *node: Any) -> None:
        super().__init__(*node)
        self.shape = self.rules.layout.scored
        self.gain_unit = Variable(0, jnp.float64)
        self.n_channels = self.level_channels = math.prod(self.shape)

    def total(self, function: Callable[..., tuple[Array, Array]], node: Any, n_groups: int) -> Any:
        memory = self.memory

        if memory.groups is None:
            width = self.rules.layout.totals[1]
            shapes = [(VECTOR,)] * width if width <= 1 + FEW_STATISTICS else [(width, VECTOR)]
            lanes = [Variable(0, jnp.int64, shape) for shape in shapes]

            @for_vectors(self.size)
            def _(at: Array) -> None:
                _, amounts = self._apply(function, node, at)
                self.note_amounts(at, amounts)
                for total, part in zip(lanes, jax.tree.leaves(amounts), strict=True):
                    total.value += jnp.where(self.inside(at), part, 0)

            whole = jnp.hstack([total.value.sum(-1) for total in lanes])[None]
        else:
            totals = Buffer.zeros(n_groups, jnp.int64)

            @for_vectors(self.size)
            def _(at: Array) -> None:
                groups, amounts = self._apply(function, node, at)
                self.note_amounts(at, amounts)
                memory.groups.set_block(at, groups)

            self.add_up(0, memory.groups, totals, self.size)
            whole = totals.block(0, n_groups)[:, None]
        memory.whole.set_block(0, whole[:, : self.width].ravel(), self.n_channels)
        return whole

    def describe(self, status: Status) -> tuple[Sums, Description]:
        method = self.rules.method
        sums = summarise(self, self.size, self.rules.criterion, self.rules.layout)
        return sums, describe(self, sums, self.rules.criterion, method.first_seen)

    def close(self) -> None:
        pass

    def _for_sides(self, function: Any, node: SummedNode, *sides: list[Array]) -> Array:
        """`function` of each place in the vectors, which are some sides' totals by channel."""

        def summary(totals: list[Array]) -> Summary:
            sums = [jnp.where(own < 0, -1.0, 1.0) * to_float(jnp.abs(own)) for own in totals[1:]]
            return node.sums.summary_of(to_float(totals[0]), jnp.stack(sums))

        return jax.vmap(lambda *own: function(*map(summary, own)))(*sides)

    def _lefts(self, node: SummedNode, rights: list[Array]) -> list[Array]:
        return [node.sums.totals[0, channel] - own for channel, own in enumerate(rights)]

    def scores(self, node: SummedNode, rights: list[Array]) -> Float[Array, " cuts"]:
        """`Rules.score` of a vector of cuts."""
        return self._for_sides(self.rules.score_sides, node, self._lefts(node, rights), rights)

    def _gains(self, node: SummedNode, totals: list[Array]) -> Float[Array, " sides"]:
        return jnp.where(totals[0] > 0, self._for_sides(self.rules.layout.gain, node, totals), 0.0)

    def prepare_gains(self, node: SummedNode) -> tuple[Float[Array, ""], Float[Array, ""]]:
        memory, lanes = self.memory, Variable(0, jnp.float64, (VECTOR,))

        @for_vectors(self.size)
        def _(at: Array) -> None:
            amounts = [memory.amounts.block(self.place(plane, at)) for plane in range(self.width)]
            gains = jnp.abs(self._gains(node, amounts))
            memory.gains.set_block(at, gains)
            lanes.value += gains

        total = lanes.value.sum()
        power = 60 - exponent(total)
        self.gain_unit.value, scale = power_of_two(-power), power_of_two(power)

        @for_vectors(self.size)
        def rounded_up(at: Array) -> None:
            place = self.place(self.width + 1, at)
            memory.amounts.set_block(place, lambda: to_integer(memory.gains.block(at) * scale) + 1)

        return total, total

    def own_gains(self, weight: Array, noted: Callable[[], Array]) -> Float[Array, " bins"]:
        return to_float(noted()) * self.gain_unit.value

    def edges(self, node: SummedNode, right: Callable[[Any], Int[Array, " cuts"]]) -> Edges:
        rights = [right(channel) for channel in range(self.width)]
        lefts = self._lefts(node, rights)
        possible: Any = True
        if permits := self.rules.layout.permits:
            possible = self._for_sides(permits, node, lefts) & self._for_sides(
                permits, node, rights
            )
        return Edges(rights[0], self._gains(node, lefts), self._gains(node, rights), possible)

    def _right(self) -> Int[Array, "groups width"]:
        return self.memory.right.block(0, self.n_channels).reshape(self.shape)

    def start_cut(self, node: SummedNode, right: Callable[[Any], Array]) -> Int[Array, ""]:
        @loop(self.n_channels)
        def _(channel: Any) -> None:
            self.memory.right[channel] = right(channel)

        return self._right()[:, 0].sum()

    def move_right(self, node: SummedNode, i: Array) -> None:
        self.add_row(i, self.memory.right, 0)

    def score(self, node: SummedNode, right_weight: Array) -> Float[Array, ""]:
        return self.rules.score(node, self._right())

    def predictions(self, node: SummedNode) -> tuple[Array, Array]:
        """`Rules.predictions` of the cut."""
        return self.rules.predictions(node, self._right())

    def add_to_level(self, i: Array, totals: Buffer, at: Array) -> None:
        self.add_row(i, totals, at)

    def level_key(self, node: SummedNode, feature: Array, level: Array, totals: Array) -> Array:
        return self.rules.level_key(node, feature, level, totals.reshape(self.shape))
