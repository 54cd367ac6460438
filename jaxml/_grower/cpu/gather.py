"""Listing a node's ranks in a drawn feature, as a lane of a batch.

Once a categorical feature's levels are lined up, they are searched as numbers are.
"""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxml._grower.cpu.batch import Batch, Lane
from jaxml._grower.cpu.memory import LevelMemory, Memory
from jaxml._grower.cpu.output import Status, append, node_number
from jaxml._grower.cpu.random_cut import cut_at_random
from jaxml._grower.cpu.refine import Contenders, sort_cells
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.cpu.sparse import list_lane
from jaxml._grower.rules import Cut
from jaxml._kernel import Extreme, Variable, for_vectors, loop, store, when
from jaxml._numerics import level_bit

_LEVEL_BITS = 15


def _list_ranks(
    rows: NodeRows, feature: Array, first: Array, standing_in: Callable[[Array], Array]
) -> tuple[Int[Array, ""], Int[Array, ""], Int[Array, ""]]:
    """Write the rows' ranks from `first` on. Returns their number, the lowest and the highest."""
    ranks, read = rows.memory.ranks, rows.columns.reader(feature)
    low, high = Extreme(-1), Extreme(1)

    @for_vectors(rows.size)
    def _(at: Array) -> None:
        found = read(at)
        ranks.set_block(first + at, lambda: standing_in(found()))
        low.offer(lambda: ranks.block(first + at))
        high.offer(lambda: ranks.block(first + at))

    return rows.size, low.result(), high.result()


class Lister:
    def __init__(self, contenders: Contenders, start: Array, draw: Variable) -> None:
        rows, self.node, self.contenders = contenders.rows, contenders.node, contenders
        self.memory, self.rules, self.start = rows.memory, rows.rules, start
        self.draw, self.low, self.n_lined_up = draw, Variable(0), Variable(0)
        self.varied = Variable(False, bool)
        """Whether any feature so far has varied."""
        self.missing_left = Variable(False, bool)
        """Whether the current draw is to be listed again, with its missing values on the left."""

    def note_constant(self, feature: Array) -> None:
        store(self.memory.constant, feature, (self.start, self.start + self.node.size))

    def add(self, batch: Batch) -> None:
        """The current draw's lane, unless its feature is constant."""
        feature = self.memory.drawn[self.draw.value]
        missing = self.rules.table.n_values[feature]
        # Missing values that go left are counted with the lowest rank.
        stand_in = jnp.where(self.missing_left.value, self.low.value, missing)

        def standing_in(rank: Array) -> Array:
            return jnp.where(rank == missing, stand_in, rank)

        about = batch.rows, feature, batch.n_ranks.value, standing_in
        size, low, high = (list_lane if batch.sparse else _list_ranks)(*about)
        zero, side = jnp.int32(0), self.missing_left.value.astype(jnp.int32)
        lane = Lane(self.draw.value, side, batch.n_ranks.value, size, low, high, *[zero] * 4)
        if batch.sparse:
            when(size == 0)(partial(self.note_constant, feature))
        when(size > 0 if batch.sparse else True)(
            partial(self._add_lane, batch, feature, missing, lane)
        )

    def _add_lane(self, batch: Batch, feature: Array, missing: Array, lane: Lane) -> None:
        table, again = self.rules.table, self.missing_left.value
        categorical = table.categorical[feature] if table.has_levels else np.False_
        varies, has_missing = lane.low < lane.high, (lane.high == missing) & ~categorical
        self.memory.notes[lane.draw] = has_missing | again
        self.low.value, self.missing_left.value = lane.low, varies & has_missing
        self.varied.value |= varies

        when(~varies & ~again)(partial(self.note_constant, feature))

        if self.rules.method.random_cuts:
            cut = partial(cut_at_random, batch, self.contenders, feature)
            lane = _changed_if(varies & ~categorical, cut, lane)
        if table.has_levels:
            line_up = partial(line_up_levels, batch, feature, self.n_lined_up)
            lane = _changed_if(varies & categorical, line_up, lane)
        when(lane.low < lane.high)(lambda: batch.add(lane))


def _changed_if(condition: Array, change: Callable[[Lane], Lane], lane: Lane) -> Lane:
    """The lane with the range of ranks that `change` gives it, if the condition holds."""
    low, high = Variable(lane.low), Variable(lane.high)

    @when(condition)
    def _() -> None:
        changed = change(lane)
        low.value, high.value = changed.low, changed.high

    return lane._replace(low=low.value, high=high.value)


def line_up_levels(batch: Batch, feature: Array, n_lined_up: Variable, lane: Lane) -> Lane:
    """Replace each row's level by its place, from 1, in the order of `Rules.level_key`."""
    rows = batch.rows
    cells = batch.memory.cells
    ranks = batch.memory.ranks
    memory = batch.memory.levels
    assert memory
    n_present, width = Variable(0), rows.level_channels

    @loop(rows.size)
    def count(i: Array) -> None:
        level = cells[n_present.value] = ranks[lane.first_rank + i]
        rows.add_to_level(i, memory.totals, level * width)
        n_present.value += memory.places[level] == 0
        memory.places[level] = 1

    n = n_present.value

    @loop(n)
    def find_key(i: Array) -> None:
        level = cells[i].astype(jnp.int32)
        key = rows.level_key(batch.node, feature, level, memory.totals.block(level * width, width))
        cells[i] = key.astype(jnp.int64) << _LEVEL_BITS | level
        memory.totals.set_block(level * width, 0, width)

    first = sort_cells(cells, n, 0, 2 ** (32 + _LEVEL_BITS) - 1, 0)
    start = batch.memory.notes[lane.draw] = n_lined_up.value
    memory.lined_up[start] = n
    n_lined_up.value += 1 + n

    @loop(n)
    def place(i: Array) -> None:
        level = memory.lined_up[start + 1 + i] = cells[first + i] & (2**_LEVEL_BITS - 1)
        memory.places[level] = i + 1

    @for_vectors(rows.size)
    def replace(at: Array) -> None:
        ranks.set_block(
            lane.first_rank + at, lambda: memory.places[ranks.block(lane.first_rank + at)]
        )

    @loop(n)
    def forget(i: Array) -> None:
        memory.places[memory.lined_up[start + 1 + i]] = 0

    return lane._replace(low=jnp.int32(1), high=n)


def mark_sides(memory: LevelMemory, start: Array, cut: Cut, missing: Array) -> tuple[Array, Array]:
    """Fill `memory.sides`. Returns whether any value is missing, and whether those go left."""
    seen, went_left = Variable(False, bool), Variable(False, bool)

    @loop(memory.lined_up[start])
    def _(i: Array) -> None:
        level, left = memory.lined_up[start + 1 + i], i + 1 < cut.above
        seen.value |= level == missing
        went_left.value |= (level == missing) & left
        for side, is_its in zip(memory.sides, (left, ~left), strict=True):
            side.add(level >> 5, level_bit(level) * (is_its & (level != missing)))

    return seen.value, went_left.value


def record_sides(memory: Memory, status: Status, start: Array, cut: Cut) -> None:
    """Move `sides` to the output."""
    assert memory.levels and memory.output.levels
    entries = memory.output.levels
    lined_up = memory.levels.lined_up
    left, right = memory.levels.sides

    @loop(lined_up[start])
    def _(i: Array) -> None:
        word = lined_up[start + 1 + i] >> 5
        against = jnp.where(cut.missing_left, right[word], left[word])
        append(entries, status.n_words, node_number(status), word, against)
        left[word] = right[word] = 0
