"""The best cuts of a tile: a sort orders every node by a drawn feature, and cumulative sums
score all their cuts at once."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower.gpu.scores import Scores, has_many_classes
from jaxml._grower.gpu.tile import Tile
from jaxml._grower.rules import Cut, SummedNode, lowest_tie, missing_go_left
from jaxml._nodes import left_levels
from jaxml._numerics import first_largest, from_key, level_bit, signed_key, sort, take

Scorer = Callable[[Tile, SummedNode, Int[Array, " cells"], Bool[Array, " cells"]], Scores]
"""Scores the cut after each cell in an order of the cells, where one is flagged to lie."""


def _for_draws(tile: Tile, node: SummedNode, function: Callable[[Array], Any], draws: Array) -> Any:
    """`function` of the nodes' features at each draw, for as many at once as memory allows."""
    shuffle = jax.vmap(tile.rules.shuffle)(node)

    def one(draw: Array) -> Any:
        return function(tile.rules.columns[jax.vmap(tile.rules.place, (0, None))(shuffle, draw)])

    totals = 3 if has_many_classes(tile) else math.prod(node.sums.totals.shape[1:])
    n_passes = -(-len(draws) * len(tile.cell) * totals // tile.static.tiling.totals_at_once)
    batch = -(-len(draws) // n_passes)
    if batch == len(draws):
        return jax.vmap(one)(draws)
    found = lax.map(
        jax.vmap(one), jnp.pad(draws, (0, -len(draws) % batch), "edge").reshape(-1, batch)
    )
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: len(draws)], found)


def _varies(tile: Tile, rank: Int[Array, " cells"]) -> Bool[Array, " nodes"]:
    return tile.minimum(rank) < tile.maximum(rank)


