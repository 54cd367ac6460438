"""The CPU form's frontier: a stack of nodes, which keeps a subtree's rows in the cache."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxml._grower.cpu.batch import Bins
from jaxml._grower.cpu.class_rows import ClassRows
from jaxml._grower.cpu.memory import NODE_FLOATS, NODE_INTEGERS, ClassSlots, Input, Memory, Status
from jaxml._grower.cpu.partition import partition
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.cpu.search import choose_cut
from jaxml._grower.cpu.statistic_rows import StatisticRows
from jaxml._grower.frontier import Cut, Frontier, Node, SummedNode
from jaxml._grower.params import Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.rules import Rules, column_at, is_present, root_of
from jaxml._grower.statistics import Description, Sums
from jaxml._runtime import Variable, load, loop, repeat_while, store, when
from jaxml.criteria import layout_of

Step = Callable[[Frontier, Rules], None]


class DepthFirst:
    """`Frontier` for the node on top of the stack."""

    def __init__(self, rows: NodeRows, node: Node, status: Status, bins: Bins) -> None:
        self.rows, self.nodes, self.status, self.bins = rows, node, status, bins
        self.memory, self.each, self.extent = rows.memory, rows.each, rows.extent
        self.total = rows.total

    def describe(self) -> tuple[Sums, Description]:
        return self.rows.describe(self.status)

    def root_weight(self, weight: Float[Array, ""]) -> Float[Array, ""]:
        weight = jnp.where(self.nodes.depth == 0, weight, self.memory.root_weight[0])
        self.memory.root_weight[0] = weight
        return weight

    def split(self, node: SummedNode, wanted: Bool[Array, ""]) -> Cut:
        kinds = bool, *[jnp.int32] * 4, bool
        fields = [Variable(0, kind) for kind in kinds]

        @when(wanted)
        def _() -> None:
            choice = choose_cut(self.rows, node, self.nodes.start, self.bins)

            @when(choice.found)
            def _() -> None:
                for field, value in zip(
                    fields, partition(self.rows, choice, self.status), strict=False
                ):
                    field.value = value

        return Cut._make([*(field.value for field in fields), None])

    def record(self, described: Description, cut: Cut, threshold: Float[Array, ""]) -> None:
        node, output, at = self.nodes, self.memory.output, self.status.n_nodes.value
        ordinal = self.memory.level_sizes[node.depth]
        self.memory.level_sizes[node.depth] = ordinal + 1
        fields = cut._asdict() | described._asdict()
        fields |= {"is_split": cut.found, "n_rows": node.size, "depth": node.depth}
        fields |= {"ordinal": ordinal, "threshold": jnp.where(cut.found, threshold, 0.0)}
        output.integers[at] = jnp.stack([fields[name].astype(jnp.int32) for name in NODE_INTEGERS])
        floats = jnp.stack([fields[name] for name in NODE_FLOATS])
        output.floats[at] = floats if output.shares else jnp.append(floats, described.value)
        self.status.n_nodes.value += 1

    def open(self, left: Node, right: Node, where: Bool[Array, ""]) -> None:
        height, deepest = self.status.height, self.status.deepest

        @when(where)
        def _() -> None:
            # The left child goes first, so that each level is taken from left to right.
            store(self.memory.stack, height.value, right)
            store(self.memory.stack, height.value + 1, left)
            height.value += 2
            self.memory.level_sizes[deepest.value + 1] = 0
            deepest.value = jnp.maximum(deepest.value, left.depth)


def _begin(memory: Memory, tree: Input, table: Ranks, params: Params, status: Status) -> None:
    """Open the root, with the rows of positive weight."""
    size = Variable(0)

    @loop(tree.size)
    def _(i: Array) -> None:
        memory.order[size.value] = i
        size.value += is_present(tree.rows.weight[i])

    @loop(params.n_pool)
    def _(place: Array) -> None:
        column = memory.columns[place] = column_at(tree.seed, params, place)
        store(memory.constant, column, (0, 0))

    store(memory.stack, 0, root_of(tree.seed, size.value))
    memory.level_sizes[0] = status.deepest.value = status.n_earlier.value = 0
    status.height.value = size.value > 0


def take_nodes(
    step: Step,
    static: StaticParams,
    memory: Memory,
    tree: Input,
    table: Ranks,
    params: Params,
    slots: ClassSlots | None,
) -> None:
    """Take steps until the tree is complete or the output could overflow."""
    layout = layout_of(static.criterion, tree.rows.target.shape[1:])
    rules, output = Rules(table, memory.columns, params, static, layout), memory.output
    height, deepest, n_earlier, n_nodes, *_ = (memory.status[i] for i in range(len(memory.status)))
    status = Status(*map(Variable, (height, deepest, n_earlier + n_nodes, 0, 0, 0)))
    bins = Bins.new(memory)
    when(~tree.resume)(lambda: _begin(memory, tree, table, params, status))

    def goes_on() -> Array:
        room = status.n_nodes.value < len(output.integers)
        if slots and output.shares:
            room &= status.n_shares.value + slots.n_classes < len(output.shares.values)
        if output.levels:
            room &= status.n_levels.value + table.level_words < len(output.levels.values)
        return room & (status.height.value > 0)

    @repeat_while(goes_on)
    def _() -> None:
        status.height.value -= 1
        node = load(memory.stack, status.height.value)
        about = memory, tree.rows, node, rules
        rows = ClassRows(slots, *about) if slots else StatisticRows(*about)
        step(DepthFirst(rows, node, status, bins), rules)
        rows.close()

    memory.status.set_block(0, jnp.stack([field.value for field in status]), len(status))
