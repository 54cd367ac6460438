"""From the kernel's output to a `Tree`, with NumPy arrays or under a trace."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxml._grower.cpu.memory import NODE_FLOATS, NODE_INTEGERS, Entries, Output
from jaxml._grower.rules import left_levels
from jaxml._nodes import SparseTable, Tree, node_arrays, number_children
from jaxml._numerics import namespace, scattered


def assemble(output: Output, level_sizes: Any, n_nodes: Any, n_values: int, n_words: int) -> Tree:
    """The trees end to end, with a slot for each row of the output. From `n_nodes` on it is zero."""
    xp: Any = namespace(output.integers)
    taken = xp.arange(len(output.integers), dtype="int32")
    level, ordinal = output.integers[:, -2:].T
    first_slots = level_sizes.cumsum(dtype="int32") - level_sizes
    slots = xp.where(taken < n_nodes, first_slots.take(level) + ordinal, taken)
    order = scattered(len(taken), slots, taken).astype("int64")

    def table_of(entries: Entries, width: int) -> Any:
        node, column = entries.places.T
        return SparseTable(slots.take(node), column.copy(), entries.values, (len(taken), width))

    fields = {name: output.integers[:, i][order] for i, name in enumerate(NODE_INTEGERS[:-2])}
    fields |= {name: output.floats[:, i][order] for i, name in enumerate(NODE_FLOATS)}
    missing_left, is_split = (fields.pop(name) > 0 for name in ("missing_left", "is_split"))
    levels = xp.zeros((len(taken), 0), "uint32")
    if output.levels:
        categorical = fields["threshold"] == -np.inf
        levels = left_levels(table_of(output.levels, n_words).dense(), missing_left & categorical)
    return Tree(
        **fields,
        left=number_children(is_split),
        missing_left=missing_left,
        levels=levels,
        value=table_of(output.shares, n_values)
        if output.shares
        else output.floats[:, len(NODE_FLOATS) :].take(order, axis=0),
        n_nodes=xp.asarray(n_nodes, "int32"),
    )


def divide_trees(joined: Tree) -> Iterator[Tree]:
    """The compact trees that `assemble` gave end to end, as views of its arrays."""
    arrays, value = node_arrays(joined), joined.value
    starts = [*np.flatnonzero(joined.depth == 0).tolist(), len(joined.depth)]
    if isinstance(value, SparseTable):
        # A tree's entries lie together, so a search finds where they start.
        firsts = value.rows.searchsorted(np.int32(starts))
        del arrays["value"]
    for number, (start, end) in enumerate(itertools.pairwise(starts)):
        own = {name: array[start:end] for name, array in arrays.items()}
        if isinstance(value, SparseTable):
            rows, columns, shares = (a[firsts[number] : firsts[number + 1]] for a in value[:3])
            rows -= start
            own["value"] = SparseTable(rows, columns, shares, (end - start, value.shape[1]))
        # Each earlier tree has one node more than its splits' children.
        np.subtract(own["left"], start - number, out=own["left"], where=own["left"] > 0)
        yield Tree(**own, n_nodes=np.asarray(end - start, np.int32))
