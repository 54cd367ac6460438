"""Scoring the cut after each cell of a tile, in a given order of the cells."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._grower.gpu.tile import Runs, Tile
from jaxml._grower.rules import SummedNode
from jaxml._grower.statistics import (
    Description,
    Moments,
    Sums,
    absolute_impurity,
    absolute_loss,
    absolute_score,
    deviation_scale,
    moments_of,
    weight_to_reach,
)
from jaxml._nodes import sum_in_order
from jaxml._numerics import from_key, midpoint, signed_key, sort, take, to_float

_NODE_WEIGHT = 2.0**40
"""Estimates take each node to weigh this much."""


class Scores(NamedTuple):
    score: Float[Array, " cells"]
    """-inf for a cut that is not allowed, and perhaps for one short of its node's best."""
    predictions: tuple[Array, Array] | None = None
    """Of the two sides, under monotonic constraints."""


def _by_class(tile: Tile, group: Array, amounts: Array) -> Int[Array, "cells groups width"]:
    """What each cell adds to each of the totals."""
    own = group[:, None] == jnp.arange(tile.n_groups, dtype=jnp.int32)
    return jnp.where(own[:, :, None], amounts[:, None, :], 0)


def has_many_classes(tile: Tile) -> bool:
    return bool(tile.rules.layout.terms) and tile.n_groups > tile.static.tiling.few_classes


def score_by_totals(tile: Tile, node: SummedNode, order: Array, is_cut: Array) -> Scores:
    """With a running total for each class or statistic."""
    amounts, shift = tile.narrowed(node)
    left = tile.running(_by_class(tile, *take((tile.group, amounts), order)))
    left = left.astype(jnp.int64) << take(shift, tile.segment)[:, None, None]
    allowed, node = is_cut & tile.allows(node, left[:, :, 0].sum(1)), take(node, tile.segment)
    right = node.sums.totals - left
    score = jnp.where(allowed, jax.vmap(tile.rules.score)(node, right), -jnp.inf)
    return Scores(score, jax.vmap(tile.rules.predictions)(node, right) if node.limits else None)


def score_by_own_class(tile: Tile, node: SummedNode, order: Array, is_cut: Array) -> Scores:
    """For Gini and entropy, at a cost for each cell that does not grow with the classes.

    Moving a row across a cut changes only its own class's terms, so running sums of those
    changes estimate every score. The few cuts near their node's best are then scored exactly.
    """
    amounts, shift = tile.narrowed(node)
    label, weight = take(
        (tile.group.astype(np.min_scalar_type(tile.n_groups)), amounts[:, 0]), order
    )
    totals = (node.sums.totals[:, :, 0] >> shift[:, None]).astype(weight.dtype)
    left_weight = tile.running(weight)
    allowed = is_cut & tile.allows(node, left_weight.astype(jnp.int64) << take(shift, tile.segment))
    estimate = jnp.where(allowed, _estimates(tile, totals, label, weight, left_weight), -jnp.inf)
    # A term is rounded by 2 ** -58 of the node's. Divided by a light side's weight, that costs
    # at most its root for each class, since no side gains more than it weighs.
    margin = _NODE_WEIGHT * 2.0**-26 * math.sqrt(tile.n_groups)
    near = allowed & (estimate >= take(tile.maximum(estimate), tile.segment) - margin)
    return Scores(_exact_scores(tile, node, totals, shift, label, weight, near))


def _running_by_class(
    tile: Tile, totals: Array, label: Array, weight: Array
) -> Int[Array, " cells"]:
    """The weight of each cell's own class in its node, up to and with that cell."""
    bits = len(label).bit_length()
    kind = (
        jnp.uint32
        if bits + tile.n_groups.bit_length() <= tile.static.tiling.narrow_key_bits
        else jnp.uint64
    )
    (key,) = sort(label.astype(kind) << bits | tile.cell.astype(kind))
    cell = (key & 2**bits - 1).astype(jnp.int32)
    running = jnp.cumsum(take(weight, cell), dtype=weight.dtype)
    running = jnp.zeros_like(weight).at[cell].set(running, unique_indices=True)
    earlier = jnp.cumsum(totals.T, dtype=weight.dtype) - totals.T.ravel()
    return running - take(earlier, label.astype(jnp.int32) * tile.n_segments + tile.segment)


