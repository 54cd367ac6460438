"""Counting a batch's rows into bins.

The histogram has a run of bins for each channel. After the node's own channels come one that
counts rows and, if bounds need it, one that adds up the rows' own gains. In the end each bin holds
the total over itself and its lane's later bins, which is the total on the right of its edge.
"""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._grower.cpu.batch import SPARE_BINS, Batch, Lane
from jaxml._grower.cpu.memory import Memory, count_planes
from jaxml._kernel import (
    AT_ONCE,
    VECTOR,
    Variable,
    for_vectors,
    in_whole_vectors,
    loop,
    vectorised,
    when,
)

_FEW_TOTALS = 5
"""Up to this many totals are found faster by a pass over the rows for each."""


def count_bins(batch: Batch) -> None:
    rows = batch.rows
    batch.bins.tag.set_block(batch.n_bins.value, 0)
    batch.bins.goes_on.set_block(batch.n_bins.value, 0)

    @loop(batch.n_lanes.value)
    def _(number: Array) -> None:
        lane = batch.lane(number)

        @loop(jnp.int32(count_planes(batch.rules.layout)))
        def _(plane: Array) -> None:
            is_statistic, is_count = plane < rows.width, plane == rows.width
            # Only a bin of several ranks is bounded by its rows' own gains.
            is_needed = is_statistic | jnp.where(is_count, batch.counts_rows, lane.shift > 0)
            when(is_needed)(lambda: _add_plane(batch, lane, plane))

    @loop(batch.n_channels)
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
    totals, total = batch.memory.histogram, Variable(0, jnp.int64)
    first, end = batch.right_of(channel, 0), in_whole_vectors(batch.n_bins.value, AT_ONCE)

    @for_vectors(end, AT_ONCE, only_if)
    def _(done: Array) -> None:
        at = end - AT_ONCE - done
        start = first + at

        def running() -> list[Array]:
            own = totals.elements(start, AT_ONCE), batch.bins.goes_on.elements(at, AT_ONCE)
            so_far = [total.value]
            for amount, goes_on in reversed([*zip(*own, strict=True)]):
                so_far.append((so_far[-1] + amount) & goes_on)
            return so_far[:0:-1]

        found = vectorised(running)
        totals.set_each(AT_ONCE, lambda i: (totals.place(start, AT_ONCE, i), found[i]))
        total.value = found[0]


def clear_bins(batch: Batch) -> None:
    histogram = batch.memory.histogram
    for_vectors(batch.pitch * batch.n_channels)(lambda at: histogram.set_block(at, 0))
