"""The GPU form: one queue holds the open nodes of all the trees.

A step lays the nodes at the front of the queue side by side in a tile, with a cell for each of
their rows (`tile.py`). One sort orders every node by every feature that it drew, and cumulative
sums then score all the cuts at once (`scan.py`). The nodes go to a log, and their children to the
back of the queue (`state.py`). Another tree begins whenever the queue would not fill a tile.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt

from jaxml._grower.gpu.medians import TileMedians
from jaxml._grower.gpu.scan import Scorer, best_cut
from jaxml._grower.gpu.scores import score_by_own_class, score_by_totals
from jaxml._grower.gpu.sizes import QueueSizes, has_many_classes
from jaxml._grower.gpu.state import Cell, Log, OpenNode, Queue, open_root
from jaxml._grower.gpu.tile import Tile
from jaxml._grower.grow import split_nodes
from jaxml._grower.params import UNLIMITED, Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.rules import Cut, Node, Rules, SummedNode, is_present
from jaxml._grower.statistics import Description, Sums, describe, summarise
from jaxml._nodes import SPLIT_FIELDS, blank_tree, zero_unless
from jaxml._numerics import AnyArray, count, scattered, stable_order, take


class Shared(NamedTuple):
    """What the trees of a forest have in common."""

    table: Ranks
    y: AnyArray
    params: Params


class Trees(NamedTuple):
    """The trees to grow."""

    n_trees: Int[Array, ""] | int
    seeds: UInt[Array, " trees"]
    weights_of: Callable[[Int[Array, ""]], Float[Array, " rows"]]
    """A tree's sample, which is asked for when that tree begins."""
    shared: Shared


def serve_queue(
    queue: Queue,
    trees: Trees,
    static: StaticParams,
    sizes: QueueSizes,
    most_steps: Int[Array, ""] | int = UNLIMITED,
) -> tuple[Queue, Log, Int[Array, ""]]:
    """Take steps until all the trees are whole or the log is full. Also returns their number."""
    table, y, params = jax.tree.map(jnp.asarray, trees.shared)
    rules = Rules(table, params, static.method, static.method.layout(y.shape[1:]))

    def needs_a_tree(queue: Queue) -> Array:
        return (queue.cells.size < sizes.cells) & (queue.n_begun < trees.n_trees)

    def goes_on(state: tuple[Queue, Log, Array]) -> Array:
        queue, log, n_steps = state
        has_work = (queue.nodes.size > 0) | needs_a_tree(queue)
        has_room = log.nodes.n_nodes + sizes.nodes <= sizes.log
        return has_work & has_room & (n_steps < most_steps)

    def one_step(state: tuple[Queue, Log, Array]) -> tuple[Queue, Log, Array]:
        queue, log, n_steps = state
        queue = lax.while_loop(needs_a_tree, partial(_begin_tree, trees, rules, sizes), queue)
        step = Step(queue, log, trees, rules, static, sizes)
        split_nodes(step, rules)
        return step.queue, step.log, n_steps + 1

    blank = blank_tree(sizes.log, rules.layout.n_values, table.facts.level_words)
    log = Log(blank, jnp.zeros(sizes.log, jnp.int32))
    queue, log, n_steps = lax.while_loop(goes_on, one_step, (queue, log, jnp.int32(0)))
    return queue, log.by_tree(), n_steps


def _begin_tree(trees: Trees, rules: Rules, sizes: QueueSizes, queue: Queue) -> Queue:
    """Put in the next root, with the rows of positive weight."""
    weight = trees.weights_of(queue.n_begun)
    n_so_far = jnp.cumsum(is_present(weight), dtype=jnp.int32)
    kept, size = is_present(weight) & (n_so_far <= sizes.rows), n_so_far[-1].clip(max=sizes.rows)
    cells = Cell(jnp.arange(len(weight), dtype=jnp.int32), weight)
    root = open_root(queue.n_begun, trees.seeds[queue.n_begun], size, rules.method)
    return queue._replace(
        nodes=queue.nodes.extended(root, jnp.int32(0), size > 0, jnp.minimum(size, 1)),
        cells=queue.cells.extended(cells, n_so_far - 1, kept, size),
        n_begun=queue.n_begun + 1,
    )


