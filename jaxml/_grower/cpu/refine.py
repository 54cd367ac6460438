"""Sorting the rows of the live bins, scoring their cuts exactly, and choosing among ties."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._grower.cpu.batch import Batch, Lane
from jaxml._grower.cpu.rows import NodeRows, inside
from jaxml._grower.rules import SummedNode, lowest_tie
from jaxml._kernel import Buffer, Variable, as_bits, for_bits, for_vectors, loop, vectorised, when
from jaxml._numerics import first_largest, signed_key

_SLOTS = 64
_RANK_BITS = 31
NO_CUT = 2**62
_DIGIT_BITS = 8
_FEW = 32


def name_cut(draw: Array, above: Array, missing_left: Any) -> Int[Array, "*cuts"]:
    """A number that is lower for the cut that wins a tie."""
    return (draw.astype(jnp.int64) << _RANK_BITS | above) << 1 | missing_left


class Choice(NamedTuple):
    found: Bool[Array, ""]
    draw: Int[Array, ""]
    above: Int[Array, ""]
    missing_left: Bool[Array, ""]
    middle: Float[Array, ""] | None


class Contenders:
    """For each score that may yet tie with the best, the first cut to have it.

    At most 33 floats tie, and they are consecutive, so a score's last six bits name its slot.
    """

    def __init__(self, rows: NodeRows, node: SummedNode) -> None:
        self.rows, self.node = rows, node
        self.middles = Buffer.zeros(_SLOTS, jnp.float64) if node.limits else None
        self.top = Variable(-jnp.inf, jnp.float64)
        self.scores = Buffer(jnp.full(_SLOTS, -jnp.inf))
        self.cuts = Buffer.zeros(_SLOTS, jnp.int64)

    def may_win(self, score: Float[Array, ""]) -> Bool[Array, ""]:
        return (score >= lowest_tie(self.top.value)) & (score > -jnp.inf)

    def offer(self, right_weight: Array, draw: Array, above: Array, missing_left: Any) -> None:
        """Score the cut that the rows have reached."""
        rows: Any = self.rows
        score, middle = rows.score(self.node, right_weight), None
        if limits := self.node.limits:
            direction = rows.rules.params.directions[rows.memory.drawn[draw]]
            score, middle = limits.judge(direction, score, *rows.predictions(self.node))

        @when(self.may_win(score))
        def _() -> None:
            self.note(score, name_cut(draw, above, missing_left), middle)

    def note(self, score: Float[Array, ""], cut: Int[Array, ""], middle: Any = None) -> None:
        """Keep a cut that may win."""
        slot = signed_key(score) & (_SLOTS - 1)
        earlier = jnp.where(self.scores[slot] == score, self.cuts[slot], cut)
        self.scores[slot], self.cuts[slot] = score, jnp.minimum(cut, earlier)
        if self.middles is not None:
            self.middles[slot] = jnp.where(cut <= earlier, middle, self.middles[slot])
        self.top.value = jnp.where(score > self.top.value, score, self.top.value)

    def winner(self) -> Choice:
        def first_tied() -> Array:
            ties = self.scores.block(0, _SLOTS) >= lowest_tie(self.top.value)
            return jnp.where(ties, self.cuts.block(0, _SLOTS), NO_CUT).min()

        cut = vectorised(first_tied)
        draw, above = cut >> (_RANK_BITS + 1), cut >> 1 & (2**_RANK_BITS - 1)
        found, middle = self.top.value > -jnp.inf, None
        if self.middles is not None:
            middle = self.middles[first_largest(1.0 * (self.cuts.block(0, _SLOTS) == cut))]
        return Choice(found, draw.astype(jnp.int32), above.astype(jnp.int32), cut & 1 == 1, middle)


def refine(batch: Batch, lane: Lane, contenders: Contenders) -> None:
    """Offer every cut at the edge of one of the lane's live bins, or inside one."""
    memory, rows, node = batch.memory, batch.rows, batch.node
    coarse = (lane.shift > 0).astype(jnp.int32)
    first, n = _live_cells(batch, lane)
    current, n_right, right_weight = Variable(-1), Variable(0), Variable(0, jnp.int64)

    @loop(n)
    def from_the_top(i: Array) -> None:
        cell, below = memory.cells[first + n - 1 - i], memory.cells[first + n - 2 - i]
        rank = rank_of(cell)
        at = jnp.where(coarse, lane.bin_of(rank), lane.first_bin + row_of(cell))

        @when(at != current.value)
        def enter_bin() -> None:
            def right(channel: Any) -> Array:
                return memory.histogram[batch.right_of(channel, at + coarse)]

            current.value, n_right.value = at, right(rows.n_channels)
            right_weight.value = rows.start_cut(node, right)

        row = batch.rows_of(lane)[0] + row_of(cell)
        when(coarse)(lambda: rows.move_right(node, row))
        right_weight.value += memory.amounts[row] * coarse
        n_right.value += coarse * (
            memory.amounts[rows.place(rows.width, row)] if batch.sparse else 1
        )
        counted = jnp.where(batch.counts_rows, n_right.value, 1)
        is_cut = (i == n - 1) | (rank_of(below) != rank)

        @when(is_cut & batch.rules.allows(node, counted, right_weight.value))
        def _() -> None:
            contenders.offer(right_weight.value, lane.draw, rank, lane.missing_left)


