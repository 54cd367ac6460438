"""The CPU form's frontier: a stack of nodes, which keeps a subtree's rows in the cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._grower.cpu.batch import Bins
from jaxml._grower.cpu.class_rows import ClassRows
from jaxml._grower.cpu.median_rows import MedianRows
from jaxml._grower.cpu.memory import (
    NODE_FLOATS,
    NODE_INTEGERS,
    ClassSlots,
    Input,
    Memory,
    Status,
    append,
    node_number,
)
from jaxml._grower.cpu.partition import partition
from jaxml._grower.cpu.rows import NodeRows, Source, run_start
from jaxml._grower.cpu.search import choose_cut
from jaxml._grower.cpu.statistic_rows import StatisticRows
from jaxml._grower.frontier import Cut, Frontier, Node, SummedNode
from jaxml._grower.params import UNLIMITED, Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.rules import Rules, column_at, is_present, root_of
from jaxml._grower.statistics import Description, OneRow, Rows, Sums, describe, summarise
from jaxml._runtime import (
    VECTOR,
    Buffer,
    Variable,
    for_vectors,
    kernel,
    load,
    loop,
    repeat_while,
    store,
    when,
)

Step = Callable[[Frontier, Rules], None]


class DepthFirst:
    """`Frontier` for the node on top of the stack."""

    def __init__(self, rows: NodeRows, node: Node, status: Status, bins: Bins) -> None:
        self.rows, self.nodes, self.status, self.bins = rows, node, status, bins
        self.memory, self.each = rows.memory, rows.each

    def describe(self) -> tuple[Sums, Description]:
        return self.rows.describe(self.status)

    def root_weight(self, weight: Float[Array, ""]) -> Float[Array, ""]:
        weight = jnp.where(self.nodes.depth == 0, weight, self.memory.root_weight[0])
        self.memory.root_weight[0] = weight
        return weight

    def split(self, node: SummedNode, wanted: Bool[Array, ""]) -> Cut:
        kinds = "bool", *["int32"] * 5, "bool"
        fields = [Variable(0, kind) for kind in kinds]
        middle = Variable(0, jnp.float64) if node.limits else None

        budget = self.rows.rules.params.max_nodes
        n_opened = self.status.bottom.value + self.status.height.value

        @when(wanted & ((budget == UNLIMITED) | (n_opened + 2 <= budget)))
        def _() -> None:
            choice = choose_cut(self.rows, node, self.nodes.start, self.bins)

            @when(choice.found)
            def _() -> None:
                for field, value in zip(
                    fields, partition(self.rows, choice, self.status), strict=False
                ):
                    field.value = value
                if middle:
                    middle.value = choice.middle

        return Cut._make([*(field.value for field in fields), None, middle and middle.value])

    def record(self, described: Description, cut: Cut, threshold: Float[Array, ""]) -> None:
        _record(self.memory, self.status, self.nodes, described, cut, threshold)

    def open(self, left: Node, right: Node, where: Bool[Array, ""]) -> None:
        height, n_levels = self.status.height, self.status.n_levels

        @when(where)
        def _() -> None:
            # The left child goes first, so that each level is taken from left to right.
            top, queues = self.status.bottom.value + height.value, _queues(self.rows.rules.params)
            store(self.memory.stack, top + queues, right)
            store(self.memory.stack, top + 1 - queues, left)
            height.value += 2
            self.memory.level_sizes[n_levels.value] = 0
            n_levels.value += self.status.first_level.value + left.depth == n_levels.value


def _queues(params: Params) -> Int[Array, ""]:
    """1 if the nodes are taken breadth first. The stack's size is a power of two, so it wraps."""
    return (params.max_nodes < UNLIMITED).astype(jnp.int32)


def _record(
    memory: Memory, status: Status, node: Node, described: Description, cut: Cut, threshold: Any
) -> None:
    output, at = memory.output, status.n_nodes.value
    level = status.first_level.value + node.depth
    ordinal = memory.level_sizes[level]
    memory.level_sizes[level] = ordinal + 1
    fields = cut._asdict() | described._asdict()
    fields |= {"is_split": cut.found, "n_rows": node.size, "depth": node.depth}
    fields |= {
        "level": level,
        "ordinal": ordinal,
        "threshold": jnp.where(cut.found, threshold, 0.0),
    }
    output.integers[at] = jnp.stack([fields[name].astype(jnp.int32) for name in NODE_INTEGERS])
    floats = jnp.stack([fields[name] for name in NODE_FLOATS])
    output.floats[at] = floats if output.shares else jnp.append(floats, described.value)
    status.n_nodes.value += 1