def _estimates(tile: Tile, totals: Array, label: Array, weight: Array, left_weight: Array) -> Array:
    terms = tile.rules.layout.terms
    assert terms
    whole = take(totals.sum(1, dtype=weight.dtype), tile.segment)
    unit = _NODE_WEIGHT / whole.astype(jnp.float64)
    scale = 2.0**58 / terms.gain_term(jnp.float64(_NODE_WEIGHT))

    def term(own: Array) -> Int[Array, " cells"]:
        return (terms.gain_term(own * unit) * scale).astype(jnp.int64)

    own = _running_by_class(tile, totals, label, weight)

    def add_side(estimate: Array, is_right: Bool[Array, ""]) -> tuple[Array, None]:
        """The sides are taken in turn, so that they share their memory."""
        with_cell = jnp.where(
            is_right, totals.at[tile.segment, label].get(mode="clip") - own + weight, own
        )
        total = tile.running(term(with_cell) - term(with_cell - weight))
        total = jnp.where(is_right, take(take(total, tile.end - 1), tile.segment) - total, total)
        side = jnp.where(is_right, whole - left_weight, left_weight) * unit
        return estimate + jnp.minimum(terms.gain(total / scale, side), terms.pure_gain(side)), None

    return lax.scan(add_side, jnp.zeros(len(label)), jnp.array([False, True]))[0]


