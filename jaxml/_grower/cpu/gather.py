"""Drawing a node's features, and listing their ranks."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._grower.cpu.batch import Batch, Lane
from jaxml._grower.cpu.extreme import Extreme
from jaxml._grower.cpu.few_rows import EveryCut
from jaxml._grower.cpu.levels import line_up_levels
from jaxml._grower.cpu.memory import FEW_ROWS
from jaxml._grower.cpu.random_cuts import RandomCuts
from jaxml._grower.cpu.refine import Contenders
from jaxml._grower.cpu.rows import AT_ONCE, NodeRows
from jaxml._grower.cpu.side_by_side import SideBySide, gathered
from jaxml._grower.cpu.sparse import list_lane
from jaxml._grower.frontier import SummedNode
from jaxml._grower.rules import Rules
from jaxml._grower.statistics import FEW_STATISTICS
from jaxml._numerics import Shuffle, bit_length
from jaxml._runtime import (
    Variable,
    as_bits,
    for_bits,
    for_vectors,
    loop,
    lowest_bit,
    repeat_while,
    store,
    vectorised,
    when,
)

_MOST_SHUFFLES = 3
"""The draws that are shuffled at a time must fit the bits of an integer."""


def _side_by_side(rules: Rules, n_ranks: int) -> tuple[type[SideBySide] | None, int]:
    """The search that takes several features at once, if any, and the most rows that it takes."""
    if rules.table.sparse or rules.layout.medians:
        return None, 0
    if rules.static.random_cuts:
        return RandomCuts, n_ranks // AT_ONCE
    if rules.layout.gain and rules.layout.scored[1] <= 1 + FEW_STATISTICS:
        return EveryCut, min(FEW_ROWS, n_ranks // AT_ONCE)
    return None, 0


def _lowest_bits(bits: Int[Array, ""]) -> Int[Array, " draws"]:
    """The lowest set bits, one in each lane. Lanes beyond them hold zero."""
    lanes = []
    for _ in range(AT_ONCE):
        lanes.append(bits & -bits)
        bits &= bits - 1
    return jnp.stack(lanes)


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
        self.search, most_rows = _side_by_side(self.rules, len(self.memory.ranks))
        self.side_by_side = node.size <= most_rows if self.search else False
        self.to_list = Variable(0)
        """The draws that need a lane, as bits from the current one to the next to be shuffled."""

    def remain(self) -> Bool[Array, ""]:
        last = jnp.where(self.varied.value, self.n_drawn, self.rules.params.n_pool)
        return (self.draw.value < last) | self.missing_left.value

    def fill(self, batch: Batch, contenders: Contenders) -> None:
        """Add lanes to an empty batch."""
        shuffle = self.rules.shuffle(self.node)

        def goes_on() -> Bool[Array, ""]:
            needs_the_memory = self.side_by_side & (self.draw.value == self.n_shuffled.value)
            return (
                self.remain() & batch.has_room() & ~(needs_the_memory & (batch.n_lanes.value > 0))
            )

        @repeat_while(goes_on)
        def _() -> None:
            @when(self.draw.value == self.n_shuffled.value)
            def _() -> None:
                self._shuffle(shuffle)
                if self.search:
                    when(self.side_by_side)(partial(self._try_side_by_side, batch.rows, contenders))
                self.to_list.value |= 1 << ((self.n_shuffled.value - self.draw.value) & 31)

            @when(self.to_list.value & 1)
            def _() -> None:
                self._list(batch, self.memory.drawn[self.draw.value])

            step = lowest_bit(self.to_list.value & -2) * ~self.missing_left.value
            self.draw.value += step
            self.to_list.value >>= step & 31

    def _shuffle(self, shuffle: Shuffle) -> None:
        """Find the next draws' features, and list those that are not known to be constant."""
        memory, first, n_shuffled = self.memory, self.draw.value, self.n_shuffled
        n_wanted = (self.n_drawn - first + AT_ONCE - 1) >> 3
        self.to_list.value = 0

        def may_vary() -> Bool[Array, " draws"]:
            feature, (starts, ends) = memory.drawn.block(n_shuffled.value, AT_ONCE), memory.constant
            return (self.start < starts[feature]) | (ends[feature] < self.start + self.node.size)

        @loop(jnp.clip(n_wanted, 1, _MOST_SHUFFLES) if self.search else 1)
        def _(_: Array) -> None:
            draws = n_shuffled.value + lax.iota(jnp.int32, AT_ONCE)
            memory.drawn.set_block(
                n_shuffled.value, partial(self.rules.feature, shuffle, draws), AT_ONCE
            )
            varying = as_bits(gathered(memory.slots, may_vary) > 0)
            self.to_list.value |= varying << ((n_shuffled.value - first) & 31)
            if self.search:
                memory.notes.set_block(n_shuffled.value, 0, AT_ONCE)
            n_shuffled.value += AT_ONCE

    def _try_side_by_side(self, rows: NodeRows, contenders: Contenders) -> None:
        """Settle the plain features among those just shuffled, and leave the others to list."""
        first, to_list, varied = self.draw.value, self.to_list, Variable(self.varied.value, bool)

        def below(end: Array) -> Int[Array, ""]:
            return (1 << jnp.clip(end - first, 0, AT_ONCE * _MOST_SHUFFLES)) - 1

        untried, drawn = (
            Variable(to_list.value & below(self.rules.params.n_pool)),
            below(self.n_drawn),
        )
        to_list.value = 0

        @repeat_while(lambda: untried.value & jnp.where(varied.value, drawn, -1) != 0)
        def _() -> None:
            assert self.search
            due = untried.value & drawn
            bits = vectorised(partial(_lowest_bits, jnp.where(due != 0, due, untried.value)))
            tried = self.search(rows, self.node, first + bit_length(bits >> 1))

            def joined(flags: Bool[Array, " draws"]) -> Int[Array, ""]:
                return jnp.where(flags, bits, 0).sum(dtype=jnp.int32)

            varying, plain = joined(tried.varies), joined(tried.is_plain)
            wanted = varying & (drawn | -varying * ~varied.value)
            when(wanted & plain != 0)(lambda: tried.offer(bits & wanted & plain != 0, contenders))

            @for_bits(joined(~tried.varies) * (self.n_drawn > AT_ONCE))
            def _(offset: Array) -> None:
                self._note_constant(self.memory.drawn[first + offset])

            to_list.value |= wanted & ~plain
            untried.value &= -2 * bits.max()
            varied.value |= wanted != 0
            self.varied.value |= wanted & plain != 0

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
