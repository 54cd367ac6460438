"""Scoring the cut after each cell of a tile, for several orders of the cells at once."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._grower.gpu.groups import along
from jaxml._grower.gpu.tile import Tile
from jaxml._grower.rules import SummedNode
from jaxml._numerics import take

_FEW_TERMS = 8
_NODE_WEIGHT = 2.0**40
"""Estimates take each node to weigh this much."""


class Scores(NamedTuple):
    score: Float[Array, "lines cells"]
    """-inf for a cut that is not allowed, and perhaps for one short of its node's best."""
    predictions: tuple[Array, Array] | None = None
    """Of the two sides, under monotonic constraints."""


def score_by_totals(tile: Tile, node: SummedNode, order: Array, is_cut: Array) -> Scores:
    """With a running total for each class or statistic."""
    amounts, shift = tile.narrowed(node)
    n_groups, own = node.sums.totals.shape[1], take(amounts, order)[:, :, None]
    if n_groups > 1:
        is_own = take(tile.group, order)[:, :, None] == jnp.arange(n_groups, dtype=jnp.int32)
        own = jnp.where(is_own[..., None], own, 0)
    left = tile.running(own, 1).astype(jnp.int64) << take(shift, tile.segment)[:, None, None]
    # A short sum that is written out fuses with what follows.
    is_short = n_groups <= _FEW_TERMS
    weight = reduce(jnp.add, jnp.unstack(left[..., 0], axis=2)) if is_short else left[..., 0].sum(2)
    whole = node.sums.totals[:, :, 0].sum(1)

    def of_cut(node: SummedNode, whole: Array, weight: Array, left: Array) -> Scores:
        sums, rules = node.sums, tile.rules
        sides = sums.summary(left, weight), sums.summary(sums.totals - left, whole - weight)
        return Scores(
            rules.score_sides(*sides), rules.predictions_of_sides(*sides) if node.limits else None
        )

    of_line = partial(jax.vmap(of_cut), *take((node, whole), tile.segment))
    score, predictions = jax.vmap(of_line)(weight, left)
    return Scores(jnp.where(is_cut & tile.allows(node, weight), score, -jnp.inf), predictions)


def score_by_own_class(tile: Tile, node: SummedNode, order: Array, is_cut: Array) -> Scores:
    """For Gini and entropy, at a cost for each cell that does not grow with the classes.

    Moving a row across a cut changes only its own class's terms, so running sums of those
    changes give every score. For Gini with whole weights they are exact integers. Otherwise they
    are estimates, and the few cuts near their node's best are then scored exactly.
    """
    amounts, shift = tile.narrowed(node)
    label, weight = take((tile.group, amounts[:, 0]), order)
    totals = (node.sums.totals[:, :, 0] >> shift[:, None]).astype(weight.dtype)
    left_weight = tile.running(weight)
    allowed = is_cut & tile.allows(node, left_weight.astype(jnp.int64) << take(shift, tile.segment))
    whole = take(totals.sum(1, dtype=weight.dtype), tile.segment)
    sides, terms = jnp.stack([left_weight, whole - left_weight]), tile.rules.layout.terms
    sum_terms = partial(_terms_of_sides, tile, totals, label, weight)
    assert terms
    if tile.static.whole_weights and terms.gains_are_scores:
        squares = sum_terms(lambda own: terms.gain_term(own.astype(jnp.int64)))
        left, right = zip(squares.astype(jnp.float64), sides.astype(jnp.float64), strict=True)
        return Scores(jnp.where(allowed, terms.score(left, right, totals.shape[1]), -jnp.inf))  # type: ignore[arg-type]

    unit = _NODE_WEIGHT / whole.astype(jnp.float64)
    scale = 2.0**58 / terms.gain_term(jnp.float64(_NODE_WEIGHT))
    summed = sum_terms(lambda own: (terms.gain_term(own * unit) * scale).astype(jnp.int64))
    gain = jnp.minimum(terms.gain(summed / scale, sides * unit), terms.pure_gain(sides * unit))
    estimate = jnp.where(allowed, gain[0] + gain[1], -jnp.inf)
    # A term is rounded by 2 ** -58 of the node's. Divided by a light side's weight, that costs
    # at most its root for each class, since no side gains more than it weighs.
    margin = _NODE_WEIGHT * 2.0**-26 * math.sqrt(totals.shape[1])
    near = allowed & (estimate >= take(tile.maximum(estimate.max(0)), tile.segment) - margin)
    return Scores(_exact_scores(tile, node, totals, shift, label, weight, near))


def _terms_of_sides(
    tile: Tile,
    totals: Int[Array, "nodes classes"],
    label: Int[Array, "lines cells"],
    weight: Int[Array, "lines cells"],
    term: Callable[[Array], Array],
) -> Int[Array, "sides lines cells"]:
    """On each side of each cut, the sum over the classes of `term` of their weights."""
    by_class, sorted_label = tile.order_by(label)
    earlier = jnp.cumsum(totals, 1, totals.dtype) - totals
    own = tile.running(along(weight, by_class)) - earlier[tile.segment, sorted_label]
    own = jax.vmap(lambda a, at: jnp.zeros_like(a).at[at].set(a, unique_indices=True))(
        own, by_class
    )
    # The weight of each cell's class on either side, if the cell itself is counted there.
    with_cell = jnp.stack([own, totals[tile.segment, label] - own + weight])
    left, passed = tile.running(term(with_cell) - term(with_cell - weight))
    return jnp.stack([left, along(passed, tile.stop - 1) - passed])


def _exact_scores(
    tile: Tile,
    node: SummedNode,
    totals: Int[Array, "nodes classes"],
    shift: Int[Array, " nodes"],
    label: Int[Array, "lines cells"],
    weight: Int[Array, "lines cells"],
    chosen: Bool[Array, "lines cells"],
) -> Float[Array, "lines cells"]:
    """Of the chosen cuts, some at a time: each class is counted between one cut and the next."""
    shape, (label, weight, chosen) = chosen.shape, map(jnp.ravel, (label, weight, chosen))
    size, cuts = min(2 * tile.n_segments, len(chosen)), jnp.arange(len(chosen), dtype=jnp.int32)
    following = jnp.cumsum(chosen, dtype=jnp.int32) - chosen
    through = jnp.cumsum(totals, axis=0, dtype=totals.dtype)

    def some(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, scores = state
        place = jnp.where(chosen & (following >= start), following - start, size)
        cut = jnp.full(size, len(cuts), jnp.int32).at[place].set(cuts, mode="drop")
        counts = jnp.zeros((size, totals.shape[1]), weight.dtype)
        counts = counts.at[jnp.maximum(following - start, 0), label].add(weight, mode="drop")
        line, cell = jnp.divmod(cut, shape[1])
        segment = take(tile.segment, cell)
        to_end_of_node = line[:, None] * through[-1] + take(through, segment)
        right = to_end_of_node - jnp.cumsum(counts, axis=0, dtype=counts.dtype)
        right = right.astype(jnp.int64) << take(shift, segment)[:, None]
        found = jax.vmap(tile.rules.score)(take(node, segment), right[:, :, None])
        return start + size, scores.at[cut].set(found, mode="drop")

    n_chosen, first = chosen.sum(dtype=jnp.int32), (jnp.int32(0), jnp.full(len(cuts), -jnp.inf))
    return lax.while_loop(lambda state: state[0] < n_chosen, some, first)[1].reshape(shape)
