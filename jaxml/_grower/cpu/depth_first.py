"""The CPU form's frontier: a stack of nodes, which keeps a subtree's rows in the cache.

One call of the kernel grows several trees, one after another. It returns early when its output is
full or it has worked for long enough, and its `Status` lets the next call go on from there.
"""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxml._grower.cpu.batch import Bins
from jaxml._grower.cpu.class_rows import ClassRows
from jaxml._grower.cpu.median_rows import MedianRows
from jaxml._grower.cpu.members import Source, list_members
from jaxml._grower.cpu.memory import ClassSlots, Input, Memory
from jaxml._grower.cpu.output import Status, append, node_number, write_node
from jaxml._grower.cpu.partition import partition
from jaxml._grower.cpu.rows import NodeRows, run_start
from jaxml._grower.cpu.search import choose_cut
from jaxml._grower.cpu.statistic_rows import StatisticRows
from jaxml._grower.grow import split_nodes
from jaxml._grower.params import UNLIMITED, Method, Params
from jaxml._grower.ranks import Ranks
from jaxml._grower.rules import Cut, Node, Rules, SummedNode, column_at, root_of
from jaxml._grower.statistics import Description, OneRow, Sums, describe, summarise
from jaxml._kernel import (
    VECTOR,
    Buffer,
    Variable,
    assign,
    for_vectors,
    kernel,
    load,
    repeat_while,
    store,
    values_of,
    when,
)


class _Stack:
    """The open nodes. Under a budget of nodes it is a queue, so that they go breadth first.

    Its size is a power of two, so a queue wraps around by itself.
    """

    def __init__(self, memory: Memory, status: Status, params: Params) -> None:
        self.nodes, self.bottom, self.height = memory.stack, status.bottom, status.height
        self.budget = params.max_nodes
        self.is_queue = (params.max_nodes < UNLIMITED).astype(jnp.int32)

    def start(self, root: Node) -> None:
        store(self.nodes, 0, root)
        self.height.value, self.bottom.value = root.size > 0, 0

    def take(self) -> Node:
        self.height.value -= 1
        node = load(self.nodes, jnp.where(self.is_queue, self.bottom.value, self.height.value))
        self.bottom.value += self.is_queue
        return node

    def may_take_children(self) -> Bool[Array, ""]:
        n_opened = self.bottom.value + self.height.value
        return (self.budget == UNLIMITED) | (n_opened + 2 <= self.budget)

    def add(self, left: Node, right: Node) -> None:
        """The left child is taken first, so that each level is taken from left to right."""
        top = self.bottom.value + self.height.value
        store(self.nodes, top + self.is_queue, right)
        store(self.nodes, top + 1 - self.is_queue, left)
        self.height.value += 2


class _Growth:
    """One call of the kernel."""

    def __init__(
        self, memory: Memory, status: Status, trees: Input, rules: Rules, slots: ClassSlots | None
    ) -> None:
        self.memory, self.status, self.trees = memory, status, trees
        self.rules, self.slots = rules, slots
        self.stack, self.bins = _Stack(memory, status, rules.params), Bins.new(memory)
        self.n_cells = Variable(0, jnp.int64)
        """The work that has been done."""

    def goes_on(self) -> Bool[Array, ""]:
        """Whether there is time for another node, and room for it in the output."""
        status, output = self.status, self.memory.output
        room = status.n_nodes.value < len(output.level)
        if self.slots and output.shares:
            room &= status.n_shares.value + self.slots.n_classes < len(output.shares.values)
        if output.levels and (levels := self.memory.levels):
            room &= status.n_words.value + len(levels.sides[0]) < len(output.levels.values)
        room &= ~is_too_deep(values_of(status), self.memory)
        return room & (self.n_cells.value < self.trees.most_cells)

    def begin_tree(self, y: Buffer) -> None:
        """Open the next tree's root, with the rows of positive weight."""
        memory, status, trees, rules = self.memory, self.status, self.trees, self.rules
        number = status.n_begun.value
        seed = trees.seeds[number]
        size, status.has_counts.value = list_members(memory, trees, number, y, rules.table.n_rows)

        @for_vectors(rules.params.n_pool)
        def draw_columns(at: Array) -> None:
            places = at + lax.iota(jnp.int32, VECTOR)
            memory.columns.set_block(at, lambda: column_at(seed, rules.params, places))

        @for_vectors(rules.table.n_features)
        def forget_constants(at: Array) -> None:
            memory.constant[1].set_block(at, 0)

        self.stack.start(root_of(seed, size, rules.method))
        status.first_level.value = status.n_levels.value
        memory.level_sizes[status.first_level.value] = 0
        status.n_levels.value += 1
        status.n_begun.value += 1

    def take_node(self, source: Source) -> None:
        node, rules, layout = self.stack.take(), self.rules, self.rules.layout
        self.n_cells.value += node.size.astype(jnp.int64) * rules.params.n_drawn

        def split() -> None:
            about = self.memory, source, node, rules
            kind = MedianRows if layout.medians else StatisticRows
            rows = ClassRows(self.slots, *about) if self.slots else kind(*about)
            split_nodes(DepthFirst(self, rows, node), rules)
            rows.close()

        # In regression and with random cuts, many nodes are single rows, which need no loop at all.
        if layout.gain or (layout.terms and rules.method.random_cuts):
            when(node.size > 1)(split)
            when(node.size == 1)(lambda: self._record_lone_row(source, node))
        else:
            split()

    def record(self, node: Node, described: Description, cut: Cut, threshold: Any) -> None:
        output, sizes, at = self.memory.output, self.memory.level_sizes, self.status.n_nodes.value
        level = self.status.first_level.value + node.depth
        ordinal = sizes[level]
        sizes[level] = ordinal + 1
        store((output.level, output.ordinal), at, (level, ordinal))
        write_node(output, at, node, described, cut, threshold)
        self.status.n_nodes.value += 1

    def _record_lone_row(self, source: Source, node: Node) -> None:
        row = OneRow(source.row_of(self.memory.order[run_start(self.memory, node)]))
        criterion = self.rules.criterion
        sums = summarise(row, node.size, criterion, self.rules.layout)
        described = describe(row, sums, criterion, first_seen=False)
        if shares := self.memory.output.shares:
            described = described._replace(label=row.row.target)
            entry = node_number(self.status), described.label, described.value[0]
            append(shares, self.status.n_shares, *entry)
        self.record(node, described, Cut._make([*jnp.zeros(8, jnp.int32), None, None]), 0.0)