def _exact_scores(
    tile: Tile,
    node: SummedNode,
    totals: Int[Array, "nodes classes"],
    shift: Int[Array, " nodes"],
    label: Int[Array, " cells"],
    weight: Int[Array, " cells"],
    chosen: Bool[Array, " cells"],
) -> Float[Array, " cells"]:
    """Of the chosen cuts, some at a time: each class is counted between one cut and the next."""
    size, n_cells = min(2 * tile.n_segments, len(chosen)), len(chosen)
    following = jnp.cumsum(chosen, dtype=jnp.int32) - chosen
    through = jnp.cumsum(totals, axis=0, dtype=totals.dtype)

    def some(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, scores = state
        place = jnp.where(chosen & (following >= start), following - start, size)
        cell = jnp.full(size, n_cells, jnp.int32).at[place].set(tile.cell, mode="drop")
        counts = jnp.zeros((size, tile.n_groups), weight.dtype)
        counts = counts.at[jnp.maximum(following - start, 0), label].add(weight, mode="drop")
        segment = take(tile.segment, cell)
        right = take(through, segment) - jnp.cumsum(counts, axis=0, dtype=counts.dtype)
        right = right.astype(jnp.int64) << take(shift, segment)[:, None]
        found = jax.vmap(tile.rules.score)(take(node, segment), right[:, :, None])
        return start + size, scores.at[cell].set(found, mode="drop")

    n_chosen, first = chosen.sum(dtype=jnp.int32), (jnp.int32(0), jnp.full(n_cells, -jnp.inf))
    return lax.while_loop(lambda state: tile.anywhere(state[0] < n_chosen), some, first)[1]


class _Output(NamedTuple):
    """Slots are numbered through the tile."""

    slot: Int[Array, " cells"]
    rows: Moments
    value: Float[Array, " slots"]
    deviation: Float[Array, " slots"]


def _before(amounts: Int[Array, " cells"]) -> Int[Array, " cells+1"]:
    return jnp.pad(jnp.cumsum(amounts, dtype=amounts.dtype), (1, 0))


def _select(
    slot: Array, rows: Moments, start: Array, end: Array, upper: bool
) -> tuple[Moments, Moments, Array]:
    """For each run of cells: its moments, those below its median, and the median's slot.

    From the highest bit down, cells are parted stably by that bit of their slot, and each run
    follows the part that holds its median. This is a walk down a wavelet matrix.
    """

    def within(rows: Moments, start: Array, end: Array) -> Moments:
        return Moments._make(take(sums, end) - take(sums, start) for sums in map(_before, rows))

    total, n_bits = within(rows, start, end), len(slot).bit_length()
    needed = weight_to_reach(total.weight, upper)
    cell = jnp.arange(len(slot), dtype=jnp.int32)

    def one_bit(turn: Array, state: tuple) -> tuple:
        slot, rows, start, end, below, median = state
        low = (slot >> (n_bits - 1 - turn)) & 1 == 0
        n_low = _before(low.astype(jnp.int32))
        part = within(Moments._make(a * low for a in rows), start, end)
        passes = below.weight + part.weight < needed

        def moved(place: Array, goes_high: Array) -> Array:
            return jnp.where(goes_high, n_low[-1] + place - take(n_low, place), take(n_low, place))

        place = moved(cell, ~low)
        slot, rows = jax.tree.map(
            lambda a: jnp.zeros_like(a).at[place].set(a, unique_indices=True), (slot, rows)
        )
        return (
            slot,
            rows,
            moved(start, passes),
            moved(end, passes),
            below.plus(part, passes),
            2 * median + passes,
        )

    state = slot, rows, start, end, total.plus(total, -1), jnp.zeros_like(start)
    *_, below, median = lax.fori_loop(jnp.int32(0), jnp.int32(n_bits), one_bit, state)
    return total, below, median


class TileMedians:
    """Absolute error. The medians of all sides are found together, one bit at a time."""

    def __init__(self, tile: Runs, sums: Sums) -> None:
        self.tile, self.sums = tile, sums
        self.outputs, values, losses = lax.map(self._prepare, tile.rows.target.T)
        self.value, self.loss = values.T, sum_in_order(losses)

    def _prepare(self, y: Float[Array, " cells"]) -> tuple[_Output, Array, Array]:
        """One output, and each node's median and loss in it."""
        tile, key = self.tile, signed_key(y)
        order = sort(key.astype(jnp.uint64) ^ jnp.uint64(2**63), tile.cell)[1]
        order = sort(take(tile.segment, order).astype(jnp.uint32), order)[1]
        key, weight = take((key, tile.amounts[:, 0] * tile.live), order)
        is_new = (key != jnp.roll(key, 1)) | (tile.cell == take(tile.first, tile.segment))
        slot, y = jnp.cumsum(is_new, dtype=jnp.int32) - is_new[0], from_key(key)
        total, below = take(self.sums.totals[:, 0, 0], tile.segment), tile.running(weight) - weight
        lower, upper = (
            tile.maximum(jnp.where(below < weight_to_reach(total, upper), y, -jnp.inf))
            for upper in (False, True)
        )
        centre, scale = take((lower, jax.vmap(deviation_scale)(self.sums)), tile.segment)
        deviation = jnp.where(tile.live, (y - centre) * scale, 0.0)
        rows = moments_of(weight, deviation)
        loss = to_float(take(tile.running(jnp.abs(rows.deviation)), tile.end - 1))
        by_cell = jax.tree.map(lambda a: jnp.zeros_like(a).at[order].set(a), (slot, rows))
        firsts = jnp.where(is_new, slot, len(slot))
        by_slot = (jnp.zeros_like(y).at[firsts].set(a, mode="drop") for a in (y, deviation))
        return _Output._make([*by_cell, *by_slot]), midpoint(lower, upper), loss

    def described(self, described: Description) -> Description:
        impurity = jax.vmap(absolute_impurity)(self.sums, self.loss)
        return described._replace(value=self.value, impurity=impurity)

    def score(self, tile: Tile, node: SummedNode, order: Array, is_cut: Array) -> Scores:
        first, end = take((tile.first, tile.end), tile.segment)
        runs = jnp.stack([first, tile.cell + 1]), jnp.stack([tile.cell + 1, end])

        def add_output(loss: Array, output: _Output) -> tuple[Array, Array | None]:
            cells = take((output.slot, output.rows), order)
            rows, below, lower = _select(*cells, *runs, upper=False)
            left, right = absolute_loss(rows, below, take(output.deviation, lower))
            if not node.limits:
                return loss + (left + right), None
            upper = _select(*cells, *runs, upper=True)[2]
            return loss + (left + right), midpoint(
                take(output.value, lower), take(output.value, upper)
            )

        loss, values = lax.scan(add_output, jnp.zeros(len(order)), self.outputs)
        allowed = is_cut & tile.allows(node, tile.running(take(tile.amounts[:, 0], order)))
        score = jnp.where(allowed, absolute_score(take(self.loss, tile.segment), loss), -jnp.inf)
        return Scores(score, None if values is None else (values[0, 0], values[0, 1]))
