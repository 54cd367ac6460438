"""Drawn features in the lanes of one vector, for searches that need neither bins nor a sort.

Missing values and levels are left to the general search.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxml._grower.cpu.memory import OrderedRows
from jaxml._grower.cpu.refine import NO_CUT, Contenders, name_cut
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.literal import is_literal
from jaxml._grower.rules import SummedNode
from jaxml._kernel import (
    AT_ONCE,
    Buffer,
    Extreme,
    Variable,
    as_bits,
    for_bits,
    for_vectors,
    gathered,
    loop,
    repeat_while,
    unknown_zero,
    vectorised,
    when,
)
from jaxml._numerics import bit_length, signed_key

COMPARED_AT_ONCE = 4
"""Rows, in one step of ordering a node. The last step reads past the node's end."""

_ALL_TRIED = 12
"""So small a node tries all its rows, whose reads then do not wait for each other."""

_MOST_IN_DOUBT = 48
"""In a larger node, halving to the end costs less than a pass over the rows."""


class SideBySide(ABC):
    """`AT_ONCE` draws. It uses the ranks and the histogram, so no batch may be open."""

    def __init__(self, rows: NodeRows, node: SummedNode, draws: Int[Array, " draws"]) -> None:
        memory, table = rows.memory, rows.rules.table
        self.rows, self.node, self.draws = rows, node, draws
        self.features = features = gathered(memory.slots, lambda: memory.drawn[draws])
        low, high = (Variable(end, shape=(AT_ONCE,)) for end in (2**31 - 1, 0))
        fields = gathered(memory.slots, lambda: table.packing.fields[features])
        column = table.column(features, fields.astype(jnp.uint32), rows.size)

        @loop(rows.size)
        def _(i: Array) -> None:
            row = memory.rows.number[i]
            place = vectorised(lambda: column.place(row))
            word = vectorised(lambda: column.word_of(place))
            memory.ranks.set_block(
                self._start(i),
                lambda: column.rank_in(column.unit_in(table.words[word], place)),
                AT_ONCE,
            )
            low.value = vectorised(lambda: jnp.minimum(low.value, self.ranks_of(i)))
            high.value = vectorised(lambda: jnp.maximum(high.value, self.ranks_of(i)))

        self.low, self.high = low.value, high.value
        self.n_values = gathered(memory.slots, lambda: table.n_values[features])
        self.varies, self.is_plain = self.low < self.high, self.high < self.n_values
        if table.has_levels:
            self.is_plain &= gathered(memory.slots, lambda: table.categorical[features]) == 0

    def _start(self, i: Array) -> Int[Array, ""]:
        """Of a row's ranks. The mask spares each access its bounds check."""
        return i * AT_ONCE & len(self.rows.memory.ranks) - AT_ONCE

    def ranks_of(self, i: Array) -> Int[Array, " draws"]:
        return self.rows.memory.ranks.block(self._start(i), AT_ONCE)

    @abstractmethod
    def offer(self, chosen: Bool[Array, " draws"], contenders: Contenders) -> None:
        """Score the cuts of the chosen draws."""


class EveryCut(SideBySide):
    """For regression nodes of a few rows, which are most of a full tree's nodes.

    Comparing all pairs of rows gives each its place in every draw's order, from the highest rank
    down. Rows of one rank share the last of their places, and a cut follows each place in use.
    """

    def _put_in_order(self, ordered: OrderedRows) -> None:
        rows, memory = self.rows, self.rows.memory
        loop(COMPARED_AT_ONCE - 1)(
            lambda i: memory.ranks.set_block(self._start(rows.size + i), -1, AT_ONCE)
        )

        @loop(rows.size)
        def _(i: Array) -> None:
            own = vectorised(partial(self.ranks_of, i))
            cell = Variable(np.arange(-AT_ONCE, 0), shape=(AT_ONCE,))

            @for_vectors(rows.size, COMPARED_AT_ONCE)
            def _(j: Array) -> None:
                def past_these() -> Int[Array, " draws"]:
                    others = (self.ranks_of(j + k) for k in range(COMPARED_AT_ONCE))
                    return cell.value + AT_ONCE * sum((a >= own).astype(jnp.int32) for a in others)

                cell.value = vectorised(past_these)

            cells = cell.value
            ordered.ranks.set_each(AT_ONCE, lambda draw: (cells[draw], own[draw]))
            for plane, totals in enumerate(ordered.amounts):
                amount = memory.amounts[rows.place(plane, i)]
                totals.set_each(AT_ONCE, lambda draw: (cells[draw], amount), add=True)  # noqa: B023

    def offer(self, chosen: Bool[Array, " draws"], contenders: Contenders) -> None:
        rows: Any = self.rows
        ordered, size = rows.memory.ordered, rows.size - 1
        self._put_in_order(ordered)
        scores, best = ordered.scores, Extreme(1, jnp.float64, size=AT_ONCE)
        rights = [Variable(0, jnp.int64, (AT_ONCE,)) for _ in ordered.amounts]

        @loop(size)
        def _(i: Array) -> None:
            at, before = i * AT_ONCE, rights[0].value
            for right, amounts in zip(rights, ordered.amounts, strict=True):
                right.value = vectorised(lambda: right.value + amounts.block(at, AT_ONCE))  # noqa: B023
                amounts.set_block(at, 0, AT_ONCE)
            totals = [right.value for right in rights]
            is_cut = chosen & (totals[0] > before) & rows.rules.allows(self.node, i + 1, totals[0])
            scores.set_block(
                at, jnp.where(is_cut, rows.scores(self.node, totals), -jnp.inf), AT_ONCE
            )
            best.offer(lambda: scores.block(at, AT_ONCE))

        for amounts in ordered.amounts:
            amounts.set_block(size * AT_ONCE, 0, AT_ONCE)
        score = Variable(best.result(), jnp.float64)

        @repeat_while(lambda: contenders.may_win(score.value))
        def from_the_best() -> None:
            first, lower = (
                Extreme(-1, jnp.int64, size=AT_ONCE),
                Extreme(1, jnp.float64, size=AT_ONCE),
            )

            @loop(size)
            def _(i: Array) -> None:
                own, ranks = (
                    partial(b.block, i * AT_ONCE, AT_ONCE) for b in (scores, ordered.ranks)
                )
                cuts = partial(name_cut, self.draws, missing_left=0)
                first.offer(lambda: jnp.where(own() == score.value, cuts(ranks()), NO_CUT))
                lower.offer(lambda: jnp.where(own() < score.value, own(), -jnp.inf))

            contenders.note(score.value, first.result())
            score.value = lower.result()


