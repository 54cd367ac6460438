"""The kernel's buffers. Their sizes are capacities: what a fit really uses is a run-time value."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Shaped, UInt
from numpy.typing import DTypeLike

from jaxml._grower.frontier import Limits, Node
from jaxml._grower.medians import Moments
from jaxml._grower.statistics import Rows
from jaxml._numerics import sum_tree
from jaxml._runtime import VECTOR, Variable, pad_rows, round_up
from jaxml.criteria import Layout

POSITIONS = 2**13
"""The bins of one batch of features."""

AT_ONCE = 8
"""Scalar loops take this many elements in a step, which shares out the step's own cost."""

FEW_ROWS = 28
"""Up to this size, a regression node is searched faster by comparing all pairs of its rows."""

NODE_INTEGERS = (
    "feature",
    "missing_left",
    "is_split",
    "label",
    "n_rows",
    "depth",
    "level",
    "ordinal",
)
NODE_FLOATS = ("threshold", "impurity", "weight")


class Capacity(NamedTuple):
    levels: int
    """Of one feature. Zero if none is categorical."""
    total_levels: int
    rows: int
    features: int
    classes: int
    nodes: int
    """Of the output. When that is full the kernel returns, and it goes on when called again."""
    entries: int
    sparse: bool = False
    monotone: bool = False


class Input(NamedTuple):
    """The samples of some trees. Row `i` of tree `t` has the place `t * n_rows + i`."""

    places: Int[Any, " rows"]
    """Those of the rows drawn, tree after tree. A row of weight zero is absent."""
    weight: Float[Any, " rows"]
    """By place. Only the entries of the rows drawn are read."""
    starts: Int[Any, " trees+1"]
    """Where each tree's places start."""
    seeds: UInt[Any, " trees"]
    n_trees: Int[Any, ""]
    most_cells: Int[Any, ""]
    """The kernel returns once it has searched this many, so that a fit can be interrupted."""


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
    """Nodes in the order in which they were taken. Levels are numbered through all the trees,
    and a node's ordinal is its place in its level."""

    integers: Int[Any, "nodes fields"]
    floats: Float[Any, "nodes fields"]
    """`NODE_FLOATS`, and then the node's value unless it is in `shares`."""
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
    first_level: Any
    n_levels: Any
    n_earlier: Any
    """The nodes of earlier calls. The counts below are of this call's output."""
    n_nodes: Any
    n_shares: Any
    n_words: Any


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


class MedianMemory(NamedTuple):
    """The first four have a plane of rows for each output."""

    slots: Any
    """Each row's."""
    values: Any
    """Each slot's target."""
    whole: Moments
    """A Fenwick tree over the slots, of all the node's rows."""
    right: Moments
    """The same of the rows right of the cut. Its unused element 0 holds their total."""
    centres: Any
    medians: Any


class Memory(NamedTuple):
    status: Any
    root_weight: Any
    stack: Node
    level_sizes: Any
    order: Any
    """Two permutations of the rows. A node's run lies in the one of its depth's parity."""
    rows: Any
    """The node's `Rows`, in the order of its run. The first is repeated to fill a vector."""
    amounts: Any
    """What each of them adds to the totals, in a plane for each of `count_planes`."""
    groups: Any
    gains: Any
    scores: Any
    """Of the cuts that are scored side by side."""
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
    ranks: Any
    """The rows' ranks in each feature of the batch."""
    slots: Any
    """Where each row is counted in the histogram."""
    cells: Any
    histogram: Any
    """Totals by channel, then by bin. Zero between batches."""
    positions: Any
    """For a sparse table, a number for each row that gives its place in the current node."""
    clock: Any
    """The last of those numbers."""
    classes: ClassMemory | None
    levels: LevelMemory | None
    medians: MedianMemory | None
    output: Output


def count_planes(layout: Layout) -> int:
    """A row's statistics, then 1 to count it, then its own gain if bounds need that."""
    return layout.scored[1] + 1 + (is_bounded(layout) and not layout.terms)


