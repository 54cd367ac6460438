"""One node's rows: loops over them, and the integer totals that a cut divides.

Totals are kept by channel. A channel is one statistic, or one class.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxml._grower.cpu.memory import Memory, Status
from jaxml._grower.frontier import Node, SummedNode
from jaxml._grower.rules import Rules
from jaxml._grower.statistics import Description, Rows, Sums
from jaxml._runtime import Buffer, Variable, load, loop


class Edges(NamedTuple):
    """A vector of cuts, as the bounds see them. A side of no weight has no gain."""

    right_weight: Int[Array, " cuts"]
    left_gain: Float[Array, " cuts"]
    right_gain: Float[Array, " cuts"]
    possible: Bool[Array, " cuts"] | bool
    """Whether the criterion permits the cut."""


class NodeRows(ABC):
    """`Groups` for one node. Row `i` is the `i`th of its run."""

    n_channels: Any
    width: int
    """How many channels a row adds to. The first of them is its weight."""
    level_channels: int

    def __init__(self, memory: Memory, sample: Rows, node: Node, rules: Rules) -> None:
        self.memory, self.sample, self.size, self.rules = memory, sample, node.size, rules
        self.first = node.start + (node.depth & 1) * (len(memory.order) // 2)
        self.width = rules.layout.scored[1]

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def _row(self, i: Array) -> Rows:
        return load(self.sample, self.memory.order[self.first + i])

    def _result_like(self, function: Callable[[Any, Rows], Any], node: Any) -> Any:
        row = jax.tree.map(lambda b: jax.ShapeDtypeStruct(b.shape[1:], b.dtype), self.sample)
        return jax.eval_shape(partial(function, node), row)

    def extent(self, function: Callable[[Any, Rows], Any], node: Any) -> tuple[Any, Any]:
        def limit(sign: int, like: Any) -> Variable:
            top = jnp.inf if like.dtype == jnp.float64 else jnp.iinfo(like.dtype).max
            return Variable(sign * top, like.dtype, like.shape)

        def widen(low: Variable, high: Variable, new: Array) -> None:
            # A comparison is cheaper than `minimum`, which has to propagate NaN.
            low.value = jnp.where(new < low.value, new, low.value)
            high.value = jnp.where(new > high.value, new, high.value)

        like = self._result_like(function, node)
        ends = tuple(jax.tree.map(partial(limit, sign), like) for sign in (1, -1))

        @loop(self.size)
        def _(i: Array) -> None:
            jax.tree.map(widen, *ends, function(node, self._row(i)))

        return jax.tree.map(lambda end: end.value, ends)

    def add_row(self, i: Array, totals: Buffer, at: Any, pitch: Any) -> None:
        """Add a row to totals whose channels start at `at` and lie `pitch` apart."""
        memory = self.memory
        if memory.groups is not None:
            at += memory.groups[i] * pitch

        @loop(self.width)
        def _(k: Any) -> None:
            totals.add(at + k * pitch, memory.amounts[i * self.width + k])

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
    def prepare_gains(self, node: SummedNode) -> Float[Array, ""]:
        """Return the scale of the node's gains, to which their rounding errors are relative."""

    @abstractmethod
    def edges(self, node: SummedNode, right: Callable[[Any], Int[Array, " cuts"]]) -> Edges:
        """The cuts that have `right(channel)` on their right."""

    # For exact scores.

    @abstractmethod
    def start_cut(self, node: SummedNode, right: Callable[[Any], Array]) -> Int[Array, ""]:
        """Take the cut that has `right(channel)` on its right, and return the weight there."""

    @abstractmethod
    def move_right(self, node: SummedNode, i: Array, times: Array) -> None:
        """Move a row across the cut, if `times` is 1."""

    @abstractmethod
    def score(self, node: SummedNode, right_weight: Array) -> Float[Array, ""]:
        """`Rules.score` of the cut."""

    # For categorical features.

    @abstractmethod
    def add_to_level(self, i: Array, totals: Buffer, at: Array) -> None: ...

    @abstractmethod
    def level_key(self, node: SummedNode, feature: Array, level: Array, totals: Array) -> Array: ...
