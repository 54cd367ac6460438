"""Drawn features that are searched together, so that each one's best cut bounds the others'."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._grower.cpu.memory import POSITIONS, Memory, count_planes
from jaxml._grower.cpu.rows import NodeRows, inside
from jaxml._grower.rules import SummedNode
from jaxml._kernel import (
    AT_ONCE,
    VECTOR,
    Buffer,
    Variable,
    as_bits,
    for_vectors,
    in_whole_vectors,
    load,
    lowest_bit,
    store,
    vectorised,
)
from jaxml._numerics import bit_length

MOST_LANES = 62
COARSE = 1 << MOST_LANES
SPARE_BINS = 4
_NO_RANK = 2**31 - 1
_LOCAL_TOTALS = 256
"""A bin for each row pays while a lane's rows times its channels are about this many."""


class Lane(NamedTuple):
    """One drawn feature in one node, with its missing values on one side.

    Its lowest rank has the first bin to itself, and lies left of every cut. A cut is known by the
    lowest rank on its right.
    """

    draw: Int[Array, ""]
    missing_left: Int[Array, ""]
    first_rank: Int[Array, ""]
    """Where its ranks start in `memory.ranks`."""
    size: Int[Array, ""]
    low: Int[Array, ""]
    high: Int[Array, ""]
    shift: Int[Array, ""]
    """Each later bin holds `2 ** shift` ranks."""
    first_bin: Int[Array, ""]
    n_bins: Int[Array, ""]
    is_local: Int[Array, ""]
    """Whether each rank has given way to the number of lower rows. The ranks follow those."""

    def bin_of(self, rank: Array) -> Array:
        return ((rank - (self.low + 1)) >> (self.shift & 31)) + (self.first_bin + 1)


