"""Whole-array reductions over rows that are labelled with their node."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxml._grower.statistics import Rows
from jaxml._numerics import from_key, signed_key, take


class Segments:
    """`Groups` by segment number. Rows of segment `n_segments` belong to no node."""

    def __init__(
        self, rows: Rows, segment: Int[Array, " rows"], n_segments: int, ordered: bool = False
    ) -> None:
        self.rows, self.segment, self.n_segments, self.ordered = rows, segment, n_segments, ordered

    def each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function)

    def _reduce(self, reduce: Callable[..., Array], x: Array) -> Array:
        # An accelerator has atomic minimum and maximum for integers only.
        if x.dtype == jnp.float64:
            return from_key(self._reduce(reduce, signed_key(x)))
        return reduce(x, self.segment, self.n_segments, indices_are_sorted=self.ordered)

    def minimum(self, x: Array) -> Array:
        return self._reduce(jax.ops.segment_min, x)

    def maximum(self, x: Array) -> Array:
        return self._reduce(jax.ops.segment_max, x)

    def extent(self, function: Callable[[Any, Rows], Any], node: Any) -> tuple[Any, Any]:
        values = jax.vmap(function)(take(node, self.segment), self.rows)
        return jax.tree.map(self.minimum, values), jax.tree.map(self.maximum, values)

    def where(self, flag: Array, compute: Callable[[], Array], usual: Array) -> Array:
        return jnp.where(flag[:, None], compute(), usual)

    def total(
        self, function: Callable[[Any, Rows], tuple[Array, Array]], node: Any, n_groups: int
    ) -> Int[Array, "nodes groups width"]:
        self.group, self.amounts = jax.vmap(function)(take(node, self.segment), self.rows)
        self.n_groups = n_groups
        totals = jnp.zeros((self.n_segments, n_groups, self.amounts.shape[1]), jnp.int64)
        return totals.at[self.segment, self.group].add(self.amounts, mode="drop")


class Runs(Segments):
    """Nodes of these sizes, whose rows lie side by side in cells. Unused cells trail the last."""

    def __init__(self, rows: Rows, segment: Int[Array, " cells"], sizes: Int[Array, " nodes"]):
        super().__init__(rows, segment, len(sizes), ordered=True)
        self.cell = jnp.arange(len(segment), dtype=jnp.int32)
        self.end = jnp.cumsum(sizes, dtype=jnp.int32)
        self.first, self.live = self.end - sizes, self.cell < self.end[-1]

    def running(self, amounts: Int[Array, "cells ..."]) -> Int[Array, "cells ..."]:
        """Cumulative sums within each node. Overflow cancels in the difference."""
        total = jnp.cumsum(amounts, axis=0, dtype=amounts.dtype)
        return total - take(total - amounts, take(self.first, self.segment))
