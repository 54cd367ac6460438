"""Drawing a node's features, until enough of them vary."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._grower.cpu.batch import Batch
from jaxml._grower.cpu.few_rows import EveryCut
from jaxml._grower.cpu.gather import Lister
from jaxml._grower.cpu.memory import AT_ONCE, FEW_ROWS
from jaxml._grower.cpu.random_cuts import RandomCuts
from jaxml._grower.cpu.refine import Contenders
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.cpu.side_by_side import SideBySide, gathered
from jaxml._grower.frontier import SummedNode
from jaxml._grower.rules import Rules
from jaxml._grower.statistics import FEW_STATISTICS
from jaxml._numerics import Shuffle, bit_length
from jaxml._runtime import (
    Variable,
    as_bits,
    for_bits,
    loop,
    lowest_bit,
    repeat_while,
    vectorised,
    when,
)

_MOST_SHUFFLES = 3
"""The draws that are shuffled at a time must fit the bits of an integer."""

_ROWS_PER_DRAW = 64


def _side_by_side(rules: Rules, n_ranks: int) -> tuple[type[SideBySide] | None, Any]:
    """The search that takes several features at once, if any, and the most rows that it takes."""
    if rules.table.sparse or rules.layout.medians:
        return None, 0
    if rules.static.random_cuts:
        # With lanes to spare, the general search is slower to start but faster for each row.
        n_drawn, most = rules.params.n_drawn, n_ranks // AT_ONCE
        return RandomCuts, jnp.where(n_drawn < 6, jnp.minimum(_ROWS_PER_DRAW * n_drawn, most), most)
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
        self.draw, self.n_shuffled = Variable(0), Variable(0)
        self.lister = Lister(rows, node, start, self.draw)
        self.varied, self.missing_left = self.lister.varied, self.lister.missing_left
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

            when(self.to_list.value & 1)(partial(self.lister.add, batch))
            step = lowest_bit(self.to_list.value & -2) * ~self.missing_left.value
            self.draw.value += step
            self.to_list.value >>= step & 31

    def _shuffle(self, shuffle: Shuffle) -> None:
        """Find the next draws' features, and list those that are not known to be constant."""
        memory, first, n_shuffled = self.memory, self.draw.value, self.n_shuffled
        n_wanted = (self.n_drawn - first + AT_ONCE - 1) >> AT_ONCE.bit_length() - 1
        self.to_list.value = 0

        def may_vary() -> Bool[Array, " draws"]:
            feature, (starts, ends) = memory.drawn.block(n_shuffled.value, AT_ONCE), memory.constant
            unknown = (self.start < starts[feature]) | (ends[feature] < self.start + self.node.size)
            # This also fetches several columns' starts at once.
            if sparse := self.rules.table.sparse:
                return unknown & (sparse.first_cell[feature] < sparse.first_cell[feature + 1])
            return unknown

        @loop(jnp.clip(n_wanted, 1, _MOST_SHUFFLES) if self.search else 1)
        def _(_: Array) -> None:
            draws = n_shuffled.value + lax.iota(jnp.int32, AT_ONCE)
            places = vectorised(partial(self.rules.place, shuffle, draws))
            memory.drawn.set_block(n_shuffled.value, lambda: self.rules.columns[places], AT_ONCE)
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
                self.lister.note_constant(self.memory.drawn[first + offset])

            to_list.value |= wanted & ~plain
            untried.value &= -2 * bits.max()
            varied.value |= wanted != 0
            self.varied.value |= wanted & plain != 0