class RandomCuts(SideBySide):
    """One cut to try in each feature."""

    def _cuts(self, chosen: Bool[Array, " draws"]) -> Int[Array, " draws"]:
        """Ranks that part the node's rows as `Rules.random_cut` does."""
        cuts, literal = Variable(self.low, shape=(AT_ONCE,)), is_literal(self.low.max())
        about = self.node, self.features, self.low, self.high

        @when((self.rows.size > 2) & literal)
        def _() -> None:
            cuts.value = vectorised(partial(self.rows.rules.literal_cut, *about))

        @when((self.rows.size > 2) & ~literal)
        def _() -> None:
            cuts.value = self._look_up(chosen)

        return cuts.value

    def _look_up(self, chosen: Bool[Array, " draws"]) -> Int[Array, " draws"]:
        """By a search among the table's values."""
        rules, memory, size = self.rows.rules, self.rows.memory, self.rows.size
        # Each value read is a likely miss in the cache, so the other lanes all read the first.
        mask = -chosen.astype(jnp.int32)
        features, ends = self.features & mask, (self.low & mask, self.high & mask)
        point = gathered(memory.cells, lambda: rules.point_key(self.node, features, *ends))
        top = self.n_values & mask
        low, high = (Variable(end, shape=(AT_ONCE,)) for end in (0, top))

        def narrow(rank: Callable[[], Array]) -> None:
            probe = vectorised(rank)
            below = gathered(
                memory.slots, lambda: signed_key(rules.table.value(features, probe)) <= point
            )
            below = (below > 0) & (probe < ends[1])
            low.value = jnp.where(below, jnp.maximum(probe, low.value), low.value)
            high.value = jnp.where(below, high.value, jnp.minimum(probe, high.value))

        # Halving the whole column tries the same first ranks in every node, which stay cached.
        # It goes on until few of the node's rows are left in doubt, and those are then tried.
        enough, is_small = bit_length(top.max()), size <= _ALL_TRIED
        n_halvings = jnp.where(size > _MOST_IN_DOUBT, enough, bit_length(size) + 2)
        n_halvings = jnp.where(is_small, 0, jnp.minimum(n_halvings, enough))
        loop(n_halvings)(lambda _: narrow(lambda: (low.value + high.value) >> 1))
        low.value, high.value = jnp.maximum(low.value, ends[0]), jnp.minimum(high.value, ends[1])

        @loop(size, only_if=n_halvings < enough)
        def _(i: Array) -> None:
            def in_doubt() -> Bool[Array, ""]:
                return ((low.value < self.ranks_of(i)) & (self.ranks_of(i) < high.value)).any()

            when(is_small | vectorised(in_doubt))(lambda: narrow(lambda: self.ranks_of(i) & mask))

        return jnp.maximum(low.value, self.low)

    def offer(self, chosen: Bool[Array, " draws"], contenders: Contenders) -> None:
        rows, memory, node, cuts = self.rows, self.rows.memory, self.node, self._cuts(chosen)
        totals, n_right = memory.histogram, Variable(0, shape=(AT_ONCE,))

        @loop(rows.size)
        def count(i: Array) -> None:
            group = unknown_zero(i) if memory.groups is None else memory.groups[i]
            n_right.value = vectorised(lambda: n_right.value + (self.ranks_of(i) > cuts))

            @loop(rows.width)
            def _(plane: Any) -> None:
                at, amount = (group + plane) * AT_ONCE, memory.amounts[rows.place(plane, i)]
                totals.set_block(
                    at,
                    lambda: (
                        totals.block(at, AT_ONCE) + jnp.where(self.ranks_of(i) > cuts, amount, 0)
                    ),
                    AT_ONCE,
                )

        draws, aboves, counts = map(Buffer, (self.draws, cuts + 1, n_right.value))

        @for_bits(as_bits(chosen))
        def score(lane: Array) -> None:
            weight = rows.start_cut(node, lambda channel: totals[channel * AT_ONCE + lane])

            @when(rows.rules.allows(node, counts[lane], weight))
            def _() -> None:
                contenders.offer(weight, draws[lane], aboves[lane], 0)

        loop(rows.n_channels)(lambda channel: totals.set_block(channel * AT_ONCE, 0, AT_ONCE))
