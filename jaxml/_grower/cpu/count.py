"""Counting a batch's rows into bins.

The histogram has a run of bins for each channel. After the node's own channels come one that
counts rows and, if bounds need it, one that adds up the rows' own gains. In the end each bin holds
the total over itself and its lane's later bins, which is the total on the right of its edge.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._grower.cpu.batch import SPARE_BINS, Batch, Lane
from jaxml._grower.cpu.memory import AT_ONCE, Memory, count_planes
from jaxml._grower.cpu.rows import inside
from jaxml._kernel import VECTOR, Variable, for_vectors, loop, vectorised, when

_FEW_TOTALS = 5
"""Up to this many totals are found faster by a pass over the rows for each."""


def count_bins(batch: Batch) -> None:
    rows = batch.rows
    batch.bins.tag.set_block(batch.n_bins.value, 0)

    @loop(rows.n_channels + batch.counts_rows.astype(jnp.int32), only_if=batch.compares)
    def by_comparing(channel: Array) -> None:
        loop(batch.n_lanes.value)(lambda number: _compare(batch, channel, batch.lane(number)))

    @loop(batch.n_lanes.value, only_if=~batch.compares)
    def by_bins(number: Array) -> None:
        lane = batch.lane(number)

        @loop(jnp.int32(count_planes(batch.rules.layout)))
        def _(plane: Array) -> None:
            is_statistic, is_count = plane < rows.width, plane == rows.width
            # Only a bin of several ranks is bounded by its rows' own gains.
            is_needed = is_statistic | jnp.where(is_count, batch.counts_rows, lane.shift > 0)
            when(is_needed)(lambda: _add_plane(batch, lane, plane))

    @loop(batch.n_channels, only_if=~batch.compares)
    def _(channel: Array) -> None:
        _accumulate(batch, channel, only_if=batch.counts_rows | (channel != rows.n_channels))


def _add_plane(batch: Batch, lane: Lane, plane: Array) -> None:
    """Add up one of the rows' amounts by bin. A class's weight goes to that class's channel."""
    memory, rows, pitch = batch.memory, batch.rows, batch.pitch
    (start, size), is_statistic = batch.rows_of(lane), plane < rows.width
    channel = jnp.where(is_statistic, plane, rows.n_channels + (plane - rows.width))
    first = batch.right_of(channel, 0)

    def slots(at: Array) -> Int[Array, " rows"]:
        # The first bin's total is never needed. Spreading its rows over the spare bins keeps each
        # addition of a sparse column from waiting for the one before.
        rank, spare = memory.ranks.block(lane.first_rank + at), lax.iota(jnp.int32, VECTOR)
        slot = first + jnp.where(rank == lane.low, spare & (SPARE_BINS - 1), lane.bin_of(rank))
        if memory.groups is None:
            return slot
        return slot + memory.groups.block(start + at) * (pitch * is_statistic)

    for_vectors(size)(lambda at: memory.slots.set_block(at, lambda: slots(at)))
    n_groups = 1 if memory.groups is None else jnp.where(is_statistic, rows.n_channels, 1)
    are_few = (lane.n_bins == 2) & (n_groups <= _FEW_TOTALS)

    @loop(n_groups, only_if=are_few)
    def by_total(group: Array) -> None:
        slot = first + group * pitch + lane.first_bin + 1
        memory.histogram[slot] = _total_at(memory, slot, rows.place(plane, start), size)

    rows.add_up(plane, memory.slots, memory.histogram, size, start, only_if=~are_few)


def _total_at(memory: Memory, slot: Array, first_amount: Array, size: Array) -> Int[Array, ""]:
    """Of the amounts of the rows that have this slot."""
    total = Variable(0, jnp.int64, (VECTOR,))

    def own(at: Array) -> Int[Array, " rows"]:
        all_ones_if_own = -(memory.slots.block(at) == slot).astype(jnp.int64)
        return memory.amounts.block(first_amount + at) & all_ones_if_own

    @for_vectors(size)
    def _(at: Array) -> None:
        total.value = vectorised(lambda: total.value + own(at))

    return total.value.sum()


def _accumulate(batch: Batch, channel: Array, only_if: Array) -> None:
    """Running totals from the right, which start again at each lane's first bin."""
    histogram, total, pitch = batch.memory.histogram, Variable(0, jnp.int64), batch.pitch

    @for_vectors(pitch, AT_ONCE, only_if)
    def _(done: Array) -> None:
        at = pitch - AT_ONCE - done
        first, totals = batch.right_of(channel, at), {}
        own, tag = histogram.block(first, AT_ONCE), batch.bins.tag.block(at, AT_ONCE)
        for i in reversed(range(AT_ONCE)):
            all_ones_unless_first = tag[i] >> 63
            totals[i] = total.value = (total.value + own[i]) & all_ones_unless_first
        # This is `first + i`, in a form that needs no bounds check for each.
        histogram.set_each(AT_ONCE, lambda i: (first & -AT_ONCE | i, totals[i]))


def _compare(batch: Batch, channel: Array, lane: Lane) -> None:
    """In a tiny node, give each row's bin the total of the rows that rank no lower than it."""
    memory, rows, total = batch.memory, batch.rows, Variable(0, jnp.int64, (VECTOR,))
    (start, size), is_count = batch.rows_of(lane), channel == rows.n_channels
    # With groups, every channel adds up the same plane: the rows' weights.
    plane = jnp.where(is_count, rows.width, channel if memory.groups is None else 0)
    own = vectorised(lambda: memory.ranks.block(lane.first_rank).astype(jnp.int64))

    @loop(size)
    def _(i: Array) -> None:
        rank = memory.ranks[lane.first_rank + i]
        if memory.groups is not None:  # A row of another class lies right of no cut.
            rank = jnp.where((memory.groups[start + i] == channel) | is_count, rank, -1)
        total.value += jnp.where(own <= rank, memory.amounts[rows.place(plane, start + i)], 0)

    is_cut = (own > lane.low) & inside(jnp.int32(0), size)
    totals = jnp.where(is_cut, total.value, 0)
    memory.histogram.set_block(batch.right_of(channel, lane.first_bin), totals)


def clear_bins(batch: Batch) -> None:
    histogram = batch.memory.histogram
    for_vectors(batch.pitch * batch.n_channels)(lambda at: histogram.set_block(at, 0))
