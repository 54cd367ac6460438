"""Counting a batch's cells into bins."""

import jax.numpy as jnp
from jax import Array

from jaxml._grower.cpu.batch import Batch
from jaxml._grower.cpu.cells import rank_of, row_of
from jaxml._runtime import Variable, for_vectors, loop


def count_bins(batch: Batch) -> None:
    """Fill the histogram with the totals on the right of each bin's edge."""
    memory, bins, rows, n_bins = batch.memory, batch.bins, batch.rows, batch.n_bins.value

    @loop(batch.n_lanes.value)
    def _(number: Array) -> None:
        lane = batch.lane(number)

        @loop(lane.n_cells)
        def add_up(i: Array) -> None:
            cell = memory.cells[lane.first_cell + i]
            at = lane.bin_of(rank_of(cell))
            rows.add_row(row_of(cell), memory.histogram, at, n_bins)
            if memory.gains is not None:
                bins.own_gain.add(at, memory.gains[row_of(cell)])

        @loop(jnp.where(batch.counts_rows, lane.n_cells, 0))
        def count_rows(i: Array) -> None:
            at = lane.bin_of(rank_of(memory.cells[lane.first_cell + i]))
            memory.histogram.add(batch.right_of(rows.n_channels, at), 1)

        tag = jnp.int64(1) << (number & 63) | jnp.where(lane.shift > 0, jnp.int64(-(2**63)), 0)
        for_vectors(lane.n_bins)(lambda at: bins.lane.set_block(lane.first_bin + at, tag))
        bins.lane[lane.first_bin + lane.n_bins] = 0

    @loop(batch.n_channels)
    def _(channel: Array) -> None:
        total, first = Variable(0, jnp.int64), batch.right_of(channel, 0)

        @loop(n_bins)
        def accumulate(i: Array) -> None:
            at = n_bins - 1 - i
            total.value = jnp.where(
                bins.lane[at] == 0, 0, total.value + memory.histogram[first + at]
            )
            memory.histogram[first + at] = total.value


def clear_bins(batch: Batch) -> None:
    histogram, n_bins = batch.memory.histogram, batch.n_bins.value
    for_vectors(n_bins * batch.n_channels)(lambda at: histogram.set_block(at, 0))
    if batch.memory.gains is not None:
        for_vectors(n_bins)(lambda at: batch.bins.own_gain.set_block(at, 0))
