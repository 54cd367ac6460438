"""One node's rows: loops over them, and the integer totals that a cut divides.

Totals are kept by channel. A channel is one statistic, or one class.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxml._grower.cpu.columns import Columns
from jaxml._grower.cpu.members import Source, count_of, number_of
from jaxml._grower.cpu.memory import Memory, count_planes
from jaxml._grower.cpu.output import Status
from jaxml._grower.rules import Node, Rules, SummedNode
from jaxml._grower.statistics import FEW_STATISTICS, Description, Rows, Sums
from jaxml._kernel import (
    AT_ONCE,
    VECTOR,
    Buffer,
    Extreme,
    Variable,
    for_vectors,
    loop,
    vectorised,
    when,
)
from jaxml._numerics import round_up

MOST_OWN_GAIN = 2**61
"""In the fixed point of a node's own gains, no set of its rows has more."""

MARGIN = 2.0**-36
"""Relative to the scale of the gains, this covers both their rounding and the tie rule."""


def inside(at: Array, size: Array) -> Bool[Array, " rows"]:
    """Which places of the vector from `at` on lie below `size`."""
    # Counted from zero they would be an iota, which is compared in 64 bits.
    return size - at >= np.arange(1, VECTOR + 1, dtype=np.int32)


class Edges(NamedTuple):
    """A vector of cuts, as the bounds see them. A side of no weight has no gain."""

    right_weight: Int[Array, " cuts"]
    left_gain: Float[Array, " cuts"]
    right_gain: Float[Array, " cuts"]
    possible: Bool[Array, " cuts"] | bool
    """Whether the criterion permits the cut."""


