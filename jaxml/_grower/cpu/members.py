"""A tree's sample, as the integers that its nodes hand down.

A member holds its row's number. It also holds the row's class, and its weight if that is a small
count, so that a node reads those in order and need not fetch them from the table.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._grower.cpu.memory import Input, Memory
from jaxml._grower.ranks import MAX_ROWS
from jaxml._grower.rules import is_present
from jaxml._grower.sampling import Population
from jaxml._grower.statistics import Rows
from jaxml._kernel import VECTOR, Buffer, Variable, for_vectors, loop, vectorised

_NUMBER_BITS = MAX_ROWS.bit_length() - 1
_MOST_COUNT = 2 ** (32 - _NUMBER_BITS) - 1
"""With no more draws than rows, a row is drawn more often with a chance under 1e-35."""


def number_of(member: Int[Array, "*rows"]) -> Int[Array, "*rows"]:
    return member.astype(jnp.int32) & (MAX_ROWS - 1)


def count_of(member: Int[Array, "*rows"]) -> Float[Array, "*rows"]:
    return (member.astype(jnp.int32) >> _NUMBER_BITS & _MOST_COUNT).astype(jnp.float64)


def _has_labels(y: Buffer) -> bool:
    return y.dtype == jnp.int32 and len(y.shape) == 1


class Source(NamedTuple):
    """The table's targets, and the current tree's weights from `first` on."""

    y: Buffer
    weight: Buffer
    first: Int[Array, ""]
    has_counts: Bool[Array, ""]
    """Whether the members hold their weights."""

    def target_of(self, member: Int[Array, "*rows"]) -> Array:
        return (
            (member >> 32).astype(jnp.int32) if _has_labels(self.y) else self.y[number_of(member)]
        )

    def row_of(self, member: Int[Array, ""]) -> Rows:
        number = number_of(member)
        listed = self.weight[(self.first + number) * ~self.has_counts]
        weight = jnp.where(self.has_counts, count_of(member), listed)
        return Rows(number, self.target_of(member), weight)


def _count_draws(counts: Buffer, seed: Array, n_draws: Array, n_rows: Array) -> None:
    for_vectors(n_rows, only_if=n_draws > 0)(lambda at: counts.set_block(at, 0))

    @for_vectors(n_draws)
    def _(at: Array) -> None:
        numbers = at + lax.iota(jnp.int32, VECTOR)
        drawn = Buffer(vectorised(lambda: Population(n_rows).draws(seed, numbers)))
        loop(jnp.minimum(n_draws - at, VECTOR))(lambda i: counts.add(drawn[i], 1))


def list_members(
    memory: Memory, trees: Input, tree: Array, y: Buffer, n_rows: Array
) -> tuple[Int[Array, ""], Bool[Array, ""]]:
    """Start `memory.order` with a tree's rows. Returns their number, and `Source.has_counts`."""
    start, size, has_counts = trees.starts[tree], Variable(0), Variable(True, bool)

    def add(number: Array, count: Array, is_kept: Array) -> None:
        member = (count << _NUMBER_BITS | number).astype(jnp.uint32).astype(jnp.int64)
        label = y[number].astype(jnp.int64) if _has_labels(y) else 0
        memory.order[size.value] = label << 32 | member
        size.value += is_kept

    @loop(trees.starts[tree + 1] - start)
    def listed(i: Array) -> None:
        place = trees.places[start + i]
        weight = trees.weight[place]
        count = weight.astype(jnp.int32) & _MOST_COUNT
        has_counts.value &= count == weight
        add(place - tree * n_rows, count, is_present(weight))

    if trees.n_draws is not None:
        counts = memory.ranks
        _count_draws(counts, trees.seeds[tree], trees.n_draws, n_rows)

        @loop(n_rows, only_if=trees.n_draws > 0)
        def drawn(number: Array) -> None:
            add(number, counts[number], counts[number] > 0)

    return size.value, has_counts.value
