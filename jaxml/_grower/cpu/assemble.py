"""From the kernel's output to a `Tree`, with NumPy arrays or under a trace."""

from typing import Any

from jaxml._grower.cpu.memory import NODE_FLOATS, NODE_INTEGERS, Entries, Output
from jaxml._nodes import SparseTable, Tree, number_children
from jaxml._numerics import namespace, scattered


def assemble(output: Output, level_sizes: Any, n_nodes: Any, n_values: int, n_words: int) -> Tree:
    """Compact trees end to end, with a slot for each row of the output. `n_nodes` are in use."""
    xp: Any = namespace(output.integers)
    taken = xp.arange(len(output.integers), dtype="int32")
    level, ordinal = output.integers[:, -2:].T
    first_slots = level_sizes.cumsum(dtype="int32") - level_sizes
    slots = xp.where(taken < n_nodes, first_slots.take(level) + ordinal, taken)
    order = scattered(len(taken), slots, taken).astype("int64")

    def table_of(entries: Entries, width: int) -> Any:
        node, column = entries.places.T
        return SparseTable(
            slots.take(node), column.copy(), entries.values.copy(), (len(taken), width)
        )

    def in_order(columns: Any) -> Any:
        return columns.take(order, axis=0)

    fields = {name: in_order(output.integers[:, i]) for i, name in enumerate(NODE_INTEGERS[:-2])}
    fields |= {name: in_order(output.floats[:, i]) for i, name in enumerate(NODE_FLOATS)}
    missing_left, is_split = (fields.pop(name) > 0 for name in ("missing_left", "is_split"))
    return Tree(
        **fields,
        left=number_children(is_split),
        missing_left=missing_left,
        levels=table_of(output.levels, n_words)
        if output.levels
        else xp.zeros((len(taken), 0), "uint32"),
        value=table_of(output.shares, n_values)
        if output.shares
        else in_order(output.floats[:, len(NODE_FLOATS) :]),
        n_nodes=xp.asarray(n_nodes, "int32"),
    )