class Bins(NamedTuple):
    """Scratch for one batch at a time. A bin's edge is the cut just below it."""

    lanes: Lane
    tag: Buffer
    """Zero in a first bin. Otherwise the lane's bit, and with a shift `COARSE`."""
    goes_on: Buffer
    """Zero in a first bin, and otherwise all ones."""
    right_weight: Buffer
    left_gain: Buffer
    right_gain: Buffer
    score: Buffer
    live: Buffer
    """Not zero if the best cut could lie at the bin's edge or inside it."""

    @classmethod
    def new(cls, memory: Memory) -> "Bins":
        size = min(POSITIONS, len(memory.histogram) // 4)
        lanes = Lane._make(Buffer.zeros(64) for _ in Lane._fields)
        kinds = "int64", "int64", "int64", "float64", "float64", "float64", "int64"
        return cls(lanes, *(Buffer.zeros(size, kind) for kind in kinds))


class Batch:
    """Lanes, with their ranks and their bins end to end."""

    def __init__(self, rows: NodeRows, node: SummedNode, bins: Bins) -> None:
        self.rows, self.node, self.bins = rows, node, bins
        self.memory, self.rules = rows.memory, rows.rules
        self.sparse = self.rules.table.sparse is not None
        first = in_whole_vectors(node.size) if self.sparse else 0
        self.n_lanes, self.n_ranks, self.n_bins = Variable(0), Variable(first), Variable(SPARE_BINS)
        self.counts_rows = self.rules.params.min_samples_leaf > 1
        self.n_channels = rows.n_channels + count_planes(self.rules.layout) - rows.width
        """The histogram has the node's channels, and then one for each further plane."""
        room = lax.div(jnp.int32(len(self.memory.histogram)), jnp.int32(self.n_channels))
        self.most_bins = (jnp.minimum(room, len(bins.tag) - VECTOR) & -VECTOR) - 1
        self.node_bits = self._bits(node.size)
        most = jnp.maximum(
            _LOCAL_TOTALS >> (bit_length(rows.n_channels + jnp.int32(1)) & 31), VECTOR
        )
        self.most_local = jnp.minimum(jnp.minimum(most, self.most_bins - SPARE_BINS - 2), node.size)
        """A lane of up to so many rows gets a bin for each."""

    def _bits(self, size: Array) -> tuple[Int[Array, ""], Int[Array, ""]]:
        """How many bits number a lane's bins if they are coarse, and at most if they are not."""
        # A bin costs time for each channel, and a coarse one leaves more cells to sort. Bins of one
        # rank need no sort, which is worth having more of them.
        bits = jnp.clip(bit_length(size) - bit_length(jnp.int32(self.rows.n_channels) + 1), 3, 9)
        fit = bit_length(self.most_bins - SPARE_BINS - 2) - 1
        return jnp.minimum(bits, fit), jnp.minimum(bits + 1, fit)

    def has_room(self) -> Bool[Array, ""]:
        """Whether one more lane would fit."""
        return (
            (self.n_lanes.value < MOST_LANES)
            & (
                self.n_bins.value + jnp.maximum(1 << self.node_bits[1], self.most_local)
                < self.most_bins
            )
            & (
                self.n_ranks.value + self.node.size + self.most_local + 2 * VECTOR
                <= len(self.memory.ranks)
            )
        )

    def add(self, lane: Lane) -> None:
        """Take a lane whose ranks lie after the earlier ones', and give it bins."""
        size = self.rows_of(lane)[1]
        if not self.rules.layout.medians:
            is_local = (size <= self.most_local) & (lane.high - lane.low > size)
            self._localise(lane.first_rank, size, only_if=is_local)
            low, high = jnp.where(is_local, 0, lane.low), jnp.where(is_local, size - 1, lane.high)
            lane = lane._replace(low=low, high=high, is_local=is_local.astype(jnp.int32))
        bits = bit_length(lane.high - lane.low - 1)
        coarse_bits, fine_bits = self._bits(size) if self.sparse else self.node_bits
        shift = jnp.where((bits <= fine_bits) | (lane.is_local > 0), 0, bits - coarse_bits)
        if self.rules.layout.medians:
            # Totals say nothing about medians, so one bin takes all the rows.
            shift = jnp.maximum(bits, 1)
        n_bins = ((lane.high - lane.low - 1) >> (shift & 31)) + 2
        lane = lane._replace(shift=shift, first_bin=self.n_bins.value, n_bins=n_bins)
        store(self.bins.lanes, self.n_lanes.value, lane)
        tag = jnp.int64(1) << (self.n_lanes.value & 63) | (shift > 0) * COARSE

        @for_vectors(lane.n_bins)
        def _(at: Array) -> None:
            self.bins.tag.set_block(lane.first_bin + at, tag)
            self.bins.goes_on.set_block(lane.first_bin + at, -1)

        self.bins.tag[lane.first_bin] = self.bins.goes_on[lane.first_bin] = 0
        self.n_lanes.value += 1
        self.n_ranks.value += in_whole_vectors(size) << (lane.is_local & 1)
        self.n_bins.value += lane.n_bins

    def _localise(self, first: Array, size: Array, only_if: Array) -> None:
        """Compare all pairs of rows, which for a few costs less than bins that need refining."""
        ranks, kept = self.memory.ranks, first + in_whole_vectors(size)

        @for_vectors(size, only_if=only_if)
        def keep(at: Array) -> None:
            own = vectorised(lambda: jnp.where(inside(at, size), ranks.block(first + at), _NO_RANK))
            ranks.set_block(kept + at, own)

        @for_vectors(size, only_if=only_if)
        def count_lower(at: Array) -> None:
            own, n_lower = vectorised(lambda: ranks.block(first + at)), Variable(0, shape=(VECTOR,))

            @for_vectors(size, AT_ONCE)
            def _(others: Array) -> None:
                def with_these() -> Int[Array, " rows"]:
                    are_lower = (rank < own for rank in ranks.elements(kept + others, AT_ONCE))
                    return sum((flags.astype(jnp.int32) for flags in are_lower), n_lower.value)

                n_lower.value = vectorised(with_these)

            ranks.set_block(first + at, n_lower.value)

    def rank_of_bin(self, lane: Lane, place: Array) -> Int[Array, ""]:
        """In a lane with no shift. `place` counts from its first bin."""
        ranks, size, rank = self.memory.ranks, self.rows_of(lane)[1], Variable(lane.low + place)

        @for_vectors(size, only_if=lane.is_local)
        def _(at: Array) -> None:
            start = lane.first_rank + at
            found = vectorised(lambda: as_bits((ranks.block(start) == place) & inside(at, size)))
            kept = ranks[start + in_whole_vectors(size) + lowest_bit(found)]
            rank.value = jnp.where(found != 0, kept, rank.value)

        return rank.value

    def rows_of(self, lane: Lane) -> tuple[Any, Int[Array, ""]]:
        """Where a lane's rows start among the amounts, and their number."""
        return (lane.first_rank, lane.size) if self.sparse else (0, self.node.size)

    def lane(self, number: Array) -> Lane:
        return load(self.bins.lanes, number)

    @property
    def pitch(self) -> Int[Array, ""]:
        """The bins of one channel: whole vectors, with at least one empty bin after the lanes'."""
        return (self.n_bins.value + VECTOR) & -VECTOR

    def right_of(self, channel: Any, first_bin: Any) -> Int[Array, ""]:
        """Where the histogram holds a channel's total over a lane's bins from this one on."""
        return channel * self.pitch + first_bin
