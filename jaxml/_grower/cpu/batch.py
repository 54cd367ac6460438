"""Drawn features that are searched together, so that each one's best cut bounds the others'."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._grower.cpu.memory import POSITIONS, Memory, count_planes
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.rules import SummedNode
from jaxml._kernel import VECTOR, Buffer, Variable, for_vectors, load, store
from jaxml._numerics import bit_length

MOST_LANES = 62
COARSE = 1 << MOST_LANES
SPARE_BINS = 4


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

    def bin_of(self, rank: Array) -> Array:
        return ((rank - (self.low + 1)) >> (self.shift & 31)) + (self.first_bin + 1)


class Bins(NamedTuple):
    """Scratch for one batch at a time. A bin's edge is the cut just below it."""

    lanes: Lane
    tag: Buffer
    """Zero in a first bin. Otherwise the sign bit, the lane's bit, and with a shift `COARSE`."""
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
        kinds = "int64", "int64", "float64", "float64", "float64", "int64"
        return cls(lanes, *(Buffer.zeros(size, kind) for kind in kinds))


def _in_whole_vectors(n: Array) -> Int[Array, ""]:
    return (n + VECTOR - 1) & -VECTOR


class Batch:
    """Lanes, with their ranks and their bins end to end."""

    def __init__(self, rows: NodeRows, node: SummedNode, bins: Bins) -> None:
        self.rows, self.node, self.bins = rows, node, bins
        self.memory, self.rules = rows.memory, rows.rules
        self.sparse = self.rules.table.sparse is not None
        first = _in_whole_vectors(node.size) if self.sparse else 0
        self.n_lanes, self.n_ranks, self.n_bins = Variable(0), Variable(first), Variable(SPARE_BINS)
        self.compares = node.size <= (0 if self.rules.layout.medians else VECTOR)
        """In so small a node each row has a bin of its own, whose totals come from comparisons."""
        self.counts_rows = self.rules.params.min_samples_leaf > 1
        self.n_channels = rows.n_channels + count_planes(self.rules.layout) - rows.width
        """The histogram has the node's channels, and then one for each further plane."""
        room = lax.div(jnp.int32(len(self.memory.histogram)), jnp.int32(self.n_channels))
        self.most_bins = (jnp.minimum(room, len(bins.tag) - VECTOR) & -VECTOR) - 1
        self.node_bits = self._bits(node.size)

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
            & (self.n_bins.value + jnp.maximum(1 << self.node_bits[1], VECTOR) < self.most_bins)
            & (self.n_ranks.value + self.node.size + VECTOR <= len(self.memory.ranks))
        )

    def add(self, lane: Lane) -> None:
        """Take a lane whose ranks lie after the earlier ones', and give it bins."""
        bits, (_, size) = bit_length(lane.high - lane.low - 1), self.rows_of(lane)
        coarse_bits, fine_bits = self._bits(size) if self.sparse else self.node_bits
        shift = jnp.where((bits <= fine_bits) | self.compares, 0, bits - coarse_bits)
        if self.rules.layout.medians:
            # Totals say nothing about medians, so one bin takes all the rows.
            shift = jnp.maximum(bits, 1)
        n_bins = ((lane.high - lane.low - 1) >> (shift & 31)) + 2
        n_bins = jnp.where(self.compares, size, n_bins)
        lane = lane._replace(shift=shift, first_bin=self.n_bins.value, n_bins=n_bins)
        store(self.bins.lanes, self.n_lanes.value, lane)
        tag = jnp.int64(1) << (self.n_lanes.value & 63) | (shift > 0) * COARSE | -(2**63)
        for_vectors(lane.n_bins)(lambda at: self.bins.tag.set_block(lane.first_bin + at, tag))
        self.bins.tag[lane.first_bin] = tag * self.compares
        self.n_lanes.value += 1
        self.n_ranks.value += _in_whole_vectors(size)
        self.n_bins.value += lane.n_bins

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
