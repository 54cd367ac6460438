"""What the kernel writes, and how that becomes a node table, in NumPy or under a trace."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Shaped

from jaxml._grower.rules import Cut, Node
from jaxml._grower.statistics import Description
from jaxml._kernel import Variable
from jaxml._nodes import Nodes, SparseTable, number_children
from jaxml._numerics import AnyArray, namespace, scattered

NODE_INTEGERS = (
    *("feature", "missing_left", "is_split", "label", "n_rows", "depth"),
    *("level", "ordinal"),
)
NODE_FLOATS = ("threshold", "impurity", "weight")


class Entries(NamedTuple):
    """The nonzero entries of a table with a row for each node."""

    places: Int[AnyArray, "entries 2"]
    values: Shaped[AnyArray, " entries"]


class Output(NamedTuple):
    """Nodes in the order in which they were taken. Levels are numbered through all the trees,
    and a node's ordinal is its place in its level."""

    integers: Int[AnyArray, "nodes fields"]
    floats: Float[AnyArray, "nodes fields"]
    """`NODE_FLOATS`, and then the node's value unless it is in `shares`."""
    beside: Int[AnyArray, "nodes 2"]
    """`Cut.rows`."""
    shares: Entries | None
    levels: Entries | None
    """Of each categorical cut, the levels that do not go the way that missing values go."""


class Status(NamedTuple):
    height: Any
    """Of the stack. Zero when a tree is complete."""
    bottom: Any
    """Under a budget of nodes the stack is a queue, and this many have left its bottom."""
    n_begun: Any
    """Of the input's trees."""
    has_counts: Any
    """As in `Source`."""
    first_level: Any
    n_levels: Any
    n_earlier: Any
    """The nodes of earlier calls. The counts below are of this call's output."""
    n_nodes: Any
    n_shares: Any
    n_words: Any


def append(entries: Entries, count: Variable, node: Array, column: Array, value: Array) -> None:
    """Add an entry, unless its value is zero."""
    entries.places[count.value] = jnp.stack([node, column])
    entries.values[count.value] = value
    count.value += value != 0


def node_number(status: Status) -> Int[Array, ""]:
    return status.n_earlier.value + status.n_nodes.value


def write_node(
    output: Output, at: Array, node: Node, described: Description, cut: Cut, **more: Any
) -> None:
    """`more` holds the node's threshold, level and ordinal."""
    fields = cut._asdict() | described._asdict() | more
    fields |= {"is_split": cut.found, "n_rows": node.size, "depth": node.depth}
    output.integers[at] = jnp.stack([fields[name].astype(jnp.int32) for name in NODE_INTEGERS])
    floats = jnp.stack([fields[name] for name in NODE_FLOATS])
    output.floats[at] = floats if output.shares else jnp.append(floats, described.value)
    if cut.rows:
        output.beside[at] = jnp.stack(cut.rows)


def assemble(output: Output, level_sizes: Any, n_nodes: Any, n_values: int, n_words: int) -> Nodes:
    """Trees end to end, with a slot for each row of the output. `n_nodes` are in use."""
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

    integers, floats = output.integers.take(order, axis=0), output.floats.take(order, axis=0)
    fields = dict(zip(NODE_INTEGERS[:-2], integers.T, strict=False))
    fields |= zip(NODE_FLOATS, floats.T, strict=False)
    missing_left, is_split = (fields.pop(name) > 0 for name in ("missing_left", "is_split"))
    return Nodes(
        **{name: field.copy() for name, field in fields.items()},
        left=number_children(is_split),
        missing_left=missing_left,
        levels=table_of(output.levels, n_words)
        if output.levels
        else xp.zeros((len(taken), 0), "uint32"),
        value=table_of(output.shares, n_values)
        if output.shares
        else floats[:, len(NODE_FLOATS) :].copy(),
        n_nodes=xp.asarray(n_nodes, "int32"),
    )
