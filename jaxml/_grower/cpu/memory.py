"""The kernel's buffers. Their sizes are capacities: what a fit really uses is a run-time value."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int, UInt
from numpy.typing import DTypeLike

from jaxml._grower.cpu.output import Entries, Output, Records, Status
from jaxml._grower.params import Method
from jaxml._grower.rules import Limits, Node
from jaxml._grower.statistics import FEW_STATISTICS, Moments, Rows
from jaxml._kernel import AT_ONCE, VECTOR, Buffer
from jaxml._numerics import AnyArray, round_up, sum_tree
from jaxml.criteria import Layout

POSITIONS = 2**13
"""The bins of one batch of features."""

FEW_ROWS = 32
"""Up to this size, a regression node is searched faster by comparing all pairs of its rows."""

KEPT_UNITS = 16
"""A node keeps up to this many of the words that it reads from each of its rows."""
_MOST_UNITS = 2**18

OptionalBuffer: TypeAlias = Any
"""A `Buffer`, or None in a program that has no use for it."""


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
    sample: int | None = None
    """A bound on one tree's rows, if it is less than `rows`."""
    depth: int | None = None
    """A bound on the levels of one call's trees, at which the kernel stops. None suits any."""


class Input(NamedTuple):
    """The samples of some trees. Row `i` of tree `t` has the place `t * n_rows + i`."""

    places: Int[AnyArray, " rows"]
    """Those of the rows drawn, tree after tree. A row of weight zero is absent."""
    weight: Float[AnyArray, " rows"]
    """By place. Only the entries of the rows drawn are read."""
    starts: Int[AnyArray, " trees+1"]
    """Where each tree's places start."""
    seeds: UInt[AnyArray, " trees"]
    n_trees: Int[AnyArray, ""]
    most_cells: Int[AnyArray, ""]
    """The kernel returns once it has searched this many, so that a fit can be interrupted."""
    n_draws: Int[AnyArray, ""] | None = None
    """If positive, no places are given: the kernel draws this many of the table's rows."""


class ClassSlots(NamedTuple):
    """The classes' `sum_tree`."""

    n_classes: Int[Array, ""]
    leaves: Int[Array, " classes"]
    parents: Int[Array, " slots"]


class ClassMemory(NamedTuple):
    channels: Buffer
    """For each class, its number among the node's classes plus one. Zero between nodes."""
    labels: Buffer
    """The class of each channel."""
    shares: Any
    terms: tuple[Buffer, Buffer]
    """The `sum_tree` of each side of a cut. Zero between nodes."""


class LevelMemory(NamedTuple):
    """All but `lined_up` are zero between uses."""

    totals: Buffer
    places: Buffer
    lined_up: Buffer
    """For each categorical feature searched in the node, its number of levels and their order."""
    sides: tuple[Buffer, Buffer]
    """The levels on each side of the cut, as bits."""


class MedianMemory(NamedTuple):
    """The first four have a plane of rows for each output."""

    slots: Buffer
    """Each row's."""
    values: Buffer
    """Each slot's target."""
    whole: Moments
    """A Fenwick tree over the slots, of all the node's rows."""
    right: Moments
    """The same of the rows right of the cut. Its unused element 0 holds their total."""
    centres: Buffer
    medians: Buffer


class OrderedRows(NamedTuple):
    """A small regression node, by place in each draw's order and then by draw."""

    ranks: Buffer
    amounts: tuple[Buffer, ...]
    """By channel. Zero between uses."""
    scores: Buffer


class Memory(NamedTuple):
    status: Buffer
    """One row, with the fields of `Status`."""
    root_weight: Buffer
    stack: Node
    level_sizes: Buffer
    order: Buffer
    """Two permutations of the members. A node's run lies in the one of its depth's parity."""
    rows: Any
    """The node's `Rows`, in the order of its run. The first is repeated to fill a vector."""
    amounts: Buffer
    """What each of them adds to the totals, in a plane for each of `count_planes`."""
    groups: OptionalBuffer
    gains: OptionalBuffer
    ordered: OrderedRows | None
    whole: Buffer
    """The node's totals, by channel."""
    right: Buffer
    """The totals on the right of the cut that is being scored."""
    columns: Buffer
    constant: tuple[Buffer, Buffer]
    """The last run in which each feature was constant. It is so in every run within that one."""
    drawn: Buffer
    """The feature of each draw."""
    notes: Buffer
    """For each draw, whether it has missing values, or where its levels are lined up."""
    units: Buffer
    """The parts of the table that the node has read."""
    ranks: Buffer
    """The rows' ranks in each feature of the batch."""
    slots: Buffer
    """Where each row is counted in the histogram."""
    cells: Buffer
    histogram: Buffer
    """Totals by channel, then by bin. Zero between batches."""
    positions: OptionalBuffer
    """For a sparse table, a number for each row that gives its place in the current node."""
    clock: OptionalBuffer
    """The last of those numbers."""
    classes: ClassMemory | None
    levels: LevelMemory | None
    medians: MedianMemory | None
    output: Output