class DepthFirst:
    """`Frontier` for the node that was on top of the stack."""

    def __init__(self, growth: _Growth, rows: NodeRows, node: Node) -> None:
        self.growth, self.rows, self.nodes = growth, rows, node
        self.memory, self.status, self.each = growth.memory, growth.status, rows.each

    def describe(self) -> tuple[Sums, Description]:
        return self.rows.describe(self.status)

    def root_weight(self, weight: Float[Array, ""]) -> Float[Array, ""]:
        weight = jnp.where(self.nodes.depth == 0, weight, self.memory.root_weight[0])
        self.memory.root_weight[0] = weight
        return weight

    def split(self, node: SummedNode, wanted: Bool[Array, ""]) -> Cut:
        # The cut is found inside two branches, which only variables can carry it out of.
        held: Any = Cut._make(
            [
                *(Variable(0, kind) for kind in ("bool", *["int32"] * 5, "bool")),
                None,
                Variable(0, jnp.float64) if node.limits else None,
                None if self.rows.rules.method.random_cuts else (Variable(0), Variable(0)),
            ]
        )

        @when(wanted & self.growth.stack.may_take_children())
        def _() -> None:
            choice = choose_cut(self.rows, node, self.nodes.start, self.growth.bins)

            @when(choice.found)
            def _() -> None:
                cut = partition(self.rows, choice, self.status)
                assign(held, cut._replace(levels=None, middle=choice.middle))  # type: ignore[arg-type]

        return values_of(held)

    def record(self, described: Description, cut: Cut, threshold: Float[Array, ""]) -> None:
        self.growth.record(self.nodes, described, cut, threshold)

    def open(self, left: Node, right: Node, where: Bool[Array, ""]) -> None:
        @when(where)
        def _() -> None:
            self.growth.stack.add(left, right)
            n_levels = self.status.n_levels
            self.memory.level_sizes[n_levels.value] = 0
            n_levels.value += self.status.first_level.value + left.depth == n_levels.value


def is_finished(status: Status, trees: Input) -> Any:
    return (status.height == 0) & (status.n_begun == trees.n_trees)


def is_too_deep(status: Status, memory: Memory) -> Any:
    """Whether the trees have reached `Capacity.depth`."""
    depth = len(memory.level_sizes)
    return (status.n_levels + 2 >= depth) & (depth < len(memory.order) // 2)


def _take_nodes(
    method: Method,
    memory: Memory,
    trees: Input,
    y: Buffer,
    table: Ranks,
    params: Params,
    slots: ClassSlots | None,
    resume: Bool[Array, ""],
) -> None:
    # A criterion's methods take plain arrays.
    fields = tuple(a.array if isinstance(a, Buffer) else a for a in params.fields)
    params, layout = params._replace(fields=fields), method.layout(y.shape[1:])
    last = Status._make(memory.status[0] * resume)
    # The host has taken the last call's output.
    last = last._replace(n_earlier=last.n_earlier + last.n_nodes, n_nodes=0, n_shares=0, n_words=0)
    status = Status(*map(Variable, last))
    rules = Rules(table, params, method, layout)
    growth = _Growth(memory, status, trees, rules, slots)

    @repeat_while(lambda: growth.goes_on() & ~is_finished(values_of(status), trees))
    def each_tree() -> None:
        when(status.height.value == 0)(lambda: growth.begin_tree(y))
        first = (status.n_begun.value - 1) * table.n_rows
        source = Source(y, trees.weight, first, status.has_counts.value != 0)

        @repeat_while(lambda: growth.goes_on() & (status.height.value > 0))
        def each_node() -> None:
            growth.take_node(source)

    memory.status[0] = jnp.stack(values_of(status))


def grow_nodes(method: Method, memory: Memory, *inputs: Any) -> Memory:
    """The kernel."""
    return kernel(partial(_take_nodes, method))(memory, *inputs)