def run_start(memory: Memory, node: Node) -> Int[Array, ""]:
    """Where `memory.order` holds the node's rows."""
    return node.start + (node.depth & 1) * (len(memory.order) // 2)


class NodeRows(ABC):
    """`Groups` for one node. Row `i` is the `i`th of its run."""

    n_channels: Any
    width: int
    """How many channels a row adds to. The first of them is its weight."""
    level_channels: int

    def __init__(self, memory: Memory, source: Source, node: Node, rules: Rules) -> None:
        self.memory, self.size, self.rules = memory, node.size, rules
        self.first = run_start(memory, node)
        self.width, self.least_gain = rules.layout.scored[1], Variable(-jnp.inf, jnp.float64)
        """No cut with less gain need be scored."""
        self.columns = Columns(memory, rules.table, node.size)
        rows, filler = memory.rows, memory.order[self.first]

        @for_vectors(self.size)
        def _(at: Array) -> None:
            members = vectorised(
                lambda: jnp.where(self.inside(at), memory.order.block(self.first + at), filler)
            )
            rows.number.set_block(at, lambda: number_of(members))
            rows.target.set_block(at, lambda: source.target_of(members))
            rows.weight.set_block(at, lambda: count_of(members))

        @for_vectors(self.size, only_if=~source.has_counts)
        def _(at: Array) -> None:
            rows.weight.set_block(at, lambda: source.weight[source.first + rows.number.block(at)])

    def inside(self, at: Array) -> Bool[Array, " rows"]:
        """Which places of a vector hold a row of the node."""
        return inside(at, self.size)

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def _apply(self, function: Callable[[Any, Rows], Any], node: Any, at: Array) -> Any:
        """`function` of a vector of rows, along the last axis of its results."""
        rows = Rows(*(field.block(at) for field in self.memory.rows))
        return jax.vmap(lambda row: jax.tree.map(_apart, function(node, row)), out_axes=-1)(rows)

    def extent(self, function: Callable[[Any, Rows], Any], node: Any) -> tuple[Any, Any]:
        row = Rows(*(jax.ShapeDtypeStruct(b.shape[1:], b.dtype) for b in self.memory.rows))  # type: ignore[arg-type]
        like = jax.eval_shape(partial(function, node), row)
        parts = jax.eval_shape(partial(jax.tree.map, _apart), like)
        ends = [jax.tree.map(partial(Extreme.like, sign), parts) for sign in (-1, 1)]

        @for_vectors(self.size)
        def _(at: Array) -> None:
            results = self._apply(function, node, at)
            for end in ends:
                jax.tree.map(Extreme.offer, end, results)

        low, high = jax.tree.map(Extreme.result, ends)
        return jax.tree.map(lambda _, found: jnp.asarray(found), (like, like), (low, high))

    def by_class(self, table: Array) -> tuple[Any, Callable[[Any, Array], Array]]:
        return None, lambda _, label: table[label]

    def where(self, flag: Array, compute: Callable[[], Array], usual: Array) -> Array:
        result = Variable(usual, usual.dtype, usual.shape)

        @when(flag)
        def _() -> None:
            result.value = compute()

        return result.value

    def place(self, plane: Any, i: Any) -> Int[Array, ""]:
        """Where `memory.amounts` holds one of a row's amounts."""
        return (
            plane * (len(self.memory.amounts) // round_up(count_planes(self.rules.layout), 1)) + i
        )

    def note_amounts(self, at: Array, amounts: Any) -> None:
        """Keep what a vector of rows adds, plane by plane. The filler adds nothing."""
        real = self.inside(at)

        @loop(self.width)
        def _(plane: Any) -> None:
            own = jnp.where(real, amounts[plane], 0)
            self.memory.amounts.set_block(self.place(plane, at), own)

        @when(self.rules.params.min_samples_leaf > 1)
        def _() -> None:
            self.memory.amounts.set_block(self.place(self.width, at), real)

    def add_up(
        self,
        plane: Any,
        slots: Buffer,
        totals: Buffer,
        n_rows: Array,
        first: Any = 0,
        only_if: Any = None,
    ) -> None:
        """Add the amount of each row from `first` on to the total at its slot."""
        start = self.place(plane, first)

        @for_vectors(n_rows, AT_ONCE, only_if)
        def _(at: Array) -> None:
            def item(i: int) -> tuple[Array, Array]:
                amount = self.memory.amounts.element(start + at, AT_ONCE, i)
                return slots.element(at, AT_ONCE, i), amount

            totals.set_each(AT_ONCE, item, add=True)

    def add_row(self, i: Array, totals: Buffer, at: Any) -> None:
        """Add a row to totals whose channels start at `at`."""
        memory = self.memory
        if memory.groups is not None:
            at += memory.groups[i]

        @loop(self.width)
        def _(plane: Any) -> None:
            totals.add(at + plane, memory.amounts[self.place(plane, i)])

    @abstractmethod
    def total(self, function: Callable[..., tuple[Array, Array]], node: Any, n_groups: int) -> Any:
        """`Groups.total`, which also notes what each row adds."""

    @abstractmethod
    def describe(self, status: Status) -> tuple[Sums, Description]: ...

    @abstractmethod
    def close(self) -> None:
        """Leave the memory as the next node expects it."""

    # For bounds. The gain of a set of rows never exceeds the sum of its rows' own gains.

    @abstractmethod
    def prepare_gains(self, node: SummedNode) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Return the scale of the gains' rounding errors, and the sum of the rows' own gains."""

    @abstractmethod
    def own_gains(self, weight: Array, noted: Callable[[], Array]) -> Float[Array, " bins"]:
        """The sum of the rows' own gains in bins of this weight and this total of `noted` gains."""

    @abstractmethod
    def edges(self, node: SummedNode, right: Callable[[Any], Int[Array, " cuts"]]) -> Edges:
        """The cuts that have `right(channel)` on their right."""

    # For exact scores.

    @abstractmethod
    def start_cut(self, node: SummedNode, right: Callable[[Any], Array]) -> Int[Array, ""]:
        """Take the cut that has `right(channel)` on its right, and return the weight there."""

    @abstractmethod
    def move_right(self, node: SummedNode, i: Array) -> None:
        """Move a row across the cut."""

    @abstractmethod
    def score(self, node: SummedNode, right_weight: Array) -> Float[Array, ""]:
        """`Rules.score` of the cut."""

    # For categorical features.

    @abstractmethod
    def add_to_level(self, i: Array, totals: Buffer, at: Array) -> None: ...

    @abstractmethod
    def level_key(self, node: SummedNode, feature: Array, level: Array, totals: Array) -> Array: ...


def _apart(result: Array) -> Array | list[Array]:
    """A short vector as its elements, each of which then vectorises over the rows."""
    return list(result) if result.ndim == 1 and len(result) <= 1 + FEW_STATISTICS else result
