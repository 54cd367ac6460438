"""The whole-array form of the primitives in `runs`, for accelerators.

A step lays as many queued nodes as fit side by side in a tile of fixed size. One sort orders
every node by every drawn feature, and cumulative sums score all their cuts at once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower.frontier import (
    Cut,
    Node,
    Open,
    Ranks,
    Rows,
    Search,
    Stage,
    left_levels,
    lowest_tie,
)
from jaxml._grower.segments import Segments
from jaxml._numerics import from_key, level_bit, signed_key, sort, take

_SMALL_TILE_FROM = 2**14
_TOTALS_AT_ONCE = 2**27


class Work(NamedTuple):
    """Nodes are served breadth first: slots `head` to `tail` of the queue are open."""

    rows: Rows
    queue: Open
    head: Int[Array, ""]
    tail: Int[Array, ""]


def features_at_once(n_rows: int, shape: tuple[int, int], max_drawn: int) -> int:
    """How many drawn features are scored together, which bounds their cumulative totals."""
    passes = -(-max_drawn * n_rows * shape[0] * shape[1] // _TOTALS_AT_ONCE)
    return -(-max_drawn // passes)


def begin(
    rows: Rows, root: Open, table: Ranks, max_drawn: int, axis_name: str | None
) -> tuple[Work, list[Stage]]:
    """The workspace for the rows of positive weight, and the stages of growth.

    Naming the axis of an enclosing `vmap` lets its trees step together, which spares a select
    over all that the loop carries.
    """
    n_rows, kept = len(rows.number), rows.weight > 0
    place = jnp.where(kept, jnp.cumsum(kept, dtype=jnp.int32) - 1, n_rows)
    rows = jax.tree.map(lambda a: jnp.zeros_like(a).at[place].set(a, mode="drop"), rows)

    def anywhere(flag: Array) -> Array:
        return flag if axis_name is None else lax.pmax(flag.astype(jnp.int32), axis_name) > 0

    def stage(size: int, until: int) -> Stage:
        key_bits = size.bit_length() + table.max_rank.bit_length()
        slots = min(max(size // 8, 1), 2 ** (63 - key_bits))

        def needed(work: Work) -> Array:
            index = jnp.arange(len(work.queue.size), dtype=jnp.int32)
            return anywhere(jnp.any((work.head <= index) & (work.queue.size > until)))

        return Stage(partial(Tile, size, slots, max_drawn, anywhere), needed)

    # The big tile runs until every open node fits the small one, which then stays full.
    small = n_rows // 8 if n_rows >= _SMALL_TILE_FROM else 0
    stages = [stage(n_rows, small), stage(small, 0)] if small else [stage(n_rows, 0)]
    queue = jax.tree.map(lambda field: jnp.pad(field[None], (0, 2 * n_rows - 2)), root)
    return Work(rows, queue, jnp.int32(0), jnp.int32(1)), stages


class Tile(Segments):
    """`runs.Runs` for the nodes that fit `size` cells. Unused cells trail the last node's."""

    def __init__(
        self, size: int, slots: int, max_drawn: int, anywhere: Callable[[Array], Array], work: Work
    ) -> None:
        self.max_drawn, self.anywhere, self.work = max_drawn, anywhere, work
        self.offset = jnp.arange(slots, dtype=jnp.int32)
        self.cell = jnp.arange(size, dtype=jnp.int32)
        front = take(work.queue, work.head + self.offset)
        front = front._replace(size=jnp.where(work.head + self.offset < work.tail, front.size, 0))
        self.taken = (front.size > 0) & (jnp.cumsum(front.size, dtype=jnp.int32) <= size)
        self.open = front._replace(size=jnp.where(self.taken, front.size, 0))
        self.end = jnp.cumsum(self.open.size, dtype=jnp.int32)
        self.first = self.end - self.open.size
        ends = (
            jnp.zeros(size, jnp.int32).at[jnp.where(self.taken, self.end, size)].set(1, mode="drop")
        )
        self.live = self.cell < self.end[-1]
        segment = jnp.where(self.live, jnp.cumsum(ends, dtype=jnp.int32), slots)
        self.position = take(front.start - self.first, segment) + self.cell
        super().__init__(take(work.rows, self.position), segment, slots, ordered=True)

    def _running(self, amounts: Int[Array, "cells ..."]) -> Int[Array, "cells ..."]:
        """Cumulative sums within each node. Overflow cancels in the difference."""
        total = jnp.cumsum(amounts, axis=0, dtype=amounts.dtype)
        return total - take(total - amounts, take(self.first, self.segment))

    def _spread(self, order: Int[Array, " cells"]) -> Int[Array, "cells groups width"]:
        """What each cell in that order adds to the totals."""
        group, amounts = take((self.group, self.amounts), order)
        own = group[:, None] == jnp.arange(self.n_groups, dtype=jnp.int32)
        return jnp.where(own[:, :, None], amounts[:, None, :], 0)

    def _ranks(self, table: Ranks, feature: Int[Array, " nodes"]) -> Int[Array, " cells"]:
        feature, size = take((feature, self.open.size), self.segment)
        return jax.vmap(table.rank)(feature, self.rows.number, size)

    def _features(self, search: Search, node: Node, wanted: Array) -> Int[Array, "draws nodes"]:
        """The drawn features, the first replaced by a later draw where all are constant."""
        draws = jnp.arange(self.max_drawn, dtype=jnp.int32)

        def drawn(draw: Array) -> Array:
            return jax.vmap(search.feature, (0, None))(node, draw)

        def varies(feature: Array) -> Array:
            rank = self._ranks(search.table, feature)
            changes = (rank != jnp.roll(rank, 1)).astype(jnp.int32).cumsum(dtype=jnp.int32)
            return take(changes, self.end - 1) != take(changes, self.first)

        def more(state: tuple[Array, Array, Array]) -> Array:
            start, constant, _ = state
            return self.anywhere(constant.any() & (start < search.n_pool))

        def probe(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            start, constant, first = state
            feature = jax.vmap(drawn)(start + draws)
            usable = jax.vmap(varies)(feature) & (start + draws < search.n_pool)[:, None]
            draw = jnp.where(usable, draws[:, None], self.max_drawn).min(0)
            found = constant & (draw < self.max_drawn)
            later = found & (start + draw >= search.n_drawn)
            first = jnp.where(later, feature[draw, self.offset], first)
            return start + self.max_drawn, constant & ~found, first

        features = jax.vmap(drawn)(jnp.minimum(draws, search.n_drawn - 1))
        first = lax.while_loop(more, probe, (jnp.int32(0), wanted, features[0]))[2]
        return features.at[0].set(first)

    def _sort(self, table: Ranks, rank: Int[Array, " cells"]) -> tuple[Array, Array]:
        """Each node's cells in order of rank, and those ranks, from one unsigned key."""
        cell_bits, rank_bits = len(rank).bit_length(), table.max_rank.bit_length()
        segment, wide_rank, cell = (a.astype(jnp.uint64) for a in (self.segment, rank, self.cell))
        (key,) = sort((segment << rank_bits | wide_rank) << cell_bits | cell)
        order, sorted_rank = key & (2**cell_bits - 1), (key >> cell_bits) & (2**rank_bits - 1)
        return order.astype(jnp.int32), sorted_rank.astype(jnp.int32)

    def _coarsen(self, search: Search, node: Node, feature: Array, rank: Array) -> Array:
        """Merge the ranks on each side of the only cut allowed."""
        assert search.only_cut is not None
        missing, categorical = take((search.table.n_values, search.table.categorical), feature)
        hole = rank == take(missing, self.segment)
        low, high = self.minimum(rank), self.maximum(jnp.where(hole, 0, rank))
        cut = take(jax.vmap(search.only_cut)(node, feature, low, high), self.segment)
        return jnp.where(hole | take(categorical, self.segment), rank, jnp.clip(rank, cut, cut + 1))

    def _order_levels(
        self, search: Search, node: Node, feature: Array, order: Array, rank: Array
    ) -> tuple[Array, Array]:
        """Reorder the cells of categorical features by their levels' keys."""
        starts = (rank != jnp.roll(rank, 1)) | (self.segment != jnp.roll(self.segment, 1))
        level = jnp.cumsum(starts, dtype=jnp.int32) - starts[0]
        totals = jax.ops.segment_sum(self._spread(order), level, len(rank), indices_are_sorted=True)
        node, feature = take((node, feature), self.segment)
        key = jax.vmap(search.level_key)(node, feature, rank, take(totals, level))
        key = jnp.where(take(search.table.categorical, feature), key, 0)
        key = self.segment.astype(jnp.uint64) << 32 | key
        return take((order, rank), sort(key, self.cell)[1])

    def _score(
        self, search: Search, node: Node, feature: Int[Array, " nodes"]
    ) -> tuple[Float[Array, "sides cells"], Int[Array, " cells"]]:
        """The score of the cut after each cell, with missing values right and left."""
        table = search.table
        rank = self._ranks(table, feature)
        if search.only_cut is not None:
            rank = self._coarsen(search, node, feature, rank)
        order, rank = self._sort(table, rank)
        if table.max_levels:
            order, rank = self._order_levels(search, node, feature, order, rank)

        first, end, node = take((self.first, self.end, node), self.segment)
        left, n_left = self._running(self._spread(order)), self.cell + 1 - first
        following = jnp.roll(rank, -1)
        between = self.live & (self.cell + 1 < end) & (rank != following)
        sides = [(left, n_left, between)]
        if table.may_miss:
            missing, n_missing = take(self._missing(table, feature, rank), self.segment)
            holes = take(left, end - 1) - take(left, end - 1 - n_missing)
            allowed = between & (n_missing > 0) & (following != missing)
            sides.append((left + holes, n_left + n_missing, allowed))
        score = jax.vmap(search.score)
        return jnp.stack([jnp.where(ok, score(node, a, n), -jnp.inf) for a, n, ok in sides]), rank

    def _missing(self, table: Ranks, feature: Array, rank: Array) -> tuple[Array, Array]:
        """Each node's rank for missing values, and their number if the feature is numeric."""
        missing, categorical = take((table.n_values, table.categorical), feature)
        holes = self._running((rank == take(missing, self.segment)).astype(jnp.int32))
        return missing, jnp.where(categorical, 0, take(holes, self.end - 1))

    def best_cut(self, search: Search, node: Node, wanted: Bool[Array, " nodes"]) -> Cut:
        table, size = search.table, len(self.cell)
        features = self._features(search, node, wanted)
        batch = features_at_once(size, (self.n_groups, self.amounts.shape[1]), self.max_drawn)
        score_one = partial(self._score, search, node)
        if batch == self.max_drawn:
            scores, ranks = jax.vmap(score_one)(features)
        else:
            padded = jnp.pad(features, ((0, -self.max_drawn % batch), (0, 0)), mode="edge")
            scores, ranks = lax.map(score_one, padded, batch_size=batch)

        top = from_key(self.maximum(signed_key(scores.max((0, 1)))))
        draw, side, cell = (
            lax.broadcasted_iota(jnp.int64, scores.shape, axis) for axis in range(3)
        )
        tied = scores >= take(lowest_tie(top), self.segment)
        winner = self.minimum(jnp.where(tied, draw << 32 | cell << 1 | side, 2**62).min((0, 1)))
        draw, side, cell = (
            a.astype(jnp.int32) for a in (winner >> 32, winner & 1, winner >> 1 & 2**31 - 1)
        )

        feature, rank = features[draw, self.offset], ranks[take(draw, self.segment), self.cell]
        missing, n_missing = self._missing(table, feature, rank)
        n_left = cell + 1 - self.first + side * n_missing
        cut = Cut(
            found=wanted & (top > -jnp.inf),
            feature=feature,
            below=take(rank, cell),
            above=take(rank, cell + 1),
            n_left=n_left,
            missing_left=jnp.where(n_missing > 0, side > 0, 2 * n_left > self.open.size),
            levels=jnp.zeros((self.n_segments, table.level_words), jnp.uint32),
        )
        return self._with_levels(table, cut, rank, missing) if table.max_levels else cut

    def _with_levels(self, table: Ranks, cut: Cut, rank: Array, missing: Array) -> Cut:
        categorical = take(table.categorical, cut.feature)
        left = self.cell < take(self.first + cut.n_left, self.segment)
        hole = rank == take(missing, self.segment)
        seen = self.maximum(jnp.where(hole, left.astype(jnp.int32), -1))
        missing_left = jnp.where(categorical & (seen >= 0), seen > 0, cut.missing_left)
        ends_level = (rank != jnp.roll(rank, -1)) | (self.cell + 1 == take(self.end, self.segment))
        against = take(categorical, self.segment) & (left != take(missing_left, self.segment))
        bits: UInt[Array, " cells"] = level_bit(rank) * (ends_level & against)
        levels = cut.levels.at[self.segment, rank >> 5].add(bits, mode="drop")
        levels = left_levels(levels, missing_left & categorical)
        return cut._replace(missing_left=missing_left, levels=levels)

    def partition(self, goes_left: Callable[[Cut, Rows, Array], Array], cut: Cut) -> None:
        own, first, size = take((cut, self.first, self.open.size), self.segment)
        left = jax.vmap(goes_left)(own, self.rows, size)
        n_left, local = self._running(left.astype(jnp.int32)), self.cell - first
        place = self.position - local + jnp.where(left, n_left - 1, own.n_left + local - n_left)
        moved = partial(self.store, index=place, where=self.live & own.found)
        rows = jax.tree.map(lambda old, new: moved(old, values=new), self.work.rows, self.rows)
        self.work = self.work._replace(rows=rows)

    def count_before(self, flag: Bool[Array, " nodes"]) -> Int[Array, " nodes"]:
        return jnp.cumsum(flag, dtype=jnp.int32) - flag

    def store(self, table: Array, index: Array, values: Any, where: Array) -> Array:
        index = jnp.where(where, index, len(table))
        return table.at[index].set(values.astype(table.dtype), mode="drop")

    def advance(self, left: Open, right: Open, where: Bool[Array, " nodes"]) -> Work:
        rows, queue, head, tail = self.work
        for child in left, right:
            queue = Open(
                *(self.store(a, child.slot, b, where) for a, b in zip(queue, child, strict=True))
            )
        count = partial(jnp.sum, dtype=jnp.int32)
        return Work(rows, queue, head + count(self.taken), tail + 2 * count(where))
