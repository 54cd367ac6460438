"""Drawing a node's features, and listing their ranks."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._grower.cpu.batch import Batch, Lane
from jaxml._grower.cpu.extreme import Extreme
from jaxml._grower.cpu.levels import line_up_levels
from jaxml._grower.cpu.random_cuts import SideBySide, gathered
from jaxml._grower.cpu.refine import Contenders
from jaxml._grower.cpu.rows import AT_ONCE, NodeRows
from jaxml._grower.cpu.sparse import list_lane
from jaxml._grower.frontier import SummedNode
from jaxml._runtime import (
    Variable,
    as_bits,
    for_vectors,
    lowest_bit,
    repeat_while,
    store,
    vectorised,
    when,
)


class Draws:
    """How far a node has come in its draws."""

    def __init__(self, rows: NodeRows, node: SummedNode, start: Array) -> None:
        self.memory, self.rules, self.node, self.start = rows.memory, rows.rules, node, start
        # Two rows part in one way only, so the first feature that varies is as good as any.
        pair = self.rules.layout.symmetric & (node.size == 2)
        self.n_drawn = jnp.where(pair, 1, self.rules.params.n_drawn)
        self.draw, self.n_shuffled, self.varied = Variable(0), Variable(0), Variable(False, bool)
        self.missing_left = Variable(False, bool)
        """Whether the current draw is being listed again, with its missing values on the left."""
        self.low, self.n_lined_up = Variable(0), Variable(0)
        self.to_list = Variable(0)
        """The draws that need a lane, as bits from the current one to the next to be shuffled."""

    def remain(self) -> Bool[Array, ""]:
        last = jnp.where(self.varied.value, self.n_drawn, self.rules.params.n_pool)
        return (self.draw.value < last) | self.missing_left.value

    def fill(self, batch: Batch, contenders: Contenders) -> None:
        """Add lanes to an empty batch."""
        shuffle = self.rules.shuffle(self.node)
        side_by_side = self.rules.static.random_cuts and not (
            batch.sparse or self.rules.layout.medians
        )

        def goes_on() -> Bool[Array, ""]:
            needs_the_memory = side_by_side & (self.draw.value == self.n_shuffled.value)
            return (
                self.remain() & batch.has_room() & ~(needs_the_memory & (batch.n_lanes.value > 0))
            )

        @repeat_while(goes_on)
        def _() -> None:
            @when(self.draw.value == self.n_shuffled.value)
            def _() -> None:
                draws = self.draw.value + lax.iota(jnp.int32, AT_ONCE)
                features = partial(self.rules.feature, shuffle, draws)
                self.memory.drawn.set_block(self.draw.value, features, AT_ONCE)
                self.n_shuffled.value += AT_ONCE
                self.to_list.value = (
                    as_bits(gathered(self.memory.slots, self._may_vary) > 0) | 1 << AT_ONCE
                )
                if side_by_side:
                    fits = self.node.size * AT_ONCE <= len(self.memory.ranks)
                    when(fits)(partial(self._try_side_by_side, batch.rows, contenders))

            @when(self.to_list.value & 1)
            def _() -> None:
                self._list(batch, self.memory.drawn[self.draw.value])

            step = lowest_bit(self.to_list.value & -2) * ~self.missing_left.value
            self.draw.value += step
            self.to_list.value >>= step & 31

    def _may_vary(self) -> Bool[Array, " draws"]:
        """Which of the features just shuffled are not known to be constant."""
        feature = self.memory.drawn.block(self.draw.value, AT_ONCE)
        starts, ends = self.memory.constant
        return (self.start < starts[feature]) | (ends[feature] < self.start + self.node.size)

    def _try_side_by_side(self, rows: NodeRows, contenders: Contenders) -> None:
        """Settle the plain features among those just shuffled, and leave the others to list."""
        first = self.draw.value
        tried = SideBySide(
            rows, self.node, vectorised(lambda: self.memory.drawn.block(first, AT_ONCE))
        )

        def below(end: Array) -> Int[Array, ""]:
            return (1 << jnp.clip(end - first, 0, AT_ONCE)) - 1

        varying = as_bits(tried.varies) & below(self.rules.params.n_pool)
        wanted = varying & (below(self.n_drawn) | -varying * ~self.varied.value)
        chosen = wanted & as_bits(tried.is_plain)
        self.memory.notes.set_block(first, 0, AT_ONCE)
        when(chosen != 0)(lambda: tried.offer(chosen, first, contenders))
        self.varied.value |= chosen != 0
        self.to_list.value = wanted & ~chosen | 1 << AT_ONCE

    def _note_constant(self, feature: Array) -> None:
        store(self.memory.constant, feature, (self.start, self.start + self.node.size))

    def _list(self, batch: Batch, feature: Array) -> None:
        if not batch.sparse:
            return self._add_lane(batch, feature, self.node.size)
        size = list_lane(batch.rows, feature, batch.n_ranks.value)
        when(size == 0)(partial(self._note_constant, feature))
        when(size > 0)(partial(self._add_lane, batch, feature, size))

    def _add_lane(self, batch: Batch, feature: Array, size: Array) -> None:
        table, again = self.rules.table, self.missing_left.value
        missing = table.n_values[feature]
        categorical = table.categorical[feature] if table.max_levels else np.False_
        # Missing values that go left are counted with the lowest rank.
        lane = self._gather(
            batch, feature, size, missing, jnp.where(again, self.low.value, missing)
        )

        varies, has_missing = lane.low < lane.high, (lane.high == missing) & ~categorical
        self.memory.notes[lane.draw] = has_missing | again
        self.low.value, self.missing_left.value = lane.low, varies & has_missing
        self.varied.value |= varies

        when(~varies & ~again)(partial(self._note_constant, feature))

        if self.rules.static.random_cuts:
            lane = _changed_if(varies & ~categorical, partial(self._coarsen, feature), lane)
        if table.max_levels:
            line_up = partial(line_up_levels, batch, feature, self.n_lined_up)
            lane = _changed_if(varies & categorical, line_up, lane)
        when(varies)(lambda: batch.add(lane))

    def _gather(
        self, batch: Batch, feature: Array, size: Array, missing: Array, stand_in: Array
    ) -> Lane:
        """List the rows' ranks, with `stand_in` for that of a missing value."""
        memory, first = self.memory, batch.n_ranks.value

        low, high = Extreme(-1), Extreme(1)

        def listed(at: Array) -> Callable[[], Int[Array, " rows"]]:
            return lambda: memory.ranks.block(first + at)

        read = listed if batch.sparse else batch.rows.reader(feature)

        def standing_in(rank: Array) -> Int[Array, " rows"]:
            return jnp.where(rank == missing, stand_in, rank)

        @for_vectors(size)
        def _(at: Array) -> None:
            ranks = read(at)
            memory.ranks.set_block(first + at, lambda: standing_in(ranks()))
            low.offer(listed(at))
            high.offer(listed(at))

        zero, side = jnp.int32(0), self.missing_left.value.astype(jnp.int32)
        return Lane(
            self.draw.value, side, first, size, low.result(), high.result(), zero, zero, zero
        )

    def _coarsen(self, feature: Array, lane: Lane) -> Lane:
        """Draw the one cut that is allowed, and merge the ranks on each side of it."""
        ranks, missing = self.memory.ranks, self.rules.table.n_values[feature]
        some_missing, top = lane.high == missing, Extreme(1)

        @for_vectors(lane.size * some_missing)
        def highest_known(at: Array) -> None:
            rank = ranks.block(lane.first_rank + at)
            top.offer(jnp.where(rank == missing, 0, rank))

        high = jnp.where(some_missing, top.result(), lane.high)
        cut = self.rules.random_cut(self.node, feature, lane.low, high)

        @for_vectors(lane.size)
        def merge(at: Array) -> None:
            rank = ranks.block(lane.first_rank + at)
            merged = jnp.where(rank == missing, missing, jnp.clip(rank, cut, cut + 1))
            ranks.set_block(lane.first_rank + at, merged)

        return lane._replace(low=cut, high=jnp.where(some_missing, missing, cut + 1))


def _changed_if(condition: Array, change: Callable[[Lane], Lane], lane: Lane) -> Lane:
    """The lane with the range of ranks that `change` gives it, if the condition holds."""
    low, high = Variable(lane.low), Variable(lane.high)

    @when(condition)
    def _() -> None:
        changed = change(lane)
        low.value, high.value = changed.low, changed.high

    return lane._replace(low=low.value, high=high.value)
