"""The GPU form's frontier: a queue of nodes, served a tile at a time."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower.gpu.scan import Scorer, best_cut
from jaxml._grower.gpu.scores import (
    TileMedians,
    has_many_classes,
    score_by_own_class,
    score_by_totals,
)
from jaxml._grower.gpu.tile import Queue, Runs, Segments, Tile
from jaxml._grower.grow import split_nodes
from jaxml._grower.params import Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.rules import Cut, Node, Rules, SummedNode, column_at, is_present, root_of
from jaxml._grower.statistics import Description, Rows, Sums, describe, summarise
from jaxml._nodes import SPLIT_FIELDS, Tree, blank_tree, zero_unless
from jaxml._numerics import sort, take
from jaxml.criteria import Criterion, Layout


def _store(array: Array, index: Array, values: Array, where: Array) -> Array:
    index = jnp.where(where, index, len(array))
    return array.at[index].set(values.astype(array.dtype), mode="drop")


@dataclass
class _Row:
    """One row of a table, which is read without being copied to each cell."""

    table: Array
    row: Array

    def __getitem__(self, column: Any) -> Array:
        return self.table[self.row, column]


class BreadthFirst(Tile):
    """`Frontier` for the nodes of one tile. `tree` holds the nodes from number `first` on."""

    def __init__(self, queue: Queue, tree: Tree, first: Array, *tile: Any) -> None:
        super().__init__(queue, first + len(tree.left), *tile)
        self.queue, self.tree, self.first_slot = queue, tree, first

    def describe(self) -> tuple[Sums, Description]:
        rules = self.rules
        sums = summarise(self, self.nodes.size, rules.criterion, rules.layout)
        described = describe(self, sums, rules.criterion, rules.method.first_seen)
        self.scorer: Scorer = score_by_own_class if has_many_classes(self) else score_by_totals
        if rules.layout.medians:
            medians = TileMedians(self, sums)
            self.scorer, described = medians.score, medians.described(described)
        return sums, described

    def root_weight(self, weight: Float[Array, " nodes"]) -> Float[Array, ""]:
        root = jnp.where(self.queue.head == 0, weight[0], self.queue.root_weight)
        self.queue = self.queue._replace(root_weight=root)
        return root

    def split(self, node: SummedNode, wanted: Bool[Array, " nodes"]) -> Cut:
        cut = best_cut(self, self.scorer, node, wanted & self.taken)
        cut = cut._replace(
            found=cut.found & (self._left_slots(cut.found) + 1 < self.rules.params.max_nodes)
        )
        own, first = take((cut._replace(levels=self.offset), self.first), self.segment)

        def goes_left(own: Cut, rank: Array) -> Array:
            return self.rules.goes_left(own._replace(levels=_Row(cut.levels, own.levels)), rank)  # type: ignore[arg-type]

        left = jax.vmap(goes_left)(own, self.ranks(cut.feature))
        n_left, local = self.running(left.astype(jnp.int32)), self.cell - first
        place = self.position - local + jnp.where(left, n_left - 1, own.n_left + local - n_left)
        moved = jax.tree.map(
            lambda old, new: _store(old, place, new, self.live & own.found),
            self.queue.rows,
            self.rows,
        )
        self.queue = self.queue._replace(rows=moved)
        return cut

    def _left_slots(self, split: Bool[Array, " nodes"]) -> Int[Array, " nodes"]:
        return self.queue.tail + 2 * (jnp.cumsum(split, dtype=jnp.int32) - split)

    def record(self, described: Description, cut: Cut, threshold: Float[Array, " nodes"]) -> None:
        split = cut._asdict() | {"threshold": threshold, "left": self._left_slots(cut.found)}
        fields = {name: zero_unless(cut.found, split[name]) for name in SPLIT_FIELDS}
        fields |= described._asdict() | {"n_rows": self.nodes.size, "depth": self.nodes.depth}
        slots = self.queue.head - self.first_slot + self.offset
        self.tree = self.tree.replace(
            **{k: _store(getattr(self.tree, k), slots, v, self.taken) for k, v in fields.items()}
        )

    def open(self, left: Node, right: Node, where: Bool[Array, " nodes"]) -> None:
        _, nodes, head, tail, _ = self.queue
        ring = len(nodes.size)
        nodes = nodes._replace(
            size=_store(nodes.size, (head + self.offset) % ring, 0 * self.offset, self.taken)
        )
        for side, child in enumerate((left, right)):
            index = (self._left_slots(where) + side) % ring
            nodes = jax.tree.map(lambda a, b: _store(a, index, b, where), nodes, child)  # noqa: B023
        count = partial(jnp.sum, dtype=jnp.int32)
        self.queue = self.queue._replace(
            nodes=nodes, head=head + count(self.taken), tail=tail + 2 * count(where)
        )


def first_queue(static: StaticParams, rows: Rows, seed: UInt[Array, ""]) -> Queue:
    """The root, with the rows of positive weight."""
    n_rows, kept = min(len(rows.number), static.most_rows), is_present(rows.weight)
    place = jnp.cumsum(kept, dtype=jnp.int32) - 1
    rows = jax.tree.map(lambda a: _store(jnp.zeros_like(a[:n_rows]), place, a, kept), rows)
    root, ring = (
        root_of(seed, kept.sum(dtype=jnp.int32), static.method),
        min(n_rows, static.slots(n_rows)),
    )
    nodes = jax.tree.map(lambda field: jnp.pad(field[None], (0, ring - 1)), root)
    return Queue(rows, nodes, jnp.int32(0), kept.any().astype(jnp.int32), jnp.float64(0))


def window_slots(static: StaticParams, table: Ranks, rows: Rows) -> int:
    """How many nodes the host fetches at a time."""
    node_bytes = (
        45 + 8 * static.method.layout(rows.target.shape[1:]).n_values + 4 * table.facts.level_words
    )
    return min(max(static.tiling.window_bytes // node_bytes, 1), static.slots(len(rows.number)))


def serve_queue(
    static: StaticParams,
    axis_name: str | None,
    n_slots: int,
    queue: Queue,
    table: Ranks,
    seed: UInt[Array, ""],
    params: Params,
) -> tuple[Queue, Tree]:
    """Take steps until no node is open, or the nodes taken fill this many slots.

    Naming the axis of an enclosing `vmap` lets its trees step together, which spares a select
    over all that the loop carries.
    """
    table, params = jax.tree.map(jnp.asarray, (table, params))
    columns = column_at(seed, params, jnp.arange(len(params.columns), dtype=jnp.int32))
    layout = static.method.layout(queue.rows.target.shape[1:])
    n_rows = len(queue.rows.number)
    first = queue.head
    rules = Rules(table, columns, params, static.method, layout)
    small = n_rows // 8 if n_rows >= static.tiling.small_tile_from else 0
    # A step's tables by node and class take about as much memory as one of its arrays of cells.
    by_memory = max(n_rows // 4, 2**16) // (math.prod(layout.totals) + table.facts.level_words)
    by_key = 2 ** (63 - n_rows.bit_length() - table.facts.max_rank.bit_length())
    slots = max(min((small or n_rows) // 8, by_memory, by_key, len(queue.nodes.size)), 1)

    def anywhere(flag: Array) -> Array:
        return flag if axis_name is None else lax.pmax(flag.astype(jnp.int32), axis_name) > 0

    def run(state: tuple[Queue, Tree], size: int, until: int) -> tuple[Queue, Tree]:
        """Use tiles of this size until no open node has more than `until` rows."""

        def needed(state: tuple[Queue, Tree]) -> Array:
            return anywhere(
                (state[0].head < first + n_slots) & jnp.any(state[0].nodes.size > until)
            )

        def one_tile(state: tuple[Queue, Tree]) -> tuple[Queue, Tree]:
            frontier = BreadthFirst(*state, first, size, slots, rules, static, anywhere)
            split_nodes(frontier, rules)
            return frontier.queue, frontier.tree

        return lax.while_loop(needed, one_tile, state)

    # The big tile runs until every open node fits the small one, which then stays full.
    state = run(
        (queue, blank_tree(n_slots, layout.n_values, table.facts.level_words)), n_rows, small
    )
    queue, tree = run(state, small, 0) if small else state
    return queue, tree.replace(n_nodes=queue.head - first)


def grow_by_tiles(
    static: StaticParams,
    axis_name: str | None,
    table: Ranks,
    rows: Rows,
    seed: UInt[Array, ""],
    params: Params,
) -> Tree:
    n_slots, queue = static.slots(len(rows.number)), first_queue(static, rows, seed)
    tree = serve_queue(static, axis_name, n_slots, queue, table, seed, params)[1]
    return tree.replace(n_nodes=jnp.maximum(tree.n_nodes, 1))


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
    order = sort(group.astype(jnp.uint32), rows.number)[1]
    runs = Runs(*take((rows, group), order), sizes)
    sums = summarise(runs, sizes, criterion, layout)
    return TileMedians(runs, sums).described(describe(runs, sums, criterion, first_seen))