def _record_lone_row(
    memory: Memory, source: Source, node: Node, rules: Rules, status: Status
) -> None:
    number, criterion = memory.order[run_start(memory, node)], rules.criterion
    row = OneRow(Rows(number, source.y[number], source.weight[source.first + number]))
    described = describe(row, summarise(row, node.size, criterion, rules.layout), criterion, False)
    if shares := memory.output.shares:
        described = described._replace(label=row.row.target)
        append(shares, status.n_shares, node_number(status), described.label, described.value[0])
    no_cut = Cut._make(jnp.zeros(len(Cut._fields), jnp.int32))
    _record(memory, status, node, described, no_cut, 0.0)


def _begin(memory: Memory, trees: Input, rules: Rules, status: Status) -> None:
    """Open the next tree's root, with the rows of positive weight."""
    table, params, static = rules.table, rules.params, rules.static
    number, size = status.n_begun.value, Variable(0)
    start, seed = trees.starts[number], trees.seeds[number]

    @loop(trees.starts[number + 1] - start)
    def _(i: Array) -> None:
        place = trees.places[start + i]
        memory.order[size.value] = place - number * table.n_rows
        size.value += is_present(trees.weight[place])

    @for_vectors(params.n_pool)
    def draw_columns(at: Array) -> None:
        places = at + lax.iota(jnp.int32, VECTOR)
        memory.columns.set_block(at, lambda: column_at(seed, params, places))

    @for_vectors(table.n_features)
    def forget_constants(at: Array) -> None:
        memory.constant[1].set_block(at, 0)

    store(memory.stack, 0, root_of(seed, size.value, static))
    status.first_level.value = status.n_levels.value
    memory.level_sizes[status.first_level.value] = 0
    status.n_levels.value += 1
    status.n_begun.value += 1
    status.height.value, status.bottom.value = size.value > 0, 0


def grow_nodes(step: Step, static: StaticParams, memory: Memory, *inputs: Any) -> Memory:
    """The kernel."""
    return kernel(partial(_take_nodes, step, static))(memory, *inputs)


def _take_nodes(
    step: Step,
    static: StaticParams,
    memory: Memory,
    trees: Input,
    y: Buffer,
    table: Ranks,
    params: Params,
    slots: ClassSlots | None,
    resume: Bool[Array, ""],
) -> None:
    """Take steps until the trees are complete or it is time to return."""
    layout, output = static.layout(y.shape[1:]), memory.output
    fields = tuple(a.array if isinstance(a, Buffer) else a for a in params.fields)
    params, queues = params._replace(fields=fields), _queues(params)
    rules, bins = Rules(table, memory.columns, params, static, layout), Bins.new(memory)
    last = Status(*(memory.status[i] * resume for i in range(len(memory.status))))
    emptied = last._replace(
        n_earlier=last.n_earlier + last.n_nodes, n_nodes=0, n_shares=0, n_words=0
    )
    status, n_cells = Status(*map(Variable, emptied)), Variable(0, jnp.int64)

    def has_room() -> Array:
        room = (status.n_nodes.value < len(output.integers)) & (n_cells.value < trees.most_cells)
        if slots and output.shares:
            room &= status.n_shares.value + slots.n_classes < len(output.shares.values)
        if output.levels:
            room &= status.n_words.value + table.level_words < len(output.levels.values)
        return room

    @repeat_while(lambda: has_room() & ~is_finished(Status(*(f.value for f in status)), trees))
    def each_tree() -> None:
        when(status.height.value == 0)(lambda: _begin(memory, trees, rules, status))
        source = Source(
            y, trees.weight, (status.n_begun.value - 1) * table.n_rows.astype(jnp.int32)
        )

        @repeat_while(lambda: has_room() & (status.height.value > 0))
        def each_node() -> None:
            status.height.value -= 1
            node = load(memory.stack, jnp.where(queues, status.bottom.value, status.height.value))
            status.bottom.value += queues
            n_cells.value += node.size.astype(jnp.int64) * params.n_drawn
            # In regression and with random cuts, many of the nodes are single rows,
            # which need no loop at all.
            many_alone = layout.gain or (layout.terms and static.random_cuts)
            alone, others = (node.size == 1, node.size > 1) if many_alone else (False, True)

            @when(others)
            def _() -> None:
                about = memory, source, node, rules
                kind = MedianRows if layout.medians else StatisticRows
                rows = ClassRows(slots, *about) if slots else kind(*about)
                step(DepthFirst(rows, node, status, bins), rules)
                rows.close()

            when(alone)(lambda: _record_lone_row(memory, source, node, rules, status))

    for i, field in enumerate(status):
        memory.status[i] = field.value


def is_finished(status: Status, trees: Input) -> Any:
    return (status.height == 0) & (status.n_begun == trees.n_trees)
