"""From the kernel's output to a `Tree`, with NumPy arrays or under a trace."""

from typing import Any

import numpy as np

from jaxml._grower.cpu.memory import NODE_FLOATS, NODE_INTEGERS, Entries, Output
from jaxml._grower.rules import left_levels
from jaxml._nodes import Tree, number_children
from jaxml._numerics import namespace


def assemble(output: Output, level_sizes: Any, n_nodes: Any, n_values: int, n_words: int) -> Tree:
    """A tree with a slot for each row of the output. Rows from `n_nodes` on must be zero."""
    xp: Any = namespace(output)
    taken = xp.arange(len(output.integers), dtype="int32")
    depth, ordinal = (output.integers[:, NODE_INTEGERS.index(n)] for n in ("depth", "ordinal"))
    first_slots = level_sizes.cumsum(dtype="int32") - level_sizes
    slots = xp.where(taken < n_nodes, first_slots[depth] + ordinal, taken)
    order = _scatter(xp.zeros_like(taken), slots, taken)

    def table_of(entries: Entries, width: int) -> Any:
        node, column = entries.places.T
        table = xp.zeros((len(taken), width), entries.values.dtype)
        return _scatter(table, (slots[node], column), entries.values)

    floats = output.floats.take(order, axis=0)
    fields = dict(zip(NODE_INTEGERS, output.integers.take(order, axis=0).T, strict=True))
    fields |= dict(zip(NODE_FLOATS, floats.T[: len(NODE_FLOATS)], strict=True))
    missing_left, is_split, _ = (fields.pop(n) > 0 for n in ("missing_left", "is_split", "ordinal"))
    levels = xp.zeros((len(taken), 0), "uint32")
    if output.levels:
        categorical = fields["threshold"] == -np.inf
        levels = left_levels(table_of(output.levels, n_words), missing_left & categorical)
    return Tree(
        **fields,
        left=number_children(is_split),
        missing_left=missing_left,
        levels=levels,
        value=table_of(output.shares, n_values) if output.shares else floats[:, len(NODE_FLOATS) :],
        n_nodes=xp.asarray(n_nodes, "int32"),
    )


def _scatter(zeros: Any, index: Any, values: Any) -> Any:
    """Places are distinct, but for the unused entries of a traced output, whose values are zero."""
    if isinstance(zeros, np.ndarray):
        zeros[index] = values
        return zeros
    return zeros.at[index].add(values)
