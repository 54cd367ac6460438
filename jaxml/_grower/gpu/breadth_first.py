"""The GPU form's frontier: a queue of nodes, served a tile at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower.frontier import Cut, Frontier, Node, SummedNode
from jaxml._grower.gpu.scan import best_cut, features_at_once
from jaxml._grower.gpu.tile import Queue, Tile
from jaxml._grower.params import Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.rules import Rules, column_at, is_present, root_of
from jaxml._grower.statistics import Description, Rows, Sums, describe, summarise
from jaxml._nodes import SPLIT_FIELDS, Tree, blank_tree, zero_unless
from jaxml._numerics import take
from jaxml.criteria import Layout

_SMALL_TILE_FROM = 2**14


class _State(NamedTuple):
    queue: Queue
    tree: Tree
    root_weight: Float[Array, ""]


def _store(array: Array, index: Array, values: Array, where: Array) -> Array:
    index = jnp.where(where, index, len(array))
    return array.at[index].set(values.astype(array.dtype), mode="drop")


class BreadthFirst(Tile):
    """`Frontier` for the nodes of one tile."""

    def __init__(self, state: _State, *tile: Any) -> None:
        super().__init__(state.queue, *tile)
        self.queue, self.tree, self._root_weight = state

    def describe(self) -> tuple[Sums, Description]:
        static = self.rules.static
        sums = summarise(self, self.nodes.size, self.rules.criterion, self.rules.layout)
        return sums, describe(self, sums, self.rules.criterion, static.first_seen)

    def root_weight(self, weight: Float[Array, " nodes"]) -> Float[Array, ""]:
        self._root_weight = jnp.where(self.queue.head == 0, weight[0], self._root_weight)
        return self._root_weight

    def split(self, node: SummedNode, wanted: Bool[Array, " nodes"]) -> Cut:
        cut = best_cut(self, node, wanted & self.taken)
        cut = cut._replace(
            found=cut.found & (self._left_slots(cut.found) + 1 < self.rules.params.max_nodes)
        )
        own, first = take((cut, self.first), self.segment)
        left = jax.vmap(self.rules.goes_left)(own, self.ranks(cut.feature))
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
        slots = self.queue.head + self.offset
        self.tree = self.tree.replace(
            **{k: _store(getattr(self.tree, k), slots, v, self.taken) for k, v in fields.items()}
        )

    def open(self, left: Node, right: Node, where: Bool[Array, " nodes"]) -> None:
        rows, nodes, head, tail = self.queue
        for side, child in enumerate((left, right)):
            slots = self._left_slots(where) + side
            nodes = Node(*(_store(a, slots, b, where) for a, b in zip(nodes, child, strict=True)))
        count = partial(jnp.sum, dtype=jnp.int32)
        self.queue = Queue(rows, nodes, head + count(self.taken), tail + 2 * count(where))


def _first_state(rows: Rows, seed: UInt[Array, ""], rules: Rules) -> _State:
    """The root, with the rows of positive weight."""
    n_rows, kept = len(rows.number), is_present(rows.weight)
    place = jnp.cumsum(kept, dtype=jnp.int32) - 1
    rows = jax.tree.map(lambda a: _store(jnp.zeros_like(a), place, a, kept), rows)
    root = root_of(seed, kept.sum(dtype=jnp.int32))
    nodes = jax.tree.map(
        lambda field: jnp.pad(field[None], (0, rules.static.slots(n_rows) - 1)), root
    )
    tree = blank_tree(rules.static.slots(n_rows), rules.layout.n_values, rules.table.level_words)
    return _State(Queue(rows, nodes, jnp.int32(0), jnp.int32(1)), tree, jnp.float64(0))


def grow(
    step: Callable[[Frontier, Rules], None],
    static: StaticParams,
    axis_name: str | None,
    table: Ranks,
    rows: Rows,
    seed: UInt[Array, ""],
    params: Params,
) -> Tree:
    """Take steps until no node is open.

    Naming the axis of an enclosing `vmap` lets its trees step together, which spares a select
    over all that the loop carries.
    """
    table, params = jax.tree.map(jnp.asarray, (table, params))
    columns = column_at(seed, params, jnp.arange(len(params.columns), dtype=jnp.int32))
    layout = static.layout(rows.target.shape[1:])
    rules = Rules(table, columns, params, static, layout)

    def anywhere(flag: Array) -> Array:
        return flag if axis_name is None else lax.pmax(flag.astype(jnp.int32), axis_name) > 0

    def run(state: _State, size: int, until: int) -> _State:
        """Use tiles of this size until no open node has more than `until` rows."""
        key_bits = size.bit_length() + table.max_rank.bit_length()
        slots = min(max(size // 8, 1), 2 ** (63 - key_bits))

        def needed(state: _State) -> Array:
            sizes = state.queue.nodes.size
            waiting = state.queue.head <= jnp.arange(len(sizes), dtype=jnp.int32)
            return anywhere(jnp.any(waiting & (sizes > until)))

        def one_tile(state: _State) -> _State:
            frontier = BreadthFirst(state, size, slots, rules, anywhere)
            step(frontier, rules)
            return _State(frontier.queue, frontier.tree, frontier._root_weight)

        return lax.while_loop(needed, one_tile, state)

    # The big tile runs until every open node fits the small one, which then stays full.
    n_rows = len(rows.number)
    small = n_rows // 8 if n_rows >= _SMALL_TILE_FROM else 0
    state = run(_first_state(rows, seed, rules), n_rows, small)
    state = run(state, small, 0) if small else state
    return state.tree.replace(n_nodes=state.queue.tail)


def gpu_bytes_per_tree(table: Ranks, n_rows: int, layout: Layout, static: StaticParams) -> int:
    """The memory that growing one tree takes, its result included.

    The constants are fitted to the sizes that XLA reports for an H100.
    """
    words = layout.totals[0] * layout.totals[1]
    node = 41 + 8 * layout.n_values + 4 * table.level_words
    at_once = features_at_once(n_rows, layout.totals, static.max_drawn)
    search = at_once * (20 + 16 * words) + static.max_drawn * (12 + 8 * table.may_miss)
    return n_rows * (2 * node + 130 + search)
