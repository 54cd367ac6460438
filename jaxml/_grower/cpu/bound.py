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

from jaxml._grower.cpu.batch import Batch
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.frontier import SummedNode
from jaxml._numerics import from_key, signed_key
from jaxml._runtime import VECTOR, Variable, for_vectors, loop

_MARGIN = 2.0**-36
"""Relative to the scale of the gains, this covers both their rounding and the tie rule."""


class Floor:
    """A score that the node's best cut surely reaches."""

    def __init__(self, rows: NodeRows, node: SummedNode) -> None:
        self.margin = _MARGIN * rows.prepare_gains(node)
        self.key = Variable(signed_key(jnp.float64(-jnp.inf)), jnp.int64)

    def raise_to(self, scores: Float[Array, " cuts"]) -> None:
        self.key.value = jnp.maximum(self.key.value, signed_key(scores).max())

    def is_reached_by(self, scores: Float[Array, " cuts"]) -> Bool[Array, " cuts"]:
        return (scores >= from_key(self.key.value) - self.margin) & (scores > -jnp.inf)


def mark_live_bins(batch: Batch, floor: Floor | None) -> Int[Array, ""]:
    """Fill `bins.live`, and return the lanes that have a live bin, as bits."""
    bins, lanes = batch.bins, Variable(0, jnp.int64)
    if floor is None:
        for_vectors(batch.n_bins.value)(partial(_weigh_edges, batch))
    else:
        for_vectors(batch.n_bins.value)(partial(_score_edges, batch, floor))

    @for_vectors(batch.n_bins.value)
    def _(at: Array) -> None:
        tag = bins.lane.block(at)
        weight = bins.right_weight.block(at) - bins.right_weight.block(at + 1)
        live = weight > 0
        if floor is not None:
            terms = batch.rules.layout.terms
            own = terms.pure_gain(1.0 * weight) if terms else bins.own_gain.block(at)
            bound = bins.left_gain.block(at) + own + bins.right_gain.block(at + 1)
            live &= floor.is_reached_by(jnp.where(tag < 0, bound, bins.score.block(at)))
        bins.live.set_block(at, jnp.where(live, tag, 0))
        lanes.value |= jnp.bitwise_or.reduce(bins.live.block(at))

    return lanes.value & (2**63 - 1)


def _right_totals(batch: Batch, at: Array, channel: Any) -> Int[Array, " cuts"]:
    return batch.memory.histogram.block(batch.right_of(channel, at))


def _in_use(batch: Batch, at: Array, weight: Int[Array, " cuts"]) -> Int[Array, " cuts"]:
    """The last vector runs past the last bin."""
    return jnp.where(at + jnp.arange(VECTOR, dtype=jnp.int32) < batch.n_bins.value, weight, 0)


def _weigh_edges(batch: Batch, at: Array) -> None:
    weight = Variable(0, jnp.int64, (VECTOR,))

    @loop(batch.rules.layout.scored[0])
    def _(group: Any) -> None:
        weight.value += _right_totals(batch, at, group)

    batch.bins.right_weight.set_block(at, _in_use(batch, at, weight.value))


def _score_edges(batch: Batch, floor: Floor, at: Array) -> None:
    bins, node = batch.bins, batch.node
    edges = batch.rows.edges(node, partial(_right_totals, batch, at))
    weight = _in_use(batch, at, edges.right_weight)
    n_right = jnp.where(batch.counts_rows, _right_totals(batch, at, batch.rows.n_channels), 1)
    allowed = batch.rules.allows(node, n_right, weight) & edges.possible
    allowed &= (weight > 0) & (weight < node.sums.weight)
    bins.right_weight.set_block(at, weight)
    bins.left_gain.set_block(at, edges.left_gain)
    bins.right_gain.set_block(at, edges.right_gain)
    bins.score.set_block(at, jnp.where(allowed, edges.left_gain + edges.right_gain, -jnp.inf))
    floor.raise_to(bins.score.block(at))
