"""Absolute error in a tile."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxml._grower.gpu.groups import Runs, Segments
from jaxml._grower.gpu.scores import Scores
from jaxml._grower.gpu.tile import Tile
from jaxml._grower.rules import SummedNode
from jaxml._grower.statistics import (
    Description,
    Moments,
    Rows,
    Sums,
    absolute_impurity,
    absolute_loss,
    absolute_score,
    describe,
    deviation_scale,
    moments_of,
    summarise,
    weight_to_reach,
)
from jaxml._nodes import sum_in_order
from jaxml._numerics import from_key, midpoint, signed_key, sort, stable_order, take, to_float
from jaxml.criteria import Criterion, Layout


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
        is_new = (key != jnp.roll(key, 1)) | (tile.cell == tile.start)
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
        return jax.vmap(partial(self._score_line, tile, node))(order, is_cut)

    def _score_line(self, tile: Tile, node: SummedNode, order: Array, is_cut: Array) -> Scores:
        runs = jnp.stack([tile.start, tile.cell + 1]), jnp.stack([tile.cell + 1, tile.stop])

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


def describe_groups(
    rows: Rows,
    group: Int[Array, " rows"],
    sizes: Int[Array, " groups"],
    criterion: Criterion,
    layout: Layout,
    first_seen: bool,
) -> Description:
    """The node that each group of rows makes. A row whose group is `len(sizes)` belongs to none."""
    if not layout.medians:
        groups = Segments(rows, group, len(sizes))
        return describe(groups, summarise(groups, sizes, criterion, layout), criterion, first_seen)
    order, group = stable_order(group)
    runs = Runs(take(rows, order), group, sizes, sizes.cumsum(dtype=jnp.int32))
    sums = summarise(runs, sizes, criterion, layout)
    return TileMedians(runs, sums).described(describe(runs, sums, criterion, first_seen))
