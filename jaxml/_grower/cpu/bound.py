"""Ruling out the bins that cannot hold the best cut.

A cut's score is the sum of its two sides' gains, and joining two sets of rows never gives more
gain than they have apart. So no cut inside a bin scores more than the gain left of the bin, plus
the gain right of it, plus the gain of each of the bin's rows alone. Every edge between bins is a
real cut, so the best of those is a floor. A bin stays live only if its bound reaches the floor.

Bounds need not be exact, since they only choose what is scored exactly.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxml._grower.cpu.batch import COARSE, Batch
from jaxml._grower.cpu.rows import MARGIN, NodeRows
from jaxml._grower.rules import SummedNode
from jaxml._kernel import VECTOR, Extreme, Variable, for_vectors, loop, vectorised, when
from jaxml._numerics import to_float


class Floor:
    """A score that a cut must reach to be the node's best, and to be worth making."""

    def __init__(self, rows: NodeRows, node: SummedNode) -> None:
        self.rows, self.node, self.scores = rows, node, Extreme(1, jnp.float64)
        self.margin, self.all_apart = Variable(-1, jnp.float64), Variable(0, jnp.float64)

    def prepare(self) -> None:
        scale, self.all_apart.value = self.rows.prepare_gains(self.node)
        self.margin.value = MARGIN * scale

    def prepare_once(self) -> None:
        when(self.margin.value < 0)(self.prepare)

    def lowest_live(self, unsplit: Float[Array, ""]) -> Float[Array, ""]:
        worthwhile = unsplit + self.node.min_gain * (self.all_apart.value - unsplit)
        return jnp.maximum(self.scores.result(), worthwhile) - self.margin.value


def mark_live_bins(batch: Batch, floor: Floor | None) -> Int[Array, ""]:
    """Fill `bins.live`, and return the lanes that have a live bin, as bits."""
    bins, lanes = batch.bins, Variable(0, jnp.int64, (VECTOR,))
    if floor is None:
        for_vectors(batch.pitch)(partial(_weigh_edges, batch))
    else:
        for_vectors(batch.pitch)(partial(_score_edges, batch, floor))
        unsplit = bins.left_gain[0]  # A spare bin has the whole node on its left.
        lowest = floor.lowest_live(unsplit)
        batch.rows.least_gain.value = jnp.maximum(batch.rows.least_gain.value, lowest)

    def live_tags(at: Array) -> Int[Array, " bins"]:
        tag = bins.tag.block(at)
        weight = bins.right_weight.block(at) - bins.right_weight.block(at + 1)
        live = weight > 0
        if floor is not None:
            own = batch.rows.own_gains(weight, partial(_noted_gains, batch, at))
            bound = bins.left_gain.block(at) + own + bins.right_gain.block(at + 1)
            live &= jnp.where(tag & COARSE != 0, bound, bins.score.block(at)) >= lowest
        return jnp.where(live, tag, 0)

    @for_vectors(batch.pitch)
    def _(at: Array) -> None:
        bins.live.set_block(at, partial(live_tags, at))
        if floor is not None and batch.rules.layout.quadratic:
            some_coarse = vectorised(lambda: (bins.live.block(at) & COARSE).max() > 0)
            when(some_coarse)(partial(_tighten, batch, at, unsplit - floor.margin.value, lowest))
        lanes.value = vectorised(lambda: lanes.value | bins.live.block(at))

    return jnp.bitwise_or.reduce(lanes.value) & (COARSE - 1)


def _tighten(batch: Batch, at: Array, base: Array, lowest: Array) -> None:
    """A second bound for Gini and squared error, whose loss is a sum of squared distances.

    There the root of what a cut gains over no cut is a length. Moving a cut from an edge into a
    bin adds no more to that length than the spread of the bin's own rows allows.
    """
    bins, node = batch.bins, batch.node
    inside = batch.rows.edges(node, partial(_bin_totals, batch, at))
    margin, whole = bins.left_gain[0] - base, to_float(node.sums.weight)

    def edge(at: Array) -> tuple[Array, Array]:
        right = bins.right_weight.block(at)
        balance = to_float(right) * to_float(node.sums.weight - right)
        return bins.left_gain.block(at) + bins.right_gain.block(at) - base, balance

    def may_reach() -> Bool[Array, " bins"]:
        (first, p), (last, q) = edge(at), edge(at + 1)
        own = batch.rows.own_gains(inside.right_weight, partial(_noted_gains, batch, at))
        spread = (own - inside.right_gain + margin) * to_float(inside.right_weight)
        a = jnp.where(first > last, first, last)
        b = spread * whole / (p + q + 2 * jnp.where(p < q, p, q))
        # This is sqrt(a) + sqrt(b) >= sqrt(lowest - base), without the roots.
        short = lowest - base - margin - a - b
        return (short <= 0) | (short * short <= 4 * a * b)

    def live_tags() -> Int[Array, " bins"]:
        tag = bins.live.block(at)
        return jnp.where(may_reach() | (tag & COARSE == 0), tag, 0)

    bins.live.set_block(at, live_tags)


def _right_totals(batch: Batch, at: Array, channel: Any) -> Int[Array, " cuts"]:
    return batch.memory.histogram.block(batch.right_of(channel, at))


def _bin_totals(batch: Batch, at: Array, channel: Any) -> Int[Array, " bins"]:
    return _right_totals(batch, at, channel) - _right_totals(batch, at + 1, channel)


def _noted_gains(batch: Batch, at: Array) -> Int[Array, " bins"]:
    return _bin_totals(batch, at, batch.rows.n_channels + 1)


def _weigh_edges(batch: Batch, at: Array) -> None:
    weight = Variable(0, jnp.int64, (VECTOR,))

    @loop(batch.rules.layout.scored[0])
    def _(group: Any) -> None:
        weight.value += _right_totals(batch, at, group)

    batch.bins.right_weight.set_block(at, weight.value)


def _score_edges(batch: Batch, floor: Floor, at: Array) -> None:
    bins, node = batch.bins, batch.node
    edges = batch.rows.edges(node, partial(_right_totals, batch, at))
    bins.right_weight.set_block(at, edges.right_weight)
    bins.left_gain.set_block(at, edges.left_gain)
    bins.right_gain.set_block(at, edges.right_gain)

    def scores() -> Float[Array, " cuts"]:
        n_right = jnp.where(batch.counts_rows, _right_totals(batch, at, batch.rows.n_channels), 1)
        allowed = batch.rules.allows(node, n_right, edges.right_weight) & edges.possible
        score = edges.left_gain + edges.right_gain
        return jnp.where(allowed & (edges.right_weight > 0), score, -jnp.inf)

    bins.score.set_block(at, scores)
    floor.scores.offer(lambda: bins.score.block(at))
