"""One node's best cut: each drawn feature is counted into bins if that is cheap, else sorted."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Int

from jaxml._grower.cpu import presorted
from jaxml._grower.cpu.candidates import (
    Candidates,
    Part,
    Records,
    keep_records,
    new_candidates,
    new_records,
    score_candidates,
)
from jaxml._grower.cpu.cells import SortSpace, Span, make_cell, new_sort_space, position_of, rank_of
from jaxml._grower.frontier import Cut, Node, Open, Ranks, Search, left_levels
from jaxml._numerics import level_bit
from jaxml._runtime import add, as_bits, lowest_bit, read, repeat, when, write

_BIN_WORDS = 2**16
_BINS_PER_ROW = 4
_DRAWS = 8


class Tallied(NamedTuple):
    """A node's rows. Row `number[i]` adds `amounts[i]`; with several groups, that ends in one."""

    number: Int[Array, " rows"]
    amounts: Int[Array, "rows words"]
    whole: Part
    run: Open

    def add_to(
        self, totals: Array, position: Array, *index: Array, times: Array | int = 1
    ) -> Array:
        (n_groups, width), row = self.whole.totals.shape, read(self.amounts, position)
        return add(totals, row[:width] * times, *index, row[-1] if n_groups > 1 else 0)


class Bins(NamedTuple):
    """Totals by rank, all zero between features."""

    totals: Int[Array, "bins groups width"]
    sizes: Int[Array, " bins"]
    filled: Int[Array, " bins"]
    level_keys: Int[Array, " levels"]
    level_order: Int[Array, "draws levels"]
    """For each draw, its levels in the order scanned; the last entry is their number."""


class Scratch(NamedTuple):
    space: SortSpace
    bins: Bins
    cuts: Candidates
    records: Records
    constant: Int[Array, "features 2"]
    """The last run in which each feature was constant. It is so in every run within that one."""


_Progress = tuple[Int[Array, ""], Bool[Array, ""], Scratch]