class Step(Tile):
    """`Frontier` for the nodes of one tile. Its `queue` and `log` are those after the step."""

    def __init__(
        self,
        queue: Queue,
        log: Log,
        trees: Trees,
        rules: Rules,
        static: StaticParams,
        sizes: QueueSizes,
    ) -> None:
        super().__init__(queue, trees.seeds, jnp.asarray(trees.shared.y), rules, static, sizes)
        self.n_taken, self.log = self.taken.sum(dtype=jnp.int32), log
        self.queue = queue._replace(
            nodes=queue.nodes.without(self.n_taken), cells=queue.cells.without(self.end[-1])
        )

    def describe(self) -> tuple[Sums, Description]:
        rules = self.rules
        sums = summarise(self, self.nodes.size, rules.criterion, rules.layout)
        described = describe(self, sums, rules.criterion, rules.method.first_seen)
        many = has_many_classes(self.static, rules.layout)
        self.scorer: Scorer = score_by_own_class if many else score_by_totals
        if rules.layout.medians:
            medians = TileMedians(self, sums)
            self.scorer, described = medians.score, medians.described(described)
        return sums, described

    def root_weight(self, weight: Float[Array, " nodes"]) -> Float[Array, " nodes"]:
        self.root_weights = jnp.where(self.nodes.depth == 0, weight, self.root_weights)
        return self.root_weights

    def split(self, node: SummedNode, wanted: Bool[Array, " nodes"]) -> Cut:
        _, cut, order, _ = best_cut(self, self.scorer, node, wanted & self.taken)
        if self.queue.n_splits is not None:
            cut = cut._replace(found=self._within_limit(cut.found))
        self.splits_end, cells_end = jnp.cumsum(
            jnp.stack([cut.found, cut.found * self.nodes.size]), 1, jnp.int32
        )
        found, shift = take((cut.found, cells_end - self.end), self.segment)
        cells, place = take(Cell(self.rows.number, self.rows.weight), order), self.cell + shift
        self.queue = self.queue._replace(
            cells=self.queue.cells.extended(cells, place, self.live & found, cells_end[-1])
        )
        return cut

    def _within_limit(self, found: Bool[Array, " nodes"]) -> Bool[Array, " nodes"]:
        """The splits whose children are among the first `max_nodes` of their tree."""
        before, (order, tree) = self.queue.n_splits, stable_order(self.tree)
        assert before is not None
        added = count(self.tree, len(before), found)
        in_tree = take(found, order).cumsum(dtype=jnp.int32) - take(added.cumsum() - added, tree)
        number = scattered(len(found), order, in_tree + take(before, tree))
        self.queue = self.queue._replace(n_splits=before + added)
        return found & (2 * number < self.rules.params.max_nodes)

    def record(self, described: Description, cut: Cut, threshold: Float[Array, " nodes"]) -> None:
        split = cut._asdict() | {"threshold": threshold, "left": cut.found}
        fields = {name: zero_unless(cut.found, split[name]) for name in SPLIT_FIELDS}
        fields |= described._asdict() | {"n_rows": self.nodes.size, "depth": self.nodes.depth}
        self.log = self.log.extended(fields, self.tree, self.n_taken)

    def open(self, left: Node, right: Node, where: Bool[Array, " nodes"]) -> None:
        children = (
            OpenNode(child._replace(start=None), self.tree, self.root_weights)  # type: ignore[arg-type]
            for child in (left, right)
        )
        both = jax.tree.map(lambda *sides: jnp.stack(sides), *children)
        place = 2 * self.splits_end + jnp.int32([[-2], [-1]])
        self.queue = self.queue._replace(
            nodes=self.queue.nodes.extended(both, place, where, 2 * self.splits_end[-1])
        )
