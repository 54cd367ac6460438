"""What the kernel writes, and how that becomes a node table, in NumPy or under a trace."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped

from jaxml._grower.rules import Cut, Node
from jaxml._grower.statistics import Description
from jaxml._kernel import Variable, store
from jaxml._nodes import Nodes, SparseTable, number_children
from jaxml._numerics import AnyArray, namespace, scattered


class Records(NamedTuple):
    """Nodes in the order in which they were taken. Most fields are those of `Nodes`."""

    feature: Int[AnyArray, " nodes"]
    threshold: Float[AnyArray, " nodes"]
    missing_left: Bool[AnyArray, " nodes"]
    is_split: Bool[AnyArray, " nodes"]
    value: Float[AnyArray, "nodes outputs"] | None
    """None if it is in `Output.shares`."""
    label: Int[AnyArray, " nodes"]
    impurity: Float[AnyArray, " nodes"]
    weight: Float[AnyArray, " nodes"]
    n_rows: Int[AnyArray, " nodes"]
    depth: Int[AnyArray, " nodes"]


class Entries(NamedTuple):
    """The nonzero entries of a table with a row for each node."""

    nodes: Int[AnyArray, " entries"]
    columns: Int[AnyArray, " entries"]
    values: Shaped[AnyArray, " entries"]


class Output(NamedTuple):
    records: Records
    level: Int[AnyArray, " nodes"]
    """Each node's. Levels are numbered through all the trees."""
    ordinal: Int[AnyArray, " nodes"]
    """Each node's place in its level."""
    beside: tuple[Int[AnyArray, " nodes"], Int[AnyArray, " nodes"]] | None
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
    store(entries, count.value, Entries(node, column, value))
    count.value += value != 0


def node_number(status: Status) -> Int[Array, ""]:
    return status.n_earlier.value + status.n_nodes.value


def write_node(
    output: Output, at: Array, node: Node, described: Description, cut: Cut, threshold: Any
) -> None:
    record = Records(
        feature=cut.feature,
        threshold=jnp.where(cut.found, threshold, 0.0),
        missing_left=cut.missing_left,
        is_split=cut.found,
        n_rows=node.size,
        depth=node.depth,
        **described._asdict() | {"value": None if output.shares else described.value},
    )
    store(output.records, at, record)
    if cut.rows:
        store(output.beside, at, cut.rows)


def assemble(output: Output, level_sizes: Any, n_nodes: Any, n_values: int, n_words: int) -> Nodes:
    """Trees end to end, with a slot for each node of the output. `n_nodes` are in use.

    The result shares no memory with the output.
    """
    xp: Any = namespace(output.level)
    n_slots = len(output.level)
    taken, first_slots = xp.arange(n_slots), level_sizes.cumsum(dtype="int32") - level_sizes
    slots = first_slots.take(output.level) + output.ordinal
    if xp is jnp:
        slots = jnp.where(taken < n_nodes, slots, taken.astype(jnp.int32))
    order = scattered(n_slots, slots, taken)

    def table_of(entries: Entries, width: int) -> Any:
        nodes, columns, values = entries
        return SparseTable(slots.take(nodes), columns.copy(), values.copy(), (n_slots, width))

    fields = jax.tree.map(lambda field: field.take(order, axis=0), output.records)._asdict()
    fields["left"] = number_children(fields.pop("is_split"))
    if output.shares:
        fields["value"] = table_of(output.shares, n_values)
    levels = table_of(output.levels, n_words) if output.levels else xp.zeros((n_slots, 0), "uint32")
    return Nodes(**fields, levels=levels, n_nodes=xp.asarray(n_nodes, "int32"))