def _first_varying(
    tile: Tile, node: SummedNode, needed: Bool[Array, " nodes"]
) -> Int[Array, " nodes"]:
    """For nodes whose drawn features are all constant, the first of the rest that is not."""
    params, draws = tile.rules.params, jnp.arange(tile.max_drawn, dtype=jnp.int32)

    def more(state: tuple[Array, Array, Array]) -> Array:
        return tile.anywhere(state[1].any() & (state[0] < params.n_pool))

    def probe(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, needed, chosen = state
        features, varies = _for_draws(
            tile, node, lambda f: (f, _varies(tile, tile.ranks(f))), start + draws
        )
        feature, found = _first(features, varies & (start + draws < params.n_pool)[:, None])
        return start + tile.max_drawn, needed & ~found, jnp.where(needed & found, feature, chosen)

    return lax.while_loop(more, probe, (params.n_drawn, needed, jnp.full_like(tile.offset, -1)))[2]


def _first(
    values: Int[Array, "draws nodes"], flags: Bool[Array, "draws nodes"]
) -> tuple[Array, Array]:
    """Each node's first value that is flagged, and whether it has one."""
    draw = jnp.where(flags, lax.broadcasted_iota(jnp.int32, flags.shape, 0), len(flags) - 1).min(0)
    return jnp.take_along_axis(values, draw[None], 0)[0], flags.any(0)


def _sort(tile: Tile, rank: Int[Array, " cells"]) -> tuple[Array, Array]:
    """Each node's cells in order of rank, and those ranks, from one unsigned key."""
    cell_bits, rank_bits = len(rank).bit_length(), tile.table.facts.max_rank.bit_length()
    segment, wide_rank, cell = (a.astype(jnp.uint64) for a in (tile.segment, rank, tile.cell))
    (key,) = sort((segment << rank_bits | wide_rank) << cell_bits | cell)
    order, sorted_rank = key & (2**cell_bits - 1), (key >> cell_bits) & (2**rank_bits - 1)
    return order.astype(jnp.int32), sorted_rank.astype(jnp.int32)


def _known_range(tile: Tile, feature: Array, rank: Array) -> tuple[Array, Array]:
    """Each node's lowest rank, and its highest but for that of missing values."""
    hole = rank == take(take(tile.table.n_values, feature), tile.segment)
    return tile.minimum(rank), tile.maximum(jnp.where(hole, 0, rank))


def _coarsen(tile: Tile, node: SummedNode, feature: Array, rank: Array) -> Array:
    """Merge the ranks on each side of the only cut allowed."""
    missing, categorical = take((tile.table.n_values, tile.table.categorical), feature)
    hole = rank == take(missing, tile.segment)
    low, high = _known_range(tile, feature, rank)
    cut = take(jax.vmap(tile.rules.random_cut)(node, feature, low, high), tile.segment)
    return jnp.where(hole | take(categorical, tile.segment), rank, jnp.clip(rank, cut, cut + 1))


def _order_levels(
    tile: Tile, node: SummedNode, feature: Array, order: Array, rank: Array
) -> tuple[Array, Array]:
    """Reorder the cells of categorical features by their levels' keys."""
    starts = (rank != jnp.roll(rank, 1)) | (tile.segment != jnp.roll(tile.segment, 1))
    level = jnp.cumsum(starts, dtype=jnp.int32) - starts[0]
    group, amounts = take((tile.group, tile.amounts), order)
    whole = node.sums.totals
    if tile.rules.layout.terms:
        # Levels are lined up by the node's heaviest class, so all the others count as one.
        heaviest = jax.vmap(first_largest)(whole[:, :, 0] * node.sums.unit)
        own = jnp.take_along_axis(whole, heaviest[:, None, None], 1)
        whole = jnp.concatenate([own, whole.sum(1, keepdims=True) - own], 1)
        group = (group != take(heaviest, tile.segment)).astype(jnp.int32)
        ordered = jnp.broadcast_to(jnp.arange(1, -1, -1)[:, None], whole.shape)
        node = node._replace(sums=node.sums._replace(totals=ordered))
    totals = (
        jnp.zeros((len(rank), *whole.shape[1:]), jnp.int64)
        .at[level, group]
        .add(amounts[:, : whole.shape[2]])
    )
    node, feature, whole = take((node, feature, whole), tile.segment)
    key = jax.vmap(tile.rules.level_key)(node, feature, rank, take(totals, level), whole)
    key = jnp.where(take(tile.table.categorical, feature), key, 0)
    key = tile.segment.astype(jnp.uint64) << 32 | key
    return take((order, rank), sort(key, tile.cell)[1])


def _score(
    tile: Tile, scorer: Scorer, node: SummedNode, wanted: Array, feature: Int[Array, " nodes"]
) -> tuple[Float[Array, "sides cells"], Float[Array, "sides cells"] | None, Int[Array, " cells"]]:
    """For the cut after each cell in order, with missing values right and then left: its score
    and its `Cut.middle`. Also the cells' ranks in that order."""
    rank = tile.ranks(feature)
    if tile.rules.method.random_cuts:
        rank = _coarsen(tile, node, feature, rank)
    order, rank = _sort(tile, rank)
    if tile.table.has_levels:
        order, rank = _order_levels(tile, node, feature, order, rank)
    first, end, wanted = take((tile.first, tile.end, wanted), tile.segment)
    following = jnp.roll(rank, -1)
    between = tile.live & wanted & (tile.cell + 1 < end) & (rank != following)

    def judged(order: Array, is_cut: Array) -> tuple[Array, Array | None]:
        score, predictions = scorer(tile, node, order, is_cut)
        if not node.limits or not predictions:
            return score, None
        limits, direction = take((node.limits, tile.rules.params.directions[feature]), tile.segment)
        return limits.judge(direction, score, *predictions)

    if not tile.table.facts.may_miss:
        scores, middles = jax.tree.map(lambda a: a[None], judged(order, between))
        return scores, middles, rank
    missing, n_missing = take(_missing(tile, feature, rank), tile.segment)

    def one_side(left: Bool[Array, ""]) -> tuple[Array, Array | None]:
        """Missing values go left by rotating each node's cells, so that they come first."""

        def rotated(arrays: Any, by: Array) -> Any:
            place = first + (tile.cell - first - by) % jnp.maximum(end - first, 1)
            return take(arrays, jnp.where(tile.live, place, tile.cell))

        is_cut = between & (~left | ((n_missing > 0) & (following != missing)))
        return rotated(judged(*rotated((order, is_cut), n_missing * left)), -n_missing * left)

    scores, middles = lax.map(one_side, jnp.array([False, True]))
    return scores, middles, rank


def _missing(tile: Tile, feature: Array, rank: Array) -> tuple[Array, Array]:
    """Each node's rank for missing values, and their number if the feature is numeric."""
    missing, categorical = take((tile.table.n_values, tile.table.categorical), feature)
    holes = tile.running((rank == take(missing, tile.segment)).astype(jnp.int32))
    return missing, jnp.where(categorical, 0, take(holes, tile.end - 1))


def best_cut(tile: Tile, scorer: Scorer, node: SummedNode, wanted: Bool[Array, " nodes"]) -> Cut:
    """First each drawn feature's best score is found, and then the cut in each node's winner."""
    score = partial(_score, tile, scorer, node, wanted)

    def summary(feature: Array) -> tuple[Array, Array, Array]:
        scores, _, rank = score(feature)
        return feature, tile.maximum(scores.max(0)), _varies(tile, rank)

    draws = jnp.minimum(jnp.arange(tile.max_drawn, dtype=jnp.int32), tile.rules.params.n_drawn - 1)
    features, tops, varies = _for_draws(tile, node, summary, draws)
    top = from_key(signed_key(tops).max(0))
    further = _first_varying(tile, node, wanted & ~varies.any(0))
    feature = jnp.where(further < 0, _first(features, tops >= lowest_tie(top))[0], further)
    scores, middles, rank = score(feature)
    top = jnp.where(further < 0, top, tile.maximum(scores.max(0)))
    side, cell = (lax.broadcasted_iota(jnp.int32, scores.shape, axis) for axis in range(2))
    tied = scores >= take(lowest_tie(top), tile.segment)
    winner = tile.minimum(jnp.where(tied, cell << 1 | side, 2**31 - 1).min(0))
    side, cell = winner & 1, winner >> 1
    missing, n_missing = _missing(tile, feature, rank)
    n_left = cell + 1 - tile.first + side * n_missing
    low, high = take(rank, cell), take(rank, cell + 1)
    cut = Cut(
        found=wanted & (top > -jnp.inf),
        feature=feature,
        above=high,
        low=low,
        high=high,
        n_left=n_left,
        missing_left=missing_go_left(n_missing > 0, side > 0, n_left, tile.nodes.size),
        levels=jnp.zeros((tile.n_segments, tile.table.facts.level_words), jnp.uint32),
        middle=None if middles is None else middles[side, cell],
    )
    if tile.rules.method.random_cuts:
        low, high = _known_range(tile, feature, tile.ranks(feature))
        cut = cut._replace(low=low, high=high)
    return _with_levels(tile, cut, rank, missing) if tile.table.has_levels else cut


def _with_levels(tile: Tile, cut: Cut, rank: Array, missing: Array) -> Cut:
    categorical = take(tile.table.categorical, cut.feature)
    left = tile.cell < take(tile.first + cut.n_left, tile.segment)
    hole = rank == take(missing, tile.segment)
    seen = tile.maximum(jnp.where(hole, left.astype(jnp.int32), -1))
    missing_left = jnp.where(categorical & (seen >= 0), seen > 0, cut.missing_left)
    ends_level = (rank != jnp.roll(rank, -1)) | (tile.cell + 1 == take(tile.end, tile.segment))
    against = take(categorical, tile.segment) & (left != take(missing_left, tile.segment))
    bits: UInt[Array, " cells"] = level_bit(rank) * (ends_level & against)
    levels = cut.levels.at[tile.segment, rank >> 5].add(bits, mode="drop")
    levels = left_levels(levels, missing_left & categorical)
    return cut._replace(missing_left=missing_left, levels=levels)
