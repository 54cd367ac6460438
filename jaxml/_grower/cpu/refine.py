"""Scoring exactly the cuts of the live bins, and choosing among those that tie."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from jaxml._grower.cpu.batch import Batch, Lane
from jaxml._grower.cpu.cells import make_cell, rank_of, row_of, sort_cells
from jaxml._grower.rules import lowest_tie
from jaxml._numerics import signed_key
from jaxml._runtime import VECTOR, Buffer, Variable, loop, when

_SLOTS = 64
_RANK_BITS = 28


class Choice(NamedTuple):
    found: Bool[Array, ""]
    draw: Int[Array, ""]
    above: Int[Array, ""]
    missing_left: Bool[Array, ""]


class Contenders:
    """For each score that may yet tie with the best, the first cut to have it.

    At most 33 floats tie, and they are consecutive, so a score's last six bits name its slot.
    """

    def __init__(self) -> None:
        self.top = Variable(-jnp.inf, jnp.float64)
        self.scores = Buffer(jnp.full(_SLOTS, -jnp.inf))
        self.cuts = Buffer.zeros(_SLOTS, jnp.int64)

    def offer(self, score: Array, lane: Lane, above: Array) -> None:
        @when((score >= lowest_tie(self.top.value)) & (score > -jnp.inf))
        def _() -> None:
            slot = signed_key(score) & (_SLOTS - 1)
            cut = (lane.draw.astype(jnp.int64) << _RANK_BITS | above) << 1 | lane.missing_left
            earlier = jnp.where(self.scores[slot] == score, self.cuts[slot], cut)
            self.scores[slot], self.cuts[slot] = score, jnp.minimum(cut, earlier)
            self.top.value = jnp.where(score > self.top.value, score, self.top.value)

    def winner(self) -> Choice:
        def tied(at: int) -> Array:
            ties = self.scores.block(at) >= lowest_tie(self.top.value)
            return jnp.where(ties, self.cuts.block(at), 2**62)

        cut = jnp.minimum(tied(0), tied(VECTOR)).min()
        draw, above = cut >> (_RANK_BITS + 1), cut >> 1 & (2**_RANK_BITS - 1)
        found = self.top.value > -jnp.inf
        return Choice(found, draw.astype(jnp.int32), above.astype(jnp.int32), cut & 1 == 1)


def refine(batch: Batch, lane: Lane, contenders: Contenders) -> None:
    """Offer every cut at the edge of one of the lane's live bins, or inside one."""
    memory, rows, node = batch.memory, batch.rows, batch.node
    coarse = (lane.shift > 0).astype(jnp.int32)
    first, n = _live_cells(batch, lane)
    current, n_right, right_weight = Variable(-1), Variable(0), Variable(0, jnp.int64)

    @loop(n)
    def from_the_top(i: Array) -> None:
        cell, below = memory.cells[first + n - 1 - i], memory.cells[first + n - 2 - i]
        rank, at = rank_of(cell), lane.bin_of(rank_of(cell))

        @when(at != current.value)
        def enter_bin() -> None:
            def right(channel: Any) -> Array:
                return memory.histogram[batch.right_of(channel, at + coarse)]

            current.value, n_right.value = at, right(rows.n_channels)
            right_weight.value = rows.start_cut(node, right)

        rows.move_right(node, row_of(cell), coarse)
        right_weight.value += memory.amounts[row_of(cell) * rows.width] * coarse
        n_right.value += coarse
        counted = jnp.where(batch.counts_rows, n_right.value, 1)
        is_cut = ((i == n - 1) | (rank_of(below) != rank)) & (rank != lane.no_cut)

        @when(is_cut & batch.rules.allows(node, counted, right_weight.value))
        def _() -> None:
            contenders.offer(rows.score(node, right_weight.value), lane, rank)


def _live_cells(batch: Batch, lane: Lane) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """The start and number of the live bins' cells, in order. A bin of one rank gives one cell."""
    cells, live, end = batch.memory.cells, batch.bins.live, Variable(lane.first_cell)

    @loop(jnp.where(lane.shift > 0, lane.n_cells, 0))
    def pick(i: Array) -> None:
        cell = cells[end.value] = cells[lane.first_cell + i]
        end.value += live[lane.bin_of(rank_of(cell))] != 0

    @loop(jnp.where(lane.shift > 0, 0, lane.n_bins))
    def list_edges(i: Array) -> None:
        cells[end.value] = make_cell(lane.low + i, 0)
        end.value += live[lane.first_bin + i] != 0

    n = end.value - lane.first_cell
    n_unsorted = jnp.where(lane.shift > 0, n, 0)
    return sort_cells(cells, lane.first_cell, n_unsorted, lane.low, lane.high, 32), n