def _live_cells(batch: Batch, lane: Lane) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """The start and number of the live bins' cells, in order.

    A bin of one rank gives one cell, which holds its place.
    """
    memory, cells, live, end = batch.memory, batch.memory.cells, batch.bins.live, Variable(0)
    _, size = batch.rows_of(lane)

    @for_vectors(size, only_if=lane.shift > 0)
    def pick(at: Array) -> None:
        def flags() -> Array:
            bins = lane.bin_of(memory.ranks.block(lane.first_rank + at))
            return as_bits((live[bins] != 0) & inside(at, size))

        @for_bits(vectorised(flags))
        def _(i: Array) -> None:
            cells[end.value] = make_cell(memory.ranks[lane.first_rank + at + i], at + i)
            end.value += 1

    @for_vectors(lane.n_bins, only_if=lane.shift == 0)
    def list_edges(at: Array) -> None:
        def flags() -> Array:
            return as_bits((live.block(lane.first_bin + at) != 0) & inside(at, lane.n_bins))

        @for_bits(vectorised(flags))
        def _(i: Array) -> None:
            cells[end.value] = make_cell(batch.rank_of_bin(lane, at + i), at + i)
            end.value += 1

    n_unsorted = jnp.where(lane.shift > 0, end.value, 0)
    return sort_cells(cells, n_unsorted, lane.low, lane.high, 32), end.value


def make_cell(rank: Array, row: Any) -> Int[Array, ""]:
    """A cell is one row's rank in one feature, in an integer that orders by rank."""
    return rank.astype(jnp.int64) << 32 | jnp.asarray(row).astype(jnp.uint32)


def rank_of(cell: Array) -> Int[Array, ""]:
    return (cell >> 32).astype(jnp.int32)


def row_of(cell: Array) -> Int[Array, ""]:
    return cell.astype(jnp.int32)


def sort_cells(cells: Buffer, n: Array, low: Any, high: Any, shift: int) -> Int[Array, ""]:
    """Order the first `n` cells, all distinct, by `cell >> shift`, which runs from `low` to `high`.

    Returns where they then start.
    """
    spare, few = len(cells) // 2, n <= _FEW

    @when(few & (n > 1))
    def by_comparison() -> None:
        # A cell's place is the number of smaller ones: quadratic, but with no branch.
        window, smaller = cells.block(0, _FEW), Variable(0, jnp.int64, (_FEW,))

        @loop(n)
        def _(i: Array) -> None:
            smaller.value += cells[i] < window

        places = Buffer(smaller.value)

        @loop(n)
        def _(i: Array) -> None:
            cells[spare + places[i]] = cells[i]

    n_bits = 64 - lax.clz(jnp.asarray(high - low, jnp.int64)).astype(jnp.int32)
    n_passes = jnp.where(few, 0, (n_bits + _DIGIT_BITS - 1) // _DIGIT_BITS)

    @loop(n_passes)
    def by_digit(turn: Array) -> None:
        source = (turn & 1) * spare
        target, width = spare - source, lax.div(n_bits - 1, n_passes | few) + 1
        starts, total = Buffer.zeros(2**_DIGIT_BITS), Variable(0)

        def digit(cell: Array) -> Array:
            rest = ((cell >> shift) - low) >> (turn * width & 63)
            return rest.astype(jnp.int32) & ((1 << (width & 31)) - 1)

        @loop(n)
        def count(i: Array) -> None:
            starts.add(digit(cells[source + i]), 1)

        @loop(1 << width)
        def accumulate(d: Array) -> None:
            size = starts[d]
            starts[d] = total.value
            total.value += size

        @loop(n)
        def move(i: Array) -> None:
            cell = cells[source + i]
            place = starts[digit(cell)]
            starts[digit(cell)], cells[target + place] = place + 1, cell

    return jnp.where(few, n > 1, n_passes & 1) * spare
