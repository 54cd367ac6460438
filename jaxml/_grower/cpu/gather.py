"""Drawing a node's features, and listing their cells."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool

from jaxml._grower.cpu.batch import MOST_LANES, Batch, Lane
from jaxml._grower.cpu.cells import make_cell, rank_of, row_of
from jaxml._grower.cpu.levels import line_up_levels
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.frontier import SummedNode
from jaxml._runtime import Variable, loop, repeat_while, store, when


class Draws:
    """How far a node has come in its draws."""

    def __init__(self, rows: NodeRows, node: SummedNode, start: Array) -> None:
        self.memory, self.rules, self.node, self.start = rows.memory, rows.rules, node, start
        # Two rows part in one way only, so the first feature that varies is as good as any.
        pair = self.rules.layout.symmetric & (node.size == 2)
        self.n_drawn = jnp.where(pair, 1, self.rules.params.n_drawn)
        self.draw, self.varied = Variable(0), Variable(False, bool)
        self.missing_left = Variable(False, bool)
        """Whether the current draw is being listed again, with its missing values on the left."""
        self.has_zeros, self.n_lined_up = Variable(False, bool), Variable(0)

    def remain(self) -> Bool[Array, ""]:
        last = jnp.where(self.varied.value, self.n_drawn, self.rules.params.n_pool)
        return (self.draw.value < last) | self.missing_left.value

    def fill(self, batch: Batch) -> None:
        """Add lanes to an empty batch."""
        first, shuffle, has_room = self.draw.value, self.rules.shuffle(self.node), batch.room_left()
        end = first + jnp.minimum(self.n_drawn, 2 * MOST_LANES)
        end = jnp.minimum(end, self.rules.params.n_pool)

        @loop(end - first)
        def _(i: Array) -> None:
            self.memory.drawn[first + i] = self.rules.feature(shuffle, first + i)

        @repeat_while(lambda: self.remain() & (self.draw.value < end) & has_room())
        def _() -> None:
            feature, (starts, ends) = self.memory.drawn[self.draw.value], self.memory.constant

            @when((self.start < starts[feature]) | (ends[feature] < self.start + self.node.size))
            def _() -> None:
                self._add_lane(batch, feature)

            self.draw.value += ~self.missing_left.value

    def _add_lane(self, batch: Batch, feature: Array) -> None:
        table, size, again = self.rules.table, self.node.size, self.missing_left.value
        missing = table.n_values[feature]
        categorical = table.categorical[feature] if table.max_levels else np.False_
        least = jnp.where(categorical, jnp.int32(0), 1)
        lane = self._gather(batch, feature, least, jnp.where(again, missing - 1, missing))

        varies = (lane.n_cells > 0) & ((lane.n_cells < size) | (lane.low < lane.high))
        has_missing = (lane.high == missing) & ~categorical
        self.has_zeros.value = jnp.where(again, self.has_zeros.value, lane.n_cells < size)
        self.memory.notes[lane.draw] = has_missing
        self.missing_left.value = varies & has_missing & ~again
        self.varied.value |= varies

        @when(~varies & ~again)
        def _() -> None:
            store(self.memory.constant, feature, (self.start, self.start + size))

        lane = lane._replace(
            high=jnp.minimum(lane.high, missing - again),
            no_cut=jnp.where(self.has_zeros.value, 0, lane.low),
        )
        if self.rules.static.random_cuts:
            lane = _changed_if(varies & ~categorical, partial(self._coarsen, feature), lane)
        if table.max_levels:
            line_up = partial(line_up_levels, batch, feature, self.n_lined_up)
            lane = _changed_if(varies & categorical, line_up, lane)
        when(varies & (lane.n_cells > 0))(lambda: batch.add(lane))

    def _gather(self, batch: Batch, feature: Array, least: Array, most: Array) -> Lane:
        """List the cells whose ranks lie from `least` to `most`. `high` is of all the rows."""
        memory, table, size = self.memory, self.rules.table, self.node.size
        first_bit, stride = table.first_bit(feature, size), table.row_stride(size)
        first, n_ranks = batch.n_cells.value, (most - least + 1).astype(jnp.uint32)
        end, low, high = Variable(first), Variable(n_ranks, jnp.uint32), Variable(0)

        @loop(size)
        def _(i: Array) -> None:
            rank = table.rank_at(first_bit + memory.numbers[i] * stride)
            memory.cells[end.value] = make_cell(rank, i)
            offset = (rank - least).astype(jnp.uint32)  # a lower rank wraps round to the top
            end.value += offset < n_ranks
            low.value, high.value = jnp.minimum(low.value, offset), jnp.maximum(high.value, rank)

        zero, side = jnp.int32(0), self.missing_left.value.astype(jnp.int32)
        ranks = low.value.astype(jnp.int32) + least, high.value
        return Lane(self.draw.value, side, first, end.value - first, *ranks, zero, zero, zero)

    def _coarsen(self, feature: Array, lane: Lane) -> Lane:
        """Draw the one cut that is allowed, and merge the ranks on each side of it."""
        cells, missing = self.memory.cells, self.rules.table.n_values[feature]
        some_missing = self.memory.notes[lane.draw] != 0
        top, end = Variable(jnp.where(some_missing, 0, lane.high)), Variable(lane.first_cell)

        @loop(jnp.where(some_missing, lane.n_cells, 0))
        def highest_known(i: Array) -> None:
            rank = rank_of(cells[lane.first_cell + i])
            top.value = jnp.where(rank == missing, top.value, jnp.maximum(top.value, rank))

        cut = self.rules.random_cut(self.node, feature, lane.no_cut, top.value)

        @loop(lane.n_cells)
        def merge(i: Array) -> None:
            cell = cells[lane.first_cell + i]
            rank = jnp.where(rank_of(cell) == missing, missing, cut + 1)
            cells[end.value] = make_cell(rank, row_of(cell))
            end.value += rank_of(cell) > cut

        return lane._replace(
            n_cells=end.value - lane.first_cell,
            low=cut + 1,
            high=jnp.where(lane.high == missing, missing, cut + 1),
            no_cut=jnp.int32(0),
        )


def _changed_if(condition: Array, change: Callable[[Lane], Lane], lane: Lane) -> Lane:
    fields = [Variable(field) for field in lane]

    @when(condition)
    def _() -> None:
        for field, new in zip(fields, change(lane), strict=True):
            field.value = new

    return Lane(*(field.value for field in fields))