def new_memory(
    make: Callable[..., Any], room: Capacity, layout: Layout, target: jax.ShapeDtypeStruct
) -> Memory:
    """`make(shape, dtype)` gives zeros. `target` is like one row's."""

    def zeros(size: Any, dtype: DTypeLike = "int32") -> Array:
        return make(size, dtype)

    def entries(dtype: str) -> Entries:
        return Entries(zeros((room.entries, 2)), zeros(room.entries, dtype))

    def pair(size: int, dtype: str = "int32") -> tuple[Array, Array]:
        return zeros(size, dtype), zeros(size, dtype)

    (n_groups, width), rows, classes, levels = layout.scored, room.rows, None, None
    channels = room.classes if layout.terms else n_groups * width
    if layout.terms:
        by_class = zeros(channels), zeros(channels), zeros(channels, "float64")
        classes = ClassMemory(*by_class, pair(2 * channels, "float64"))
    if room.levels:
        n_levels = round_up(room.levels + 1, 1)
        levels = LevelMemory(
            totals=zeros(n_levels * (2 if layout.terms else channels), "int64"),
            places=zeros(n_levels),
            lined_up=zeros(round_up(2 * room.total_levels, 1)),
            sides=pair(round_up(room.levels // 32 + 1, 1), "uint32"),
        )
    medians, limits = None, Limits(*pair(rows, "float64")) if room.monotone else None
    if layout.medians:
        n_outputs = round_up(layout.n_values, 1)
        size = n_outputs * rows
        trees = (Moments(*pair(size, "int64")) for _ in range(2))
        medians = MedianMemory._make(
            [zeros(size), zeros(size, "float64"), *trees, *pair(n_outputs, "float64")]
        )
    n_ranks = 4 * rows if room.sparse else max(4 * rows, min(AT_ONCE * rows, 2**20))
    n_amounts, n_features = n_ranks if room.sparse else rows, max(room.features, VECTOR)
    n_floats = len(NODE_FLOATS) + (0 if layout.terms else layout.n_values)
    return Memory(
        status=zeros(len(Status._fields)),
        root_weight=zeros(1, "float64"),
        stack=Node(zeros(rows), zeros(rows), zeros(rows), zeros(rows, "uint64"), limits),
        level_sizes=zeros(rows),
        order=zeros(2 * rows),
        rows=Rows(zeros(rows), zeros((rows, *target.shape), target.dtype), zeros(rows, "float64")),
        amounts=zeros(n_amounts * round_up(count_planes(layout), 1), "int64"),
        groups=zeros(n_amounts) if layout.one_hot else None,
        gains=zeros(rows, "float64") if is_bounded(layout) and not layout.terms else None,
        scores=zeros(round_up(AT_ONCE * FEW_ROWS, 1), "float64") if layout.gain else None,
        whole=zeros(round_up(channels, 2), "int64"),
        right=zeros(round_up(channels, 2), "int64"),
        columns=zeros(n_features),
        constant=pair(n_features),
        drawn=zeros(2 * n_features),
        notes=zeros(2 * n_features),
        ranks=zeros(n_ranks),
        slots=zeros(rows),
        cells=zeros(2 * rows, "int64"),
        histogram=zeros(round_up(2 * VECTOR * (channels + 2), min(2**17, 16 * rows)), "int64"),
        positions=zeros(rows, "int64") if room.sparse else None,
        clock=zeros(1, "int64") if room.sparse else None,
        classes=classes,
        levels=levels,
        medians=medians,
        output=Output(
            zeros((room.nodes, len(NODE_INTEGERS))),
            zeros((room.nodes, n_floats), "float64"),
            entries("float64") if layout.terms else None,
            entries("uint32") if room.levels else None,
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


def class_slots(layout: Layout, room: int) -> ClassSlots | None:
    if not layout.terms:
        return None
    leaves, parents = sum_tree(layout.n_values)
    arrays: Any = np.int32(layout.n_values), pad_rows(leaves, room), pad_rows(parents, 2 * room)
    return ClassSlots(*arrays)
