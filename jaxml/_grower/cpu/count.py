"""Counting a batch's rows into bins."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._grower.cpu.batch import SPARE_BINS, Batch, Lane
from jaxml._grower.cpu.memory import AT_ONCE, count_planes
from jaxml._grower.cpu.rows import inside
from jaxml._runtime import VECTOR, Variable, for_vectors, loop, vectorised, when

_FEW_TOTALS = 5
"""Up to this many totals are found faster by a pass over the rows for each."""


def count_bins(batch: Batch) -> None:
    """Fill the histogram with the totals on the right of each bin's edge."""
    rows, layout = batch.rows, batch.rules.layout

    batch.bins.tag.set_block(batch.n_bins.value, 0)

    @loop((rows.n_channels + batch.counts_rows.astype(jnp.int32)) * batch.compares)
    def _(channel: Array) -> None:
        loop(batch.n_lanes.value)(lambda number: _compare(batch, channel, batch.lane(number)))

    @loop(batch.n_lanes.value * ~batch.compares)
    def _(number: Array) -> None:
        lane = batch.lane(number)

        @loop(jnp.int32(count_planes(layout)))
        def _(plane: Array) -> None:
            further = jnp.where(plane == rows.width, batch.counts_rows, lane.shift > 0)
            when((plane < rows.width) | further)(lambda: _add_plane(batch, lane, plane))

    @loop(batch.n_channels * ~batch.compares)
    def _(channel: Array) -> None:
        in_use = batch.counts_rows | (channel != rows.n_channels)
        _accumulate(batch, channel, batch.pitch * in_use)


def _add_plane(batch: Batch, lane: Lane, plane: Array) -> None:
    """Add up one of the rows' amounts by bin, and by group if they have groups."""
    memory, rows, pitch = batch.memory, batch.rows, batch.pitch
    (start, size), is_statistic = batch.rows_of(lane), plane < rows.width
    first = batch.right_of(jnp.where(is_statistic, plane, rows.n_channels - rows.width + plane), 0)
    n_groups = 1 if memory.groups is None else jnp.where(is_statistic, rows.n_channels, 1)

    def slots(at: Array) -> Int[Array, " rows"]:
        # The first bin's total is never needed. Spreading its rows over the spare bins keeps each
        # addition of a sparse column from waiting for the one before.
        rank, spare = memory.ranks.block(lane.first_rank + at), lax.iota(jnp.int32, VECTOR)
        slot = first + jnp.where(rank == lane.low, spare & (SPARE_BINS - 1), lane.bin_of(rank))
        if memory.groups is None:
            return slot
        return slot + memory.groups.block(start + at) * (pitch * is_statistic)

    for_vectors(size)(lambda at: memory.slots.set_block(at, lambda: slots(at)))
    few = (lane.n_bins == 2) & (n_groups <= _FEW_TOTALS)

    @loop(n_groups * few)
    def by_total(group: Array) -> None:
        slot, total = first + group * pitch + lane.first_bin + 1, Variable(0, jnp.int64, (VECTOR,))

        def own(at: Array) -> Int[Array, " rows"]:
            amounts = memory.amounts.block(rows.place(plane, start + at))
            return amounts & -(memory.slots.block(at) == slot).astype(jnp.int64)

        @for_vectors(size)
        def _(at: Array) -> None:
            total.value = vectorised(lambda: total.value + own(at))

        memory.histogram[slot] = total.value.sum()

    rows.add_up(plane, memory.slots, memory.histogram, size * ~few, start)


def _accumulate(batch: Batch, channel: Array, n_bins: Array) -> None:
    """Running totals from the right, which start again at each lane's first bin."""
    histogram, tags, total = batch.memory.histogram, batch.bins.tag, Variable(0, jnp.int64)

    @for_vectors(n_bins, AT_ONCE)
    def _(done: Array) -> None:
        at = n_bins - AT_ONCE - done
        first, totals = batch.right_of(channel, at), {}
        own, tag = histogram.block(first, AT_ONCE), tags.block(at, AT_ONCE)
        for i in reversed(range(AT_ONCE)):
            totals[i] = total.value = (total.value + own[i]) & (tag[i] >> 63)
        histogram.set_each(AT_ONCE, lambda i: (first & -AT_ONCE | i, totals[i]))


def _compare(batch: Batch, channel: Array, lane: Lane) -> None:
    """Give each row's bin the total of the rows that rank no lower than it."""
    memory, rows, total = batch.memory, batch.rows, Variable(0, jnp.int64, (VECTOR,))
    (start, size), is_statistic = batch.rows_of(lane), channel < rows.n_channels
    plane = jnp.where(is_statistic, channel * (memory.groups is None), rows.width)
    own = vectorised(lambda: memory.ranks.block(lane.first_rank).astype(jnp.int64))

    @loop(size)
    def _(i: Array) -> None:
        rank = memory.ranks[lane.first_rank + i]
        if memory.groups is not None:
            rank = jnp.where((memory.groups[start + i] == channel) | ~is_statistic, rank, -1)
        total.value += jnp.where(own <= rank, memory.amounts[rows.place(plane, start + i)], 0)

    is_cut = (own > lane.low) & inside(jnp.int32(0), size)
    memory.histogram.set_block(
        batch.right_of(channel, lane.first_bin), jnp.where(is_cut, total.value, 0)
    )


def clear_bins(batch: Batch) -> None:
    histogram = batch.memory.histogram
    for_vectors(batch.pitch * batch.n_channels)(lambda at: histogram.set_block(at, 0))
