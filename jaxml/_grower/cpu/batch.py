"""Drawn features that are searched together, so that each one's best cut bounds the others'."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._grower.cpu.cells import spare_start
from jaxml._grower.cpu.memory import POSITIONS, Memory
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.frontier import SummedNode
from jaxml._numerics import bit_length
from jaxml._runtime import VECTOR, Buffer, Variable, load, store

MOST_LANES = 63


class Lane(NamedTuple):
    """One drawn feature in one node, with its missing values on one side.

    Rows that lie left of every cut have no cell: those of rank zero, which fill a sparse column,
    and the missing ones if they go left. A cut is known by the lowest rank on its right.
    """

    draw: Int[Array, ""]
    missing_left: Int[Array, ""]
    first_cell: Int[Array, ""]
    n_cells: Int[Array, ""]
    low: Int[Array, ""]
    high: Int[Array, ""]
    no_cut: Int[Array, ""]
    """`low` if no row with a value lies left of it, and otherwise a rank that no cell has."""
    shift: Int[Array, ""]
    """A bin holds `2 ** shift` ranks."""
    first_bin: Int[Array, ""]

    @property
    def n_bins(self) -> Int[Array, ""]:
        return ((self.high - self.low) >> (self.shift & 31)) + 1

    def bin_of(self, rank: Array) -> Int[Array, ""]:
        return self.first_bin + ((rank - self.low) >> (self.shift & 31))


class Batch:
    """Lanes, with their cells and their bins end to end. An empty bin closes each lane."""

    def __init__(self, rows: NodeRows, node: SummedNode, bins: "Bins") -> None:
        self.rows, self.node, self.bins = rows, node, bins
        self.memory, self.rules = rows.memory, rows.rules
        self.n_lanes, self.n_cells, self.n_bins = Variable(0), Variable(0), Variable(0)
        self.counts_rows = self.rules.params.min_samples_leaf > 1
        """Whether the histogram has one more channel, for the number of rows."""
        self.n_channels = rows.n_channels + self.counts_rows.astype(jnp.int32)
        room = lax.div(jnp.int32(len(self.memory.histogram) - VECTOR), self.n_channels)
        self.most_bins = jnp.minimum(room, len(bins.lane) - 2 * VECTOR)

    def _bin_bits(self, n_cells: Array) -> Int[Array, ""]:
        """A bin costs time for each channel, and a coarse one leaves more cells to sort."""
        bits = (
            bit_length(n_cells) - TUNE[0] - (bit_length(jnp.asarray(self.rows.n_channels) + 1) >> 1)
        )
        return jnp.clip(bits, TUNE[1], TUNE[2])

    def _most_bits(self, n_cells: Array) -> Int[Array, ""]:
        """Bins of one rank need no sort, which is worth having more of them."""
        bits = jnp.maximum(self._bin_bits(n_cells) + TUNE[3], TUNE[4])
        return jnp.minimum(bits, bit_length(self.most_bins - 1) - 1)

    def room_left(self) -> Callable[[], Bool[Array, ""]]:
        """A test of whether one more lane would fit."""
        size = self.node.size
        last_bin = self.most_bins - (1 << self._most_bits(size))
        last_cell = spare_start(self.memory.cells, size) - 2 * size - 1
        return lambda: (
            (self.n_lanes.value < MOST_LANES)
            & (self.n_bins.value < last_bin)
            & (self.n_cells.value < last_cell)
        )

    def add(self, lane: Lane) -> None:
        """Take a lane whose cells lie after the earlier ones', and give it bins."""
        bits, most = bit_length(lane.high - lane.low), self._most_bits(lane.n_cells)
        shift = jnp.where(bits <= most, 0, bits - jnp.minimum(self._bin_bits(lane.n_cells), most))
        lane = lane._replace(shift=shift, first_bin=self.n_bins.value)
        store(self.bins.lanes, self.n_lanes.value, lane)
        self.n_lanes.value += 1
        self.n_cells.value += lane.n_cells + 1
        self.n_bins.value += lane.n_bins + 1

    def lane(self, number: Array) -> Lane:
        return load(self.bins.lanes, number)

    def right_of(self, channel: Any, first_bin: Array) -> Int[Array, ""]:
        """Where the histogram holds a channel's total over a lane's bins from this one on."""
        return channel * self.n_bins.value + first_bin


import os

TUNE = [int(x) for x in os.environ.get("TUNE", "1,3,9,1,4").split(",")]


class Bins(NamedTuple):
    """Scratch for one batch at a time. A bin's edge is the cut just below it."""

    lanes: Lane
    lane: Buffer
    """The lane's bit, and the sign bit if its bins hold several ranks. Zero in a closing bin."""
    own_gain: Buffer
    """The sum of its rows' own gains. Zero between batches."""
    right_weight: Buffer
    left_gain: Buffer
    right_gain: Buffer
    score: Buffer
    live: Buffer
    """Not zero if the best cut could lie at the bin's edge or inside it."""

    @classmethod
    def new(cls, memory: Memory) -> "Bins":
        size = min(POSITIONS, len(memory.histogram) // 4)
        lanes = Lane(*(Buffer.zeros(MOST_LANES + 1) for _ in Lane._fields))
        kinds = "int64", "float64", "int64", "float64", "float64", "float64", "int64"
        return cls(lanes, *(Buffer.zeros(size, kind) for kind in kinds))
