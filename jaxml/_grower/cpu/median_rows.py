"""Rows of absolute error. Fenwick trees find each side's median in logarithmic time."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._grower.cpu.output import Status
from jaxml._grower.cpu.refine import sort_cells
from jaxml._grower.cpu.statistic_rows import StatisticRows
from jaxml._grower.rules import SummedNode
from jaxml._grower.statistics import (
    Description,
    Moments,
    Sums,
    absolute_impurity,
    absolute_loss,
    absolute_score,
    deviation_scale,
    moments_of,
    weight_to_reach,
)
from jaxml._kernel import Variable, load, loop, repeat_while, store, unknown_zero
from jaxml._numerics import bit_length, from_key, midpoint, signed_key, to_float

_PLACE_BITS = 28


class MedianRows(StatisticRows):
    def __init__(self, *node: Any) -> None:
        super().__init__(*node)
        assert self.memory.medians
        self.own, self.n_outputs = self.memory.medians, self.rules.layout.n_values

    def _for_outputs(self, body: Callable[[Any, Array], None]) -> None:
        """Run `body(output, start of its planes)` for each."""
        pitch, zero = len(self.memory.slots), unknown_zero(self.size)
        loop(self.n_outputs + zero)(lambda output: body(output, output * pitch))

    def _target(self, i: Array, output: Array) -> Float[Array, ""]:
        return self.memory.rows.target[i][output]

    def _sort_by_target(self, output: Array) -> None:
        """List the rows in `memory.slots`, sorting by each half of their keys in turn."""
        cells, order, moved = self.memory.cells, self.memory.slots, self.memory.ranks
        loop(self.size)(lambda i: order.__setitem__(i, i))

        @loop(2 + unknown_zero(output))
        def _(half: Array) -> None:
            @loop(self.size)
            def _(i: Array) -> None:
                key = signed_key(self._target(order[i], output)) ^ -(2**63)
                cells[i], moved[i] = (
                    (key >> (32 * half & 63) & 2**32 - 1) << _PLACE_BITS | i,
                    order[i],
                )

            first = sort_cells(cells, self.size, 0, 2**32 - 1, _PLACE_BITS)

            @loop(self.size)
            def _(i: Array) -> None:
                order[i] = moved[cells[first + i] & 2**_PLACE_BITS - 1]

    def _find_slots(self, output: Array, start: Array, total: Array) -> None:
        """Number the distinct targets from 1, and find the node's medians."""
        own, slot, below = self.own, Variable(0), Variable(0, jnp.int64)
        last, lower, upper = (Variable(0, jnp.float64) for _ in range(3))
        self._sort_by_target(output)

        @loop(self.size)
        def _(place: Array) -> None:
            i = self.memory.slots[place]
            key = signed_key(self._target(i, output))
            slot.value += (place == 0) | (key != signed_key(last.value))
            last.value = own.values[start + slot.value] = from_key(key)
            own.slots[start + i] = slot.value
            for median in lower, upper:
                short = below.value < weight_to_reach(total, median is upper)
                median.value = jnp.where(short, last.value, median.value)
            below.value += self.memory.amounts[i]

        own.centres[output] = lower.value
        own.medians[output] = midpoint(lower.value, upper.value)

    def _deviation(self, output: Array, slot: Array) -> Float[Array, ""]:
        return (self.own.values[slot] - self.own.centres[output]) * self.scale

    def _clear(self, tree: Moments, start: Array) -> None:
        loop(self.size + 1)(lambda slot: store(tree, start + slot, Moments._make([0, 0])))

    def _add(self, tree: Moments, output: Array, start: Array, i: Array) -> Moments:
        slot = Variable(self.own.slots[start + i])
        row = moments_of(self.memory.amounts[i], self._deviation(output, start + slot.value))

        def add_at(place: Array) -> None:
            for buffer, amount in zip(tree, row, strict=True):
                buffer.add(place, amount)  # type: ignore[attr-defined]

        add_at(start)

        @repeat_while(lambda: slot.value <= self.size)
        def _() -> None:
            add_at(start + slot.value)
            slot.value += slot.value & -slot.value

        return row

    def describe(self, status: Status) -> tuple[Sums, Description]:
        sums, described = super().describe(status)
        self.scale, loss = deviation_scale(sums), Variable(0, jnp.float64)

        @self._for_outputs
        def _(output: Array, start: Array) -> None:
            distance = Variable(0, jnp.int64)
            self._find_slots(output, start, sums.weight)
            self._clear(self.own.whole, start)

            @loop(self.size)
            def _(i: Array) -> None:
                distance.value += jnp.abs(self._add(self.own.whole, output, start, i).deviation)

            loss.value += to_float(distance.value)

        self.loss, value = loss.value, self.own.medians.block(0, self.n_outputs)
        return sums, described._replace(value=value, impurity=absolute_impurity(sums, self.loss))

    def start_cut(self, node: SummedNode, right: Callable[[Any], Array]) -> Int[Array, ""]:
        """A lane has a single bin, so no row is right of its first cut."""
        self._for_outputs(lambda _, start: self._clear(self.own.right, start))
        return jnp.int64(0)

    def move_right(self, node: SummedNode, i: Array) -> None:
        self._for_outputs(lambda output, start: self._add(self.own.right, output, start, i))  # type: ignore[arg-type]

    def _sides(self, place: Array) -> tuple[Moments, Moments]:
        right = load(self.own.right, place)
        return load(self.own.whole, place).plus(right, -1), right

    def _descend(self, start: Array, upper: bool) -> list[tuple[Moments, Moments, Array]]:
        """For each side: its moments, those below its median, and the median's slot."""
        totals, step = self._sides(start), Variable(1 << (bit_length(self.size) - 1 & 31))
        found = [(Variable(0), *(Variable(0, jnp.int64) for _ in range(2))) for _ in totals]

        @repeat_while(lambda: step.value > 0)
        def _() -> None:
            for side, (slot, weight, deviation) in enumerate(found):
                ahead = slot.value + step.value
                part = self._sides(start + ahead)[side]
                needed = weight_to_reach(totals[side].weight, upper)
                taken = (ahead <= self.size) & (weight.value + part.weight < needed)
                slot.value += step.value * taken
                weight.value += part.weight * taken
                deviation.value += part.deviation * taken
            step.value >>= 1

        return [
            (total, Moments(weight.value, deviation.value), start + slot.value + 1)
            for total, (slot, weight, deviation) in zip(totals, found, strict=True)
        ]

    def score(self, node: SummedNode, right_weight: Array) -> Float[Array, ""]:
        loss = Variable(0, jnp.float64)

        @self._for_outputs
        def _(output: Array, start: Array) -> None:
            left, right = (
                absolute_loss(rows, below, self._deviation(output, slot))
                for rows, below, slot in self._descend(start, upper=False)
            )
            loss.value += left + right

        return absolute_score(self.loss, loss.value)

    def predictions(self, node: SummedNode) -> tuple[Array, Array]:
        lower, upper = (
            [self.own.values[slot] for *_, slot in self._descend(unknown_zero(self.size), upper)]
            for upper in (False, True)
        )
        return midpoint(lower[0], upper[0]), midpoint(lower[1], upper[1])
