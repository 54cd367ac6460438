"""The best cuts of a tile: one sort orders every node by every drawn feature, and cumulative
sums score all their cuts at once."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower.frontier import Cut, SummedNode
from jaxml._grower.gpu.tile import Tile
from jaxml._grower.rules import lowest_tie, missing_go_left
from jaxml._nodes import left_levels
from jaxml._numerics import from_key, level_bit, signed_key, sort, take

_TOTALS_AT_ONCE = 2**27


def features_at_once(n_rows: int, shape: tuple[int, int], max_drawn: int) -> int:
    """How many drawn features are scored together, which bounds their cumulative totals."""
    passes = -(-max_drawn * n_rows * shape[0] * shape[1] // _TOTALS_AT_ONCE)
    return -(-max_drawn // passes)


def _spread(tile: Tile, order: Int[Array, " cells"]) -> Int[Array, "cells groups width"]:
    """What each cell in that order adds to the totals."""
    group, amounts = take((tile.group, tile.amounts), order)
    own = group[:, None] == jnp.arange(tile.n_groups, dtype=jnp.int32)
    return jnp.where(own[:, :, None], amounts[:, None, :], 0)


def _features(tile: Tile, node: SummedNode, wanted: Array) -> Int[Array, "draws nodes"]:
    """The drawn features, the first replaced by a later draw where all are constant."""
    draws = jnp.arange(tile.max_drawn, dtype=jnp.int32)
    shuffle = jax.vmap(tile.rules.shuffle)(node)

    def drawn(draw: Array) -> Array:
        return jax.vmap(tile.rules.feature, (0, None))(shuffle, draw)

    def varies(feature: Array) -> Array:
        rank = tile.ranks(feature)
        changes = (rank != jnp.roll(rank, 1)).astype(jnp.int32).cumsum(dtype=jnp.int32)
        return take(changes, tile.end - 1) != take(changes, tile.first)

    def more(state: tuple[Array, Array, Array]) -> Array:
        start, constant, _ = state
        return tile.anywhere(constant.any() & (start < tile.rules.params.n_pool))

    def probe(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, constant, first = state
        feature = jax.vmap(drawn)(start + draws)
        usable = jax.vmap(varies)(feature) & (start + draws < tile.rules.params.n_pool)[:, None]
        draw = jnp.where(usable, draws[:, None], tile.max_drawn).min(0)
        found = constant & (draw < tile.max_drawn)
        later = found & (start + draw >= tile.rules.params.n_drawn)
        first = jnp.where(later, feature[draw, tile.offset], first)
        return start + tile.max_drawn, constant & ~found, first

    features = jax.vmap(drawn)(jnp.minimum(draws, tile.rules.params.n_drawn - 1))
    first = lax.while_loop(more, probe, (jnp.int32(0), wanted, features[0]))[2]
    return features.at[0].set(first)


def _sort(tile: Tile, rank: Int[Array, " cells"]) -> tuple[Array, Array]:
    """Each node's cells in order of rank, and those ranks, from one unsigned key."""
    cell_bits, rank_bits = len(rank).bit_length(), tile.table.max_rank.bit_length()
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
    totals = jax.ops.segment_sum(_spread(tile, order), level, len(rank), indices_are_sorted=True)
    node, feature = take((node, feature), tile.segment)
    key = jax.vmap(tile.rules.level_key)(node, feature, rank, take(totals, level))
    key = jnp.where(take(tile.table.categorical, feature), key, 0)
    key = tile.segment.astype(jnp.uint64) << 32 | key
    return take((order, rank), sort(key, tile.cell)[1])


def _score(
    tile: Tile, node: SummedNode, feature: Int[Array, " nodes"]
) -> tuple[Float[Array, "sides cells"], Int[Array, " cells"]]:
    """The score of the cut after each cell, with missing values right and left."""
    rank = tile.ranks(feature)
    if tile.rules.static.random_cuts:
        rank = _coarsen(tile, node, feature, rank)
    order, rank = _sort(tile, rank)
    if tile.table.max_levels:
        order, rank = _order_levels(tile, node, feature, order, rank)

    first, end, node = take((tile.first, tile.end, node), tile.segment)
    left, n_left = tile.running(_spread(tile, order)), tile.cell + 1 - first
    following = jnp.roll(rank, -1)
    between = tile.live & (tile.cell + 1 < end) & (rank != following)
    sides = [(left, n_left, between)]
    if tile.table.may_miss:
        missing, n_missing = take(_missing(tile, feature, rank), tile.segment)
        holes = take(left, end - 1) - take(left, end - 1 - n_missing)
        allowed = between & (n_missing > 0) & (following != missing)
        sides.append((left + holes, n_left + n_missing, allowed))

    @jax.vmap
    def score(node: SummedNode, left: Array, n_left: Array) -> Array:
        right = node.sums.totals - left[:, : node.sums.totals.shape[1]]
        allowed = tile.rules.allows(node, node.size - n_left, right[:, 0].sum())
        return jnp.where(allowed, tile.rules.score(node, right), -jnp.inf)

    return jnp.stack([jnp.where(ok, score(node, a, n), -jnp.inf) for a, n, ok in sides]), rank


def _missing(tile: Tile, feature: Array, rank: Array) -> tuple[Array, Array]:
    """Each node's rank for missing values, and their number if the feature is numeric."""
    missing, categorical = take((tile.table.n_values, tile.table.categorical), feature)
    holes = tile.running((rank == take(missing, tile.segment)).astype(jnp.int32))
    return missing, jnp.where(categorical, 0, take(holes, tile.end - 1))


def best_cut(tile: Tile, node: SummedNode, wanted: Bool[Array, " nodes"]) -> Cut:
    size = len(tile.cell)
    features = _features(tile, node, wanted)
    batch = features_at_once(size, (tile.n_groups, tile.amounts.shape[1]), tile.max_drawn)
    score_one = partial(_score, tile, node)
    if batch == tile.max_drawn:
        scores, ranks = jax.vmap(score_one)(features)
    else:
        padded = jnp.pad(features, ((0, -tile.max_drawn % batch), (0, 0)), mode="edge")
        scores, ranks = lax.map(score_one, padded, batch_size=batch)

    top = from_key(tile.maximum(signed_key(scores.max((0, 1)))))
    draw, side, cell = (lax.broadcasted_iota(jnp.int64, scores.shape, axis) for axis in range(3))
    tied = scores >= take(lowest_tie(top), tile.segment)
    winner = tile.minimum(jnp.where(tied, draw << 32 | cell << 1 | side, 2**62).min((0, 1)))
    draw, side, cell = (
        a.astype(jnp.int32) for a in (winner >> 32, winner & 1, winner >> 1 & 2**31 - 1)
    )

    feature, rank = features[draw, tile.offset], ranks[take(draw, tile.segment), tile.cell]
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
        levels=jnp.zeros((tile.n_segments, tile.table.level_words), jnp.uint32),
    )
    if tile.rules.static.random_cuts:
        low, high = _known_range(tile, feature, tile.ranks(feature))
        cut = cut._replace(low=low, high=high)
    return _with_levels(tile, cut, rank, missing) if tile.table.max_levels else cut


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
