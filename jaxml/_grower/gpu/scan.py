"""The best cuts of a tile. One sort orders every node by every feature that it drew, and cumulative
sums then score the cut after every cell. Arrays have a line for each draw."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._grower.gpu.draws import draw_features
from jaxml._grower.gpu.groups import along, changes_after
from jaxml._grower.gpu.levels import order_levels, with_levels
from jaxml._grower.gpu.scores import Scores
from jaxml._grower.gpu.tile import Tile
from jaxml._grower.params import UNLIMITED
from jaxml._grower.rules import Cut, SummedNode, lowest_tie, missing_go_left
from jaxml._numerics import from_key, signed_key, take

Scorer = Callable[[Tile, SummedNode, Int[Array, "lines cells"], Bool[Array, "lines cells"]], Scores]
"""Scores the cut after each cell in some orders of the cells, where one is flagged to lie."""


class Best(NamedTuple):
    """Of the draws that have been searched."""

    score: Float[Array, " nodes"]
    cut: Cut
    order: Int[Array, " cells"]
    """Each node's cells, with those left of its cut first."""
    varies: Bool[Array, " nodes"]
    """Whether any of their features does."""


def best_cut(tile: Tile, scorer: Scorer, node: SummedNode, wanted: Bool[Array, " nodes"]) -> Best:
    """If memory allows, all draws are searched at once.

    Otherwise the last come first. A tie goes to the earliest draw, so any cut that ties with the
    best so far then replaces it.
    """
    n_draws, zeros = tile.sizes.draws, jnp.zeros_like(tile.offset)
    no_cut = Cut(
        **dict.fromkeys(("feature", "above", "low", "high", "n_left"), zeros),  # type: ignore[arg-type]
        found=zeros > 0,
        missing_left=zeros > 0,
        levels=jnp.zeros((len(zeros), tile.table.facts.level_words), jnp.uint32),
        middle=jnp.zeros(len(zeros)) if node.limits else None,
    )
    best = Best(zeros - jnp.inf, no_cut, tile.cell, varies=zeros > 0)
    search = partial(_search, tile, scorer, node, wanted)
    if n_draws >= tile.static.max_drawn:
        return search(jnp.int32(0), best)
    n_passes = -(-tile.rules.params.n_drawn // n_draws)
    return lax.fori_loop(
        jnp.int32(0), n_passes, lambda i, best: search((n_passes - 1 - i) * n_draws, best), best
    )


def _search(
    tile: Tile, scorer: Scorer, node: SummedNode, wanted: Array, first_draw: Array, best: Best
) -> Best:
    feature, rank, varies = draw_features(tile, node, wanted & ~best.varies, first_draw)
    if tile.rules.method.random_cuts:
        known_range = _known_range(tile, feature, rank)
        rank = _coarsen(tile, node, feature, rank, *known_range)
    order, rank = tile.order_by(rank)
    if tile.table.has_levels:
        order, rank = order_levels(tile, node, feature, order, rank)
    lines = _lines(tile, feature, order, rank)

    is_cut = (tile.cell + 1 < tile.stop) & changes_after(lines.rank)
    is_cut &= lines.place >= 0
    score, predictions = scorer(tile, node, lines.order, is_cut & take(wanted, tile.segment))
    if node.limits and predictions:
        direction = tile.rules.params.directions[feature[lines.draw]]
        limits, direction = take(node.limits, tile.segment), along(direction, tile.segment)
        score, middle = limits.judge(direction, score, *predictions)

    top, line, cell = _first_of_the_best(tile, lines, score, best.score)
    draw, n_left = lines.draw[line], cell + 1 - tile.first
    low, high = lines.rank[line, cell], lines.rank[line, cell + 1]
    cut = best.cut._replace(
        found=(line < len(score)) & (top > -jnp.inf),
        feature=feature[draw, tile.offset],
        above=high,
        low=low,
        high=high,
        n_left=n_left,
        missing_left=missing_go_left(
            lines.n_missing[draw, tile.offset] > 0, line != draw, n_left, tile.nodes.size
        ),
        middle=middle[line, cell] if node.limits else None,
    )
    if tile.rules.method.random_cuts:
        cut = cut._replace(low=known_range[0][draw, tile.offset])
        cut = cut._replace(high=known_range[1][draw, tile.offset])
    own_line, found = take((line, cut.found), tile.segment)
    if tile.table.has_levels:
        cut = with_levels(tile, cut, lines.rank[own_line, tile.cell])
    order = jnp.where(found, lines.order[own_line, tile.cell], best.order)
    cut = jax.tree.map(lambda new, old: jnp.where(cut.found, new.T, old.T).T, cut, best.cut)
    return Best(top, cut, order, best.varies | varies)


class _Lines(NamedTuple):
    """Orders of the cells in which to try cuts: one for each draw, with missing values last.

    If the table may have any, a second set follows, in which they come first.
    """

    draw: Int[Array, " lines"]
    order: Int[Array, "lines cells"]
    rank: Int[Array, "lines cells"]
    place: Int[Array, "lines cells"]
    """Where each cell lies in its draw's first line, or -1 if no cut is to be tried after it."""
    n_missing: Int[Array, "draws nodes"]
    """Zero for a categorical feature, whose missing values are a level."""


def _lines(tile: Tile, feature: Array, order: Array, rank: Array) -> _Lines:
    draw, place = jnp.arange(len(order), dtype=jnp.int32), jnp.broadcast_to(tile.cell, order.shape)
    if not tile.table.facts.may_miss:
        return _Lines(draw, order, rank, place, jnp.zeros_like(feature))
    n_missing = along(tile.running(tile.is_missing(feature, rank).astype(jnp.int32)), tile.end - 1)
    n_missing = jnp.where(take(tile.table.categorical, feature), 0, n_missing)
    shift = along(n_missing, tile.segment) * tile.live
    is_known = tile.cell - shift >= tile.start
    source = jnp.where(is_known, tile.cell - shift, tile.cell - shift + tile.stop - tile.start)
    rotated = along(order, source), along(rank, source)
    second = draw, *rotated, jnp.where(is_known & (shift > 0), source, -1)
    both = map(jnp.concatenate, zip((draw, order, rank, place), second, strict=True))
    return _Lines._make([*both, n_missing])


def _first_of_the_best(
    tile: Tile, lines: _Lines, score: Float[Array, "lines cells"], earlier: Float[Array, " nodes"]
) -> tuple[Float[Array, " nodes"], Int[Array, " nodes"], Int[Array, " nodes"]]:
    """Each node's top score with the earlier one, and the line and cell of the first cut that ties
    with it. If there is none, the line is out of range."""
    n_draws, n_cells, key = tile.sizes.draws, len(tile.cell), signed_key(score)
    top = from_key(jnp.maximum(tile.maximum(key.max(0)), signed_key(earlier)))
    is_tied = key >= take(signed_key(lowest_tie(top)), tile.segment)
    side = jnp.arange(len(score), dtype=jnp.int32) // n_draws
    name = (lines.draw[:, None] * n_cells + lines.place) * 2 + side[:, None]
    winner = tile.minimum(jnp.where(is_tied & (lines.place >= 0), name, UNLIMITED).min(0))
    (draw, place), side = jnp.divmod(winner >> 1, n_cells), winner & 1
    line = jnp.where(winner == UNLIMITED, len(score), draw + side * n_draws)
    return top, line, place + side * lines.n_missing[draw, tile.offset]


def _known_range(tile: Tile, feature: Array, rank: Array) -> tuple[Array, Array]:
    """Each node's lowest rank, and its highest but for that of missing values."""
    known = jnp.where(tile.is_missing(feature, rank), 0, rank)
    high = jnp.maximum(tile.maximum(known.T).T, 0)
    return jnp.minimum(tile.minimum(rank.T).T, high), high


def _coarsen(tile: Tile, node: SummedNode, feature: Array, rank: Array, *ends: Array) -> Array:
    """Merge the ranks on each side of the only cut allowed."""
    draw_cuts = jax.vmap(partial(jax.vmap(tile.rules.random_cut), node))
    cut = along(draw_cuts(feature, *ends), tile.segment)
    categorical = along(take(tile.table.categorical, feature), tile.segment)
    stays = tile.is_missing(feature, rank) | categorical | ~tile.live
    return jnp.where(stays, rank, jnp.clip(rank, cut, cut + 1))