def new_scratch(
    n_rows: int, table: Ranks, shape: tuple[int, int], max_drawn: int, all_drawn: bool
) -> Scratch:
    n_ranks, n_levels = table.max_rank + 1, table.max_levels + 1
    n_bins = max(min(n_ranks, _BIN_WORDS // (shape[0] * shape[1])), n_levels)
    bins = Bins(
        totals=jnp.zeros((n_bins, *shape), jnp.int64),
        sizes=jnp.zeros(n_bins, jnp.int32),
        filled=jnp.zeros(n_bins, jnp.int32),
        level_keys=jnp.zeros(n_levels, jnp.int64),
        level_order=jnp.zeros((max_drawn, n_levels + 1), jnp.int32),
    )
    cuts = new_candidates(min(n_ranks, n_rows), shape, 1 + table.may_miss)
    return Scratch(
        new_sort_space(n_rows, presorted.n_columns(table, all_drawn)),
        bins,
        cuts,
        new_records(),
        jnp.zeros((len(table.n_values), 2), jnp.int32),
    )


def find_cut(
    search: Search, node: Node, rows: Tallied, wanted: Bool[Array, ""], scratch: Scratch
) -> tuple[Cut, Scratch]:
    size = rows.whole.size
    run = rows.run.start + jnp.stack([0, size])
    # Two rows part in one way only, so the first feature that varies is as good as any.
    n_drawn = jnp.where(search.symmetric & (size == 2), 1, search.n_drawn)

    def due(draw: Array, varied: Array) -> Array:
        return wanted & (draw < jnp.where(varied, n_drawn, search.n_pool))

    def next_draws(state: _Progress) -> _Progress:
        first, varied, scratch = state
        features = jax.vmap(search.feature, (None, 0))(
            node, first + jnp.arange(_DRAWS, dtype=jnp.int32)
        )
        earlier = jax.vmap(partial(read, scratch.constant))(features)
        unknown = as_bits((run[0] < earlier[:, 0]) | (earlier[:, 1] < run[1]))

        def next_feature(state: _Progress) -> _Progress:
            waiting, varied, scratch = state
            place = lowest_bit(waiting)
            feature = _Feature(search, node, rows, first + place, read(features, place))
            varies, scratch = feature.search(scratch, run)
            return waiting & (waiting - 1), varied | varies, scratch

        def more(state: _Progress) -> Array:
            return (state[0] != 0) & due(first + lowest_bit(state[0]), state[1])

        return first + _DRAWS, *lax.while_loop(more, next_feature, (unknown, varied, scratch))[1:]

    records = scratch.records._replace(top=jnp.float64(-jnp.inf), n=jnp.int32(0))
    state = jnp.int32(0), jnp.bool_(False), scratch._replace(records=records)
    scratch = lax.while_loop(lambda state: due(*state[:2]), next_draws, state)[2]
    return _winner(search.table, size, scratch), scratch


def _winner(table: Ranks, size: Array, scratch: Scratch) -> Cut:
    draw, feature, place, below, above, n_left, n_missing, side = scratch.records.winner()
    n_left += side * n_missing
    missing_left = jnp.where(n_missing > 0, side > 0, 2 * n_left > size)
    levels = jnp.zeros(table.level_words, jnp.uint32)
    cut = Cut(scratch.records.n > 0, feature, below, above, n_left, missing_left, levels)
    if not table.max_levels:
        return cut

    order = scratch.bins.level_order
    missing, categorical = read(table.n_values, feature), read(table.categorical, feature)
    n_present = jnp.where(cut.found & categorical, read(order, draw, table.max_levels + 1), 0)

    def find_missing(i: Array, left: Array) -> Array:
        return jnp.where(read(order, draw, i) == missing, i <= place, left)

    def mark(i: Array, against: Array) -> Array:
        level = read(order, draw, i)
        return add(against, level_bit(level) * ((i <= place) != missing_left), level >> 5)

    missing_left = repeat(n_present, find_missing, missing_left)
    levels = left_levels(repeat(n_present, mark, levels), missing_left & categorical)
    return cut._replace(missing_left=missing_left, levels=levels)


class _Feature:
    """The search of one drawn feature in one node.

    In a sparse column the rows of rank 0 are left out of the cells. They lie left of every
    cut, and their totals follow by subtraction.
    """

    def __init__(
        self, search: Search, node: Node, rows: Tallied, draw: Array, feature: Array
    ) -> None:
        self.plan, self.node, self.rows, self.draw = search, node, rows, draw
        self.feature = feature
        self.missing_rank = read(search.table.n_values, self.feature)
        self.categorical = read(search.table.categorical, self.feature) & (
            search.table.max_levels > 0
        )

    def search(self, scratch: Scratch, run: Array) -> tuple[Bool[Array, ""], Scratch]:
        """Record the feature's good cuts, and say whether it varies in the node."""
        kept = presorted.look_up(scratch.space, self.plan.table, self.feature, self.rows.run)
        cells, span = self._gather(scratch.space.cells, kept)
        varies = (span.size > 0) & ((span.low < span.high) | (span.size < self.rows.whole.size))
        constant = when(~varies, lambda c: write(c, run, self.feature), scratch.constant)
        scratch = scratch._replace(space=scratch.space._replace(cells=cells), constant=constant)
        return varies, when(varies, lambda s: self._search_cells(s, span, kept), scratch)

    def _gather(self, cells: Array, kept: presorted.Kept | None) -> tuple[Array, Span]:
        """List the node's rows with their ranks, unless they are at hand."""
        table, size = self.plan.table, self.rows.whole.size
        size = jnp.where(kept.ready, 0, size) if kept else size
        sparse = read(table.sparse, self.feature) & ~self.categorical & (self.plan.only_cut is None)
        skipped = sparse.astype(jnp.uint32)

        def gather(i: Array, state: tuple[Array, Array, Array, Array]) -> tuple[Array, ...]:
            cells, n, low, high = state
            rank = table.rank(self.feature, read(self.rows.number, i), size)
            # A skipped rank wraps round to the largest unsigned number, and so is never `low`.
            low = jnp.minimum(low, rank.astype(jnp.uint32) - skipped)
            n_next = n + (rank.astype(jnp.uint32) >= skipped)
            return write(cells, make_cell(rank, i), n), n_next, low, jnp.maximum(high, rank)

        state = cells, jnp.int32(0), jnp.uint32(2**31 - 2), jnp.int32(-1)
        cells, n, low, high = repeat(size, gather, state)  # type: ignore[arg-type]
        span = Span(n, (low + skipped).astype(jnp.int32), high)
        if kept:
            span = jax.tree.map(partial(jnp.where, kept.ready), kept.span, span)
        return cells, span

    def _search_cells(self, scratch: Scratch, span: Span, kept: presorted.Kept | None) -> Scratch:
        space, bins, cuts, records, constant = scratch
        if self.plan.only_cut is not None:
            cells, span = self._coarsen(space.cells, span)
            space = space._replace(cells=cells)
        zeros, missing = self._zeros(space.cells, span), self._missing(space.cells, span)
        # Using `missing` here orders its pass before the sort, which spares a copy of the cells.
        limit = jnp.minimum(_BINS_PER_ROW * (span.size - missing.size), len(bins.sizes))
        countable = self.categorical | (span.high - span.low < limit)
        if kept:
            countable &= ~kept.ready & ~kept.due

        def count(state: tuple[Bins, Candidates, Array]) -> tuple[Bins, Candidates, Array]:
            bins, n_filled = self._count(space.cells, span, state[0])
            if self.plan.table.max_levels:
                bins = when(self.categorical, lambda b: self._order_levels(b, span, n_filled), bins)
            return *self._scan_bins(bins, n_filled, span, zeros, state[1]), n_filled

        def sort(state: tuple[SortSpace, Candidates, Array]) -> tuple[SortSpace, Candidates, Array]:
            space, first = presorted.sort_unless_kept(state[0], span, kept)
            return space, *self._scan_cells(space.sorted, first, span, zeros, state[1])

        # Each scan lists the cut below every distinct rank; the first may have no rows on its left.
        bins, cuts, n = when(countable, count, (bins, cuts, jnp.int32(0)))
        space, cuts, n = when(~countable, sort, (space, cuts, n))
        cuts, top = score_candidates(
            lambda *left: self.plan.score(self.node, *left), cuts, n, missing
        )

        def describe(i: Array, side: Array) -> Array:
            n_left, above = read(cuts.places, i)
            below = jnp.where(i > 0, read(cuts.places, i - 1, 1), 0)
            return jnp.stack(
                [self.draw, self.feature, i - 1, below, above, n_left, missing.size, side]
            )

        return Scratch(space, bins, cuts, keep_records(records, cuts, top, describe), constant)

    def _coarsen(self, cells: Array, span: Span) -> tuple[Array, Span]:
        """Merge the ranks on each side of the only cut allowed."""
        assert self.plan.only_cut is not None
        missing, (size, low, high) = self.missing_rank, span

        def highest_known(i: Array, top: Array) -> Array:
            rank = rank_of(read(cells, i))
            return jnp.where(rank == missing, top, jnp.maximum(top, rank))

        def merge(i: Array, cells: Array) -> Array:
            rank = rank_of(read(cells, i))
            return write(
                cells, make_cell(jnp.where(rank == missing, rank, cut + (rank > cut)), i), i
            )

        holes = high == missing
        top = repeat(jnp.where(holes, size, 0), highest_known, jnp.where(holes, low, high))
        cut = self.plan.only_cut(self.node, self.feature, low, top)
        merged = repeat(jnp.where(self.categorical, 0, size), merge, cells)
        high = jnp.where(self.categorical | holes, high, cut + 1)
        return merged, Span(size, jnp.where(self.categorical, low, cut), high)

    def _zeros(self, cells: Array, span: Span) -> Part:
        """The rows left out."""
        whole = self.rows.whole
        some = span.size < whole.size

        def tally(i: Array, totals: Array) -> Array:
            return self.rows.add_to(totals, position_of(read(cells, i)))

        listed = repeat(jnp.where(some, span.size, 0), tally, jnp.zeros_like(whole.totals))
        return Part(jnp.where(some, whole.totals - listed, 0), whole.size - span.size)

    def _missing(self, cells: Array, span: Span) -> Part:
        def tally(i: Array, part: Part) -> Part:
            cell = read(cells, i)
            hole = rank_of(cell) == self.missing_rank
            totals = self.rows.add_to(part.totals, position_of(cell), times=hole)
            return Part(totals, part.size + hole)

        none = Part(jnp.zeros_like(self.rows.whole.totals), jnp.int32(0))
        if not self.plan.table.may_miss:
            return none
        holes = (span.high == self.missing_rank) & ~self.categorical
        return repeat(jnp.where(holes, span.size, 0), tally, none)

    def _count(self, cells: Array, span: Span, bins: Bins) -> tuple[Bins, Array]:
        """Fill the bins, and list those that are not empty."""

        def tally(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            cell = read(cells, i)
            index = rank_of(cell) - span.low
            return self.rows.add_to(state[0], position_of(cell), index), add(state[1], 1, index)

        def note(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            filled, n = state
            return write(filled, index, n), n + (read(sizes, index) > 0)

        totals, sizes = repeat(span.size, tally, (bins.totals, bins.sizes))
        filled, n_filled = repeat(span.high - span.low + 1, note, (bins.filled, jnp.int32(0)))
        return bins._replace(totals=totals, sizes=sizes, filled=filled), n_filled

    def _order_levels(self, bins: Bins, span: Span, n: Array) -> Bins:
        """List the filled bins by their keys, and keep that order in case this feature wins."""

        def key(i: Array, keys: Array) -> Array:
            index = read(bins.filled, i)
            key = self.plan.level_key(
                self.node, self.feature, span.low + index, read(bins.totals, index)
            )
            return write(keys, key.astype(jnp.int64) << 31 | index, i)

        def place(i: Array, filled: Array) -> Array:
            own = read(keys, i)
            smaller = repeat(n, lambda j, count: count + (read(keys, j) < own), jnp.int32(0))
            return write(filled, own & (2**31 - 1), smaller)

        def keep(i: Array, order: Array) -> Array:
            return write(order, span.low + read(filled, i), self.draw, i)

        keys = repeat(n, key, bins.level_keys)
        filled = repeat(n, place, bins.filled)
        order = write(repeat(n, keep, bins.level_order), n, self.draw, len(keys))
        return bins._replace(filled=filled, level_keys=keys, level_order=order)

    def _scan_bins(
        self, bins: Bins, n_filled: Array, span: Span, zeros: Part, cuts: Candidates
    ) -> tuple[Bins, Candidates]:
        def scan(i: Array, state: tuple[Part, Candidates]) -> tuple[Part, Candidates]:
            left, cuts = state
            index = read(bins.filled, i)
            own = Part(read(bins.totals, index), read(bins.sizes, index))
            after = Part(left.totals + own.totals, left.size + own.size)
            return after, cuts.put(i, Part(after.totals - own.totals, left.size), span.low + index)

        def clear(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            index = read(bins.filled, i)
            return write(state[0], jnp.zeros_like(zeros.totals), index), write(state[1], 0, index)

        left, cuts = repeat(n_filled, scan, (zeros, cuts))
        # Using the scan's result orders the clearing after it, which spares a copy of the bins.
        totals, sizes = repeat(jnp.minimum(n_filled, left.size), clear, (bins.totals, bins.sizes))
        return bins._replace(totals=totals, sizes=sizes), cuts

    def _scan_cells(
        self, cells: Array, first: Array, span: Span, zeros: Part, cuts: Candidates
    ) -> tuple[Candidates, Array]:
        def scan(
            i: Array, state: tuple[Array, Candidates, Array]
        ) -> tuple[Array, Candidates, Array]:
            # Slot `n` is written for each cell, and kept if the next one has another rank.
            totals, cuts, n = state
            cell, above = read(cells, first + i), rank_of(read(cells, first + i + 1))
            totals = self.rows.add_to(totals, position_of(cell))
            cuts = cuts.put(n, Part(totals, zeros.size + i + 1), above)
            return totals, cuts, n + (above != rank_of(cell))

        state = zeros.totals, cuts.put(jnp.int32(0), zeros, span.low), jnp.int32(1)
        return repeat(span.size - 1, scan, state)[1:]
