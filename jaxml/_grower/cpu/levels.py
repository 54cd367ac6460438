"""Categorical features. Once a node's levels are lined up, they are searched as numbers are."""

import jax.numpy as jnp
from jax import Array

from jaxml._grower.cpu.batch import Batch, Lane
from jaxml._grower.cpu.cells import sort_cells
from jaxml._grower.cpu.memory import LevelMemory, Memory, Status, append, node_number
from jaxml._grower.frontier import Cut
from jaxml._numerics import level_bit
from jaxml._runtime import Variable, for_vectors, loop

_LEVEL_BITS = 15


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
