"""The features that a tile's nodes search, and their cells' ranks in those."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._grower.gpu.groups import changes_after
from jaxml._grower.gpu.tile import Tile
from jaxml._grower.rules import SummedNode
from jaxml._numerics import take

_DRAWS_PROBED = 16
_CELLS_FOR_EACH_PROBED = 8


class _Probe(NamedTuple):
    found: Int[Array, " nodes"]
    """The earliest further draw that is known to vary, or else `n_pool`."""
    next_draw: Int[Array, " cells"]
    feature: Int[Array, "draws nodes"]
    rank: Int[Array, "draws cells"]


def draw_features(
    tile: Tile, node: SummedNode, needs_one: Bool[Array, " nodes"], first_draw: Int[Array, ""]
) -> tuple[Int[Array, "draws nodes"], Int[Array, "draws cells"], Bool[Array, " nodes"]]:
    """The features from this draw on, their ranks, and whether any varies in each node.

    A node that `needs_one` has no later draw that varies. If none of these does either, a further
    feature takes the place of draw 0.
    """
    draws = first_draw + jnp.arange(tile.sizes.draws, dtype=jnp.int32)
    feature = tile.features(node, jnp.minimum(draws, tile.rules.params.n_drawn - 1)[:, None])
    rank = tile.ranks(feature)
    if tile.static.draws_all:
        return feature, rank, needs_one
    varies = tile.any(changes_after(rank).any(0) & (tile.cell + 1 < tile.stop))
    needed = needs_one & ~varies & (first_draw == 0)
    return *_with_further(tile, node, needed, feature, rank), varies


def _with_further(
    tile: Tile, node: SummedNode, needed: Bool[Array, " nodes"], feature: Array, rank: Array
) -> tuple[Array, Array]:
    """In each needed node, replace draw 0 by the first further one whose feature varies.

    That is the first in which any cell differs from its node's first. Few cells have to look, so
    a round gathers those, and each tries several draws. The fewer they are, the more turns each
    one gets.
    """
    params, n_probed = tile.rules.params, max(len(tile.cell) // _CELLS_FOR_EACH_PROBED, 1)
    steps = jnp.arange(_DRAWS_PROBED, dtype=jnp.int32)[:, None]

    def still_looks(probe: _Probe) -> Bool[Array, " cells"]:
        return probe.next_draw < take(probe.found, tile.segment)

    def one_round(probe: _Probe) -> _Probe:
        looks = still_looks(probe)
        number = jnp.cumsum(looks, dtype=jnp.int32)
        place = jnp.where(looks, number - 1, n_probed)
        # Spare places go to the first cell, which differs from nothing.
        cell = jnp.zeros(n_probed, jnp.int32).at[place].set(tile.cell, mode="drop")
        n_turns = jnp.maximum(n_probed // number[-1], 1)
        place_of_cell, turn = jnp.divmod(jnp.arange(n_probed, dtype=jnp.int32), n_turns)
        cell = take(cell, place_of_cell)
        segment, start, draws = take((tile.segment, tile.start, probe.next_draw), cell)
        draws = jnp.minimum(draws + _DRAWS_PROBED * turn + steps, params.n_pool - 1)
        tried = tile.features(node, draws, segment)
        rows = take(tile.rows.number, jnp.stack([cell, start]))
        own, first = tile.table.rank(tried, rows[:, None], node_size=jnp.int32(0))
        earliest = jnp.where(own != first, draws, params.n_pool).min(0)
        segment = jnp.where(earliest < params.n_pool, segment, tile.n_segments)
        found = probe.found.at[segment].min(earliest, mode="drop")
        chosen = jnp.where(found < params.n_pool, tile.features(node, found), probe.feature[0])
        return _Probe(
            found,
            jnp.where(place < n_probed, probe.next_draw + _DRAWS_PROBED * n_turns, probe.next_draw),
            probe.feature.at[0].set(chosen),
            probe.rank.at[0].set(tile.ranks(chosen)),
        )

    looks = take(needed, tile.segment) & (tile.cell > tile.start)
    next_draw = jnp.where(looks, params.n_drawn, params.n_pool)
    probe = _Probe(jnp.full_like(tile.offset, params.n_pool), next_draw, feature, rank)
    return lax.while_loop(lambda probe: still_looks(probe).any(), one_round, probe)[2:]
