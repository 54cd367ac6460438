"""Categorical features in a tile: lining up their levels, and listing those that go left."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxml._grower.gpu.groups import Segments, along, changes_after
from jaxml._grower.gpu.tile import Tile
from jaxml._grower.rules import Cut, SummedNode
from jaxml._nodes import left_levels
from jaxml._numerics import first_largest, level_bit, take


def order_levels(
    tile: Tile, node: SummedNode, feature: Array, order: Array, rank: Array
) -> tuple[Int[Array, "draws cells"], Int[Array, "draws cells"]]:
    """Reorder the cells of categorical features by their levels' keys."""
    group, whole = tile.group, node.sums.totals
    if tile.rules.layout.terms:
        # Levels are lined up by the node's heaviest class, so all the others count as one.
        heaviest = jax.vmap(first_largest)(whole[:, :, 0] * node.sums.unit)
        own = jnp.take_along_axis(whole, heaviest[:, None, None], 1)
        whole = jnp.concatenate([own, whole.sum(1, keepdims=True) - own], 1)
        group = (group != take(heaviest, tile.segment)).astype(jnp.int32)
        ordered = jnp.broadcast_to(jnp.arange(1, -1, -1)[:, None], whole.shape)
        node = node._replace(sums=node.sums._replace(totals=ordered))

    ends_level = (changes_after(rank) | (tile.cell + 1 == tile.stop)).ravel()
    level = jnp.cumsum(ends_level, dtype=jnp.int32) - ends_level
    group, amounts = take((group, tile.amounts[:, : whole.shape[2]]), order.ravel())
    totals = Segments(tile.rows, level, len(level)).total_by_group(group, amounts, whole.shape[1])
    totals, feature = take(totals, level.reshape(rank.shape)), along(feature, tile.segment)

    node, whole = take((node, whole), tile.segment)
    keys_of_draw = jax.vmap(jax.vmap(tile.rules.level_key), (None, 0, 0, 0, None))
    key = keys_of_draw(node, feature, rank, totals, whole)
    moved, _ = tile.order_by(jnp.where(take(tile.table.categorical, feature), key, 0))
    return along(order, moved), along(rank, moved)


def with_levels(tile: Tile, cut: Cut, rank: Int[Array, " cells"]) -> Cut:
    """`rank` holds each node's cells in the order in which it was cut."""
    categorical = take(tile.table.categorical, cut.feature)
    left = tile.cell < take(tile.first + cut.n_left, tile.segment)
    hole = tile.is_missing(cut.feature, rank)
    seen = tile.maximum(jnp.where(hole, left.astype(jnp.int32), -1))
    missing_left = jnp.where(categorical & (seen >= 0), seen > 0, cut.missing_left)
    ends_level = changes_after(rank) | (tile.cell + 1 == tile.stop)
    against = take(categorical, tile.segment) & (left != take(missing_left, tile.segment))
    segment = jnp.where(ends_level & against, tile.segment, tile.n_segments)
    levels = jnp.zeros_like(cut.levels).at[segment, rank >> 5].add(level_bit(rank), mode="drop")
    levels = left_levels(levels, missing_left & categorical)
    return cut._replace(missing_left=missing_left, levels=levels)
