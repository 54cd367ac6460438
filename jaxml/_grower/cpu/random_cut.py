"""Extra-trees' one cut in a lane: finding its rank, and scoring it without bins."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxml._grower.cpu.batch import Batch, Lane
from jaxml._grower.cpu.refine import Contenders
from jaxml._grower.literal import is_literal
from jaxml._kernel import (
    AT_ONCE,
    VECTOR,
    Extreme,
    Variable,
    for_vectors,
    gathered,
    repeat_while,
    vectorised,
    when,
)
from jaxml._numerics import signed_key

_MOST_CHANNELS = 16
"""Each takes a pass over the rows. With more, one pass into bins is faster."""
_ALL_TRIED = 32
"""So short a lane tries all its rows' values, since those reads do not wait for each other."""


def cut_at_random(batch: Batch, contenders: Contenders, feature: Array, lane: Lane) -> Lane:
    """Offer the one cut that is allowed, and return a lane that no longer varies.

    Where that takes bins, merge the lane's ranks on each side of the cut instead.
    """
    memory, missing = batch.memory, batch.rules.table.n_values[feature]
    ranks, some_missing, top = memory.ranks, lane.high == missing, Extreme(1)

    @for_vectors(lane.size, only_if=some_missing)
    def highest_known(at: Array) -> None:
        rank = ranks.block(lane.first_rank + at)
        top.offer(jnp.where(rank == missing, 0, rank))

    known = lane._replace(high=jnp.where(some_missing, top.result(), lane.high))
    cut, needs_bins = _last_left(batch, feature, known), np.True_
    if not batch.rules.layout.medians:
        needs_bins = (memory.notes[lane.draw] != 0) | (batch.rows.n_channels > _MOST_CHANNELS)
        when(~needs_bins)(lambda: _offer(batch, contenders, lane, cut))

    @for_vectors(lane.size, only_if=needs_bins)
    def merge(at: Array) -> None:
        rank = ranks.block(lane.first_rank + at)
        merged = jnp.where(rank == missing, missing, jnp.clip(rank, cut, cut + 1))
        ranks.set_block(lane.first_rank + at, merged)

    return lane._replace(low=cut, high=jnp.where(some_missing, missing, cut + needs_bins))


def _last_left(batch: Batch, feature: Array, lane: Lane) -> Int[Array, ""]:
    """A rank that parts the lane's rows as `Rules.random_cut` does.

    Each value read is a likely miss in the cache, so several ranks are tried at once.
    """
    rules, memory, low = batch.rules, batch.memory, Variable(lane.low)
    has_choice = (lane.size > 2) & (lane.high - lane.low > 1)

    @when(has_choice & is_literal(lane.low))
    def _() -> None:
        low.value = rules.literal_cut(batch.node, feature, lane.low, lane.high)

    @when(has_choice & ~is_literal(lane.low))
    def _() -> None:
        point = rules.point_key(batch.node, feature, lane.low, lane.high)
        is_short, high, n_tried = lane.size <= _ALL_TRIED, Variable(lane.high), Variable(0)

        def in_doubt() -> Bool[Array, ""]:
            return jnp.where(is_short, n_tried.value < lane.size, high.value - low.value > 1)

        def next_ranks() -> Int[Array, " ranks"]:
            step = (high.value - low.value + AT_ONCE) // (AT_ONCE + 1)
            spread = low.value + step * np.arange(1, AT_ONCE + 1, dtype=np.int32)
            own = memory.ranks.block(lane.first_rank + n_tried.value, AT_ONCE)
            return jnp.minimum(jnp.where(is_short, own, spread), lane.high)

        @repeat_while(in_doubt)
        def _() -> None:
            tried = vectorised(next_ranks)
            below = gathered(
                memory.slots, lambda: signed_key(rules.table.value(feature, tried)) <= point
            )
            goes_left = (below > 0) & (tried < lane.high)
            low.value = jnp.maximum(jnp.where(goes_left, tried, 0).max(), low.value)
            high.value = jnp.where(goes_left, high.value, jnp.minimum(tried, high.value)).min()
            n_tried.value += AT_ONCE

    return low.value


def _offer(batch: Batch, contenders: Contenders, lane: Lane, cut: Array) -> None:
    rows, memory, (start, size) = batch.rows, batch.memory, batch.rows_of(lane)

    def total_right(plane: Any, group: Any = None, only_if: Any = None) -> Int[Array, ""]:
        total = Variable(0, jnp.int64, (VECTOR,))

        def own(at: Array) -> Int[Array, " rows"]:
            counts = memory.ranks.block(lane.first_rank + at) > cut
            if group is not None:
                counts &= memory.groups.block(start + at) == group
            return memory.amounts.block(rows.place(plane, start + at)) & -counts.astype(jnp.int64)

        @for_vectors(size, only_if=only_if)
        def _(at: Array) -> None:
            total.value = vectorised(lambda: total.value + own(at))

        return total.value.sum()

    n_right = total_right(rows.width, only_if=batch.counts_rows).astype(jnp.int32)
    by_channel = total_right if memory.groups is None else lambda group: total_right(0, group)
    weight = rows.start_cut(batch.node, by_channel)

    @when(batch.rules.allows(batch.node, jnp.maximum(n_right, 1), weight))
    def _() -> None:
        contenders.offer(weight, lane.draw, cut + 1, 0)
