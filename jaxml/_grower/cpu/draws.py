"""Drawing a node's features, until enough of them vary.

A node searches its first `n_drawn` draws, which are the required ones. If none of them varies, it
goes on to the first that does. Draws come in groups, and each ends in one of three ways:

- It is dropped, because its feature is known to be constant in the node.
- It is settled, by a search that takes several features side by side.
- It is listed as a lane of the batch.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._grower.cpu.batch import Batch
from jaxml._grower.cpu.gather import Lister
from jaxml._grower.cpu.memory import FEW_ROWS
from jaxml._grower.cpu.refine import Contenders
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.cpu.side_by_side import COMPARED_AT_ONCE, EveryCut, RandomCuts, SideBySide
from jaxml._kernel import (
    AT_ONCE,
    Variable,
    as_bits,
    assign,
    for_bits,
    gathered,
    loop,
    lowest_bit,
    repeat_while,
    values_of,
    vectorised,
    when,
)
from jaxml._numerics import Shuffle, bit_length

_MOST_SHUFFLES = 3
"""A group has up to this many times `AT_ONCE` draws, which must fit the bits of an integer."""

_ROWS_PER_DRAW, _FEWEST_DRAWS = 64, 4


def _side_by_side(rows: NodeRows, n_required: Array) -> tuple[type[SideBySide] | None, Any]:
    """The search that takes several features at once, if any, and whether it suits this node."""
    rules, fits = rows.rules, rows.size + COMPARED_AT_ONCE <= len(rows.memory.ranks) // AT_ONCE
    if rules.table.sparse or rules.layout.medians:
        return None, False
    if rules.method.random_cuts:
        # One feature at a time is slower to start but faster for each row.
        is_small = rows.size <= _ROWS_PER_DRAW * jnp.minimum(n_required, AT_ONCE)
        return RandomCuts, fits & is_small & (n_required >= _FEWEST_DRAWS)
    if rows.memory.ordered:
        return EveryCut, fits & (rows.size <= FEW_ROWS)
    return None, False


class DrawSet(NamedTuple):
    """Some draws of a group, as bits. The lowest bit stands for the current draw."""

    bits: Int[Array, ""]

    @classmethod
    def of_the_next(cls, n: Array) -> "DrawSet":
        return cls((1 << jnp.clip(n, 0, AT_ONCE * _MOST_SHUFFLES)) - 1)

    @classmethod
    def of_lanes(cls, lanes: Int[Array, " draws"], flags: Bool[Array, " draws"]) -> "DrawSet":
        return cls(jnp.where(flags, lanes, 0).sum(dtype=jnp.int32))

    def any(self) -> Bool[Array, ""]:
        return self.bits != 0

    def among(self, other: "DrawSet") -> "DrawSet":
        return DrawSet(self.bits & other.bits)

    def without(self, other: "DrawSet") -> "DrawSet":
        return DrawSet(self.bits & ~other.bits)

    def plus(self, other: "DrawSet") -> "DrawSet":
        return DrawSet(self.bits | other.bits)

    def unless(self, flag: Array) -> "DrawSet":
        return DrawSet(self.bits * ~flag)

    def earliest(self) -> "DrawSet":
        return DrawSet(self.bits & -self.bits)

    def after(self, one: Int[Array, ""]) -> "DrawSet":
        return DrawSet(self.bits & -2 * one)

    def in_lanes(self) -> Int[Array, " draws"]:
        """The bit of each of the earliest `AT_ONCE` draws. Lanes beyond them hold zero."""
        bits, lanes = self.bits, []
        for _ in range(AT_ONCE):
            lanes.append(bits & -bits)
            bits &= bits - 1
        return jnp.stack(lanes)


class Draws:
    """How far a node has come in its draws."""

    def __init__(self, contenders: Contenders, start: Array) -> None:
        self.rows, self.node, self.contenders = contenders.rows, contenders.node, contenders
        self.memory, self.rules, self.start = self.rows.memory, self.rows.rules, start
        # Two rows part in one way only, so the first feature that varies is as good as any.
        pair = self.rules.layout.symmetric & (self.node.size == 2)
        self.n_required = jnp.where(pair, 1, self.rules.params.n_drawn)
        self.draw, self.group_end = Variable(0), Variable(0)
        self.lister = Lister(contenders, start, self.draw)
        self.varied, self.lists_again = self.lister.varied, self.lister.missing_left
        self.search, self.side_by_side = _side_by_side(self.rows, self.n_required)
        self.to_list = DrawSet(Variable(0))  # type: ignore[arg-type]
        """The draws of the group that need a lane, and the first draw of the next group."""

    def remain(self) -> Bool[Array, ""]:
        last = jnp.where(self.varied.value, self.n_required, self.rules.params.n_pool)
        return (self.draw.value < last) | self.lists_again.value

    def fill(self, batch: Batch) -> None:
        """Add lanes to an empty batch."""
        shuffle = self.rules.shuffle(self.node)

        def goes_on() -> Bool[Array, ""]:
            # A search side by side works in the batch's memory, which must then be empty.
            must_wait = self.side_by_side & self._is_group_over() & (batch.n_lanes.value > 0)
            return self.remain() & batch.has_room() & ~must_wait

        @repeat_while(goes_on)
        def _() -> None:
            @when(self._is_group_over())
            def _() -> None:
                self._draw_group(shuffle)
                if self.search:
                    when(self.side_by_side)(partial(self._settle, self.search))
                self._keep(DrawSet(1 << ((self.group_end.value - self.draw.value) & 31)))

            when(values_of(self.to_list).bits & 1)(partial(self.lister.add, batch))
            self._move_on()

    def _is_group_over(self) -> Bool[Array, ""]:
        return self.draw.value == self.group_end.value

    def _keep(self, draws: DrawSet) -> None:
        assign(self.to_list, values_of(self.to_list).plus(draws))

    def _move_on(self) -> None:
        """To the next draw to list, unless this one is to be listed again."""
        to_list = values_of(self.to_list)
        step = jnp.where(self.lists_again.value, 0, lowest_bit(to_list.after(jnp.int32(1)).bits))
        self.draw.value += step
        assign(self.to_list, DrawSet(to_list.bits >> (step & 31)))

    def _may_vary(self, features: Int[Array, " draws"]) -> Bool[Array, " draws"]:
        """False for one that was constant in a run of rows which holds this node's."""
        (starts, ends), end = self.memory.constant, self.start + self.node.size
        unknown = (self.start < starts[features]) | (ends[features] < end)
        if sparse := self.rules.table.sparse:  # This also fetches several columns' starts at once.
            return unknown & (sparse.first_cell[features] < sparse.first_cell[features + 1])
        return unknown

    def _draw_group(self, shuffle: Shuffle) -> None:
        """Find the next draws' features, and keep those that may vary."""
        memory, first = self.memory, self.draw.value
        n_shuffles = (self.n_required - first + AT_ONCE - 1) >> (AT_ONCE.bit_length() - 1)
        assign(self.to_list, DrawSet(jnp.int32(0)))

        @loop(jnp.clip(n_shuffles, 1, _MOST_SHUFFLES) if self.search else 1)
        def _(_: Array) -> None:
            at = self.group_end.value
            places = vectorised(
                partial(self.rules.place, shuffle, at + lax.iota(jnp.int32, AT_ONCE))
            )
            memory.drawn.set_block(at, lambda: memory.columns[places], AT_ONCE)
            flags = gathered(memory.slots, lambda: self._may_vary(memory.drawn.block(at, AT_ONCE)))
            self._keep(DrawSet(as_bits(flags > 0) << ((at - first) & 31)))
            if self.search:
                memory.notes.set_block(at, 0, AT_ONCE)
            self.group_end.value += AT_ONCE

    def _settle(self, search: type[SideBySide]) -> None:
        """Search the group's plain features, and keep only its others to list."""
        first, varied = self.draw.value, Variable(self.varied.value, bool)
        required = DrawSet.of_the_next(self.n_required - first)
        in_pool = DrawSet.of_the_next(self.rules.params.n_pool - first)
        untried = Variable(values_of(self.to_list).among(in_pool).bits)
        assign(self.to_list, DrawSet(jnp.int32(0)))

        def next_to_try() -> DrawSet:
            """The required draws come first, and any others only while nothing has varied."""
            rest = DrawSet(untried.value)
            due = rest.among(required)
            return due.plus(rest.unless(varied.value | due.any()))

        @repeat_while(lambda: next_to_try().any())
        def _() -> None:
            lanes = vectorised(next_to_try().in_lanes)
            tried = search(self.rows, self.node, first + bit_length(lanes >> 1))
            varying = DrawSet.of_lanes(lanes, tried.varies)
            wanted = varying.among(required).plus(varying.earliest().unless(varied.value))
            settled = wanted.among(DrawSet.of_lanes(lanes, tried.is_plain))
            when(settled.any())(lambda: tried.offer(lanes & settled.bits != 0, self.contenders))

            # Knowing that a feature is constant saves time only where it can save a whole vector.
            @for_bits(
                DrawSet.of_lanes(lanes, ~tried.varies).unless(self.n_required <= AT_ONCE).bits
            )
            def _(offset: Array) -> None:
                self.lister.note_constant(self.memory.drawn[first + offset])

            self._keep(wanted.without(settled))
            untried.value = DrawSet(untried.value).after(lanes.max()).bits
            varied.value |= wanted.any()
            self.varied.value |= settled.any()