def count_planes(layout: Layout) -> int:
    """A row's statistics, then 1 to count it, then its own gain if bounds need that."""
    return layout.scored[1] + 1 + (is_bounded(layout) and not layout.terms)


def new_memory(
    make: Callable[..., Any], room: Capacity, method: Method, target: jax.ShapeDtypeStruct
) -> Memory:
    """`make(shape, dtype)` gives zeros. `target` is like one row's."""
    layout = method.layout(target.shape)

    def zeros(size: Any, dtype: DTypeLike = "int32") -> Any:
        return make(size, dtype)

    def entries(dtype: str) -> Entries:
        return Entries(*pair(room.entries), zeros(room.entries, dtype))

    def pair(size: int, dtype: str = "int32") -> tuple[Any, Any]:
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
    depth, sample = room.depth or rows, room.sample or rows
    medians, limits = None, Limits(*pair(depth, "float64")) if method.monotone else None
    if layout.medians:
        n_outputs = round_up(layout.n_values, 1)
        size = n_outputs * rows
        trees = (Moments(*pair(size, "int64")) for _ in range(2))
        medians = MedianMemory._make(
            [zeros(size), zeros(size, "float64"), *trees, *pair(n_outputs, "float64")]
        )
    ordered = None
    if orders_small_nodes(layout):
        size = round_up(AT_ONCE * FEW_ROWS, 1)
        amounts = tuple(zeros(size, "int64") for _ in range(width))
        ordered = OrderedRows(zeros(size), amounts, zeros(size, "float64"))
    n_ranks = 4 * rows if room.sparse else max(2 * rows, min(AT_ONCE * rows, 2**20))
    n_amounts, n_features = n_ranks if room.sparse else sample, max(room.features, VECTOR)
    records = Records(
        **{name: zeros(room.nodes) for name in ("feature", "label", "n_rows", "depth")},
        **{name: zeros(room.nodes, "float64") for name in ("threshold", "impurity", "weight")},
        **{name: zeros(room.nodes, "bool") for name in ("missing_left", "is_split")},
        value=None if layout.terms else zeros((room.nodes, layout.n_values), "float64"),
    )
    return Memory(
        status=zeros((1, len(Status._fields))),
        root_weight=zeros(1, "float64"),
        stack=Node(zeros(depth), zeros(depth), zeros(depth), zeros(depth, "uint64"), limits),
        level_sizes=zeros(depth),
        order=zeros(2 * rows, "int64"),
        rows=Rows(
            zeros(sample), zeros((sample, *target.shape), target.dtype), zeros(sample, "float64")
        ),
        amounts=zeros(n_amounts * round_up(count_planes(layout), 1), "int64"),
        groups=zeros(n_amounts) if layout.one_hot else None,
        gains=zeros(sample, "float64") if is_bounded(layout) and not layout.terms else None,
        ordered=ordered,
        whole=zeros(round_up(channels, 2), "int64"),
        right=zeros(round_up(channels, 2), "int64"),
        columns=zeros(n_features),
        constant=pair(n_features),
        drawn=zeros(2 * n_features),
        notes=zeros(2 * n_features),
        units=zeros(min(KEPT_UNITS * rows, _MOST_UNITS), "uint32"),
        ranks=zeros(n_ranks),
        slots=zeros(sample),
        cells=zeros(2 * sample, "int64"),
        histogram=zeros(round_up(2 * VECTOR * (channels + 2), min(2**17, 16 * rows)), "int64"),
        positions=zeros(rows, "int64") if room.sparse else None,
        clock=zeros(1, "int64") if room.sparse else None,
        classes=classes,
        levels=levels,
        medians=medians,
        output=Output(
            records,
            *pair(room.nodes),
            None if method.random_cuts else pair(room.nodes),
            entries("float64") if layout.terms else None,
            entries("uint32") if room.levels else None,
        ),
    )


def orders_small_nodes(layout: Layout) -> bool:
    return bool(layout.gain) and layout.scored[1] <= 1 + FEW_STATISTICS


def is_bounded(layout: Layout) -> bool:
    """Whether bounds rule cuts out. With very many outputs they would rule out too few."""
    return bool(layout.terms or (layout.gain and layout.n_values <= 64))


def class_slots(layout: Layout, room: int) -> ClassSlots | None:
    if not layout.terms:
        return None
    leaves, parents = sum_tree(layout.n_values)
    padded: Any = (
        np.pad(leaves, (0, room - len(leaves))),
        np.pad(parents, (0, 2 * room - len(parents))),
    )
    return ClassSlots._make([np.int32(layout.n_values), *padded])
