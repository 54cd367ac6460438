"""The kernel's buffers. Their sizes are capacities: what a fit really uses is a run-time value."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped, UInt

from jaxml._grower.frontier import Node
from jaxml._grower.statistics import Rows
from jaxml._runtime import Variable, round_up
from jaxml.criteria import Layout

POSITIONS = 2**13
"""The bins of one batch of features."""

NODE_INTEGERS = ("feature", "missing_left", "is_split", "label", "n_rows", "depth", "ordinal")
NODE_FLOATS = ("threshold", "impurity", "weight")


class Capacity(NamedTuple):
    rows: int
    features: int
    classes: int
    nodes: int
    """Of the output. When that is full the kernel returns, and it goes on when called again."""
    entries: int


class Input(NamedTuple):
    """What is particular to one tree."""

    rows: Rows
    """The first `size` count, unless their weight is zero."""
    size: Int[Array, ""]
    seed: UInt[Array, ""]
    resume: Bool[Array, ""]


class ClassSlots(NamedTuple):
    """The classes' `sum_tree`."""

    n_classes: Int[Array, ""]
    leaves: Int[Array, " classes"]
    parents: Int[Array, " slots"]


class Entries(NamedTuple):
    """The nonzero entries of a table with a row for each node."""

    places: Int[Any, "entries 2"]
    values: Shaped[Any, " entries"]


class Output(NamedTuple):
    """Nodes in the order in which they were taken. A node's ordinal is its place in its level."""

    integers: Int[Any, "nodes fields"]
    floats: Float[Any, "nodes fields"]
    """`NODE_FLOATS`, and then the node's value unless it is in `shares`."""
    shares: Entries | None
    levels: Entries | None
    """Of each categorical cut, the levels that do not go the way that missing values go."""


class Status(NamedTuple):
    height: Any
    """Of the stack. Zero when the tree is complete."""
    deepest: Any
    n_earlier: Any
    """The nodes of earlier calls. The counts below are of this call's output."""
    n_nodes: Any
    n_shares: Any
    n_levels: Any


class ClassMemory(NamedTuple):
    channels: Any
    """For each class, its number among the node's classes plus one. Zero between nodes."""
    labels: Any
    """The class of each channel."""
    shares: Any
    terms: tuple[Any, Any]
    """The `sum_tree` of each side of a cut. Zero between nodes."""


class LevelMemory(NamedTuple):
    """All but `lined_up` are zero between uses."""

    totals: Any
    places: Any
    lined_up: Any
    """For each categorical feature searched in the node, its number of levels and their order."""
    sides: tuple[Any, Any]
    """The levels on each side of the cut, as bits."""


class Memory(NamedTuple):
    status: Any
    root_weight: Any
    stack: Node
    level_sizes: Any
    order: Any
    """Two permutations of the rows. A node's run lies in the one of its depth's parity."""
    numbers: Any
    """This and the next three describe the current node's rows, in the order of its run."""
    amounts: Any
    groups: Any
    gains: Any
    whole: Any
    """The node's totals, by channel."""
    right: Any
    """The totals on the right of the cut that is being scored."""
    columns: Any
    constant: tuple[Any, Any]
    """The last run in which each feature was constant. It is so in every run within that one."""
    drawn: Any
    """The feature of each draw."""
    notes: Any
    """For each draw, whether it has missing values, or where its levels are lined up."""
    cells: Any
    histogram: Any
    """Totals by channel, then by bin. Zero between batches."""
    classes: ClassMemory | None
    levels: LevelMemory | None
    output: Output


def new_memory(room: Capacity, layout: Layout, max_levels: int, total_levels: int) -> Memory:
    def zeros(size: Any, dtype: str = "int32") -> Array:
        return jnp.zeros(size, dtype)

    def entries(dtype: str) -> Entries:
        return Entries(zeros((room.entries, 2)), zeros(room.entries, dtype))

    def pair(size: int, dtype: str = "int32") -> tuple[Array, Array]:
        return zeros(size, dtype), zeros(size, dtype)

    (n_groups, width), rows, classes, levels = layout.scored, room.rows, None, None
    channels = room.classes if layout.terms else n_groups * width
    if layout.terms:
        by_class = zeros(channels), zeros(channels), zeros(channels, "float64")
        classes = ClassMemory(*by_class, pair(2 * channels, "float64"))
    if max_levels:
        n_levels = round_up(max_levels + 1, 1)
        levels = LevelMemory(
            totals=zeros(n_levels * (2 if layout.terms else channels), "int64"),
            places=zeros(n_levels),
            lined_up=zeros(round_up(2 * total_levels, 1)),
            sides=pair(round_up(max_levels // 32 + 1, 1), "uint32"),
        )
    n_floats = len(NODE_FLOATS) + (0 if layout.terms else layout.n_values)
    return Memory(
        status=zeros(len(Status._fields)),
        root_weight=zeros(1, "float64"),
        stack=Node(zeros(rows), zeros(rows), zeros(rows), zeros(rows, "uint64")),
        level_sizes=zeros(rows),
        order=zeros(2 * rows),
        numbers=zeros(rows),
        amounts=zeros(round_up(rows * width, 1), "int64"),
        groups=zeros(rows) if layout.one_hot else None,
        gains=zeros(rows, "float64") if is_bounded(layout) and not layout.terms else None,
        whole=zeros(round_up(channels, 2), "int64"),
        right=zeros(round_up(channels, 2), "int64"),
        columns=zeros(room.features),
        constant=pair(room.features),
        drawn=zeros(room.features),
        notes=zeros(room.features),
        cells=zeros(round_up(max(4 * rows, min(8 * rows, 2**20)), 256), "int64"),
        histogram=zeros(round_up(16 * channels, min(2**17, max(2**10, 8 * rows))), "int64"),
        classes=classes,
        levels=levels,
        output=Output(
            zeros((room.nodes, len(NODE_INTEGERS))),
            zeros((room.nodes, n_floats), "float64"),
            entries("float64") if layout.terms else None,
            entries("uint32") if max_levels else None,
        ),
    )


def is_bounded(layout: Layout) -> bool:
    """Whether bounds rule cuts out. With very many outputs they would rule out too few."""
    return bool(layout.terms or (layout.gain and layout.n_values <= 64))


def append(entries: Entries, count: Variable, node: Array, column: Array, value: Array) -> None:
    """Add an entry, unless its value is zero."""
    entries.places[count.value] = jnp.stack([node, column])
    entries.values[count.value] = value
    count.value += value != 0


def node_number(status: Status) -> Int[Array, ""]:
    return status.n_earlier.value + status.n_nodes.value
