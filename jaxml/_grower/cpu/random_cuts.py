"""Random cuts. With one cut to try in each feature, the features fit side by side in a vector.

That needs neither bins nor a sort. Missing values and levels are left to the general search.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from jaxml._grower.cpu.refine import Contenders
from jaxml._grower.cpu.rows import AT_ONCE, NodeRows
from jaxml._grower.frontier import SummedNode
from jaxml._numerics import bit_length, signed_key
from jaxml._runtime import Buffer, Variable, for_bits, loop, unknown_zero, vectorised, when


def gathered(scratch: Buffer, read: Any) -> Array:
    """The value of a function that reads `AT_ONCE` scattered elements of large buffers."""
    scratch.set_block(0, read, AT_ONCE)
    return vectorised(lambda: scratch.block(0, AT_ONCE))


class SideBySide:
    """`AT_ONCE` drawn features. It uses the ranks and the histogram, so no batch may be open."""

    def __init__(self, rows: NodeRows, node: SummedNode, features: Int[Array, " draws"]) -> None:
        self.rows, self.node, self.features = rows, node, features
        memory, table = rows.memory, rows.rules.table
        low, high = (Variable(end, shape=(AT_ONCE,)) for end in (2**31 - 1, 0))
        places = table.places(features, rows.size)

        @loop(rows.size)
        def _(i: Array) -> None:
            row = memory.rows.number[i]
            place = vectorised(lambda: places(row))
            word = vectorised(lambda: table.word_of(place))
            memory.ranks.set_block(
                i * AT_ONCE, lambda: table.rank_in(table.words[word], place), AT_ONCE
            )
            low.value = vectorised(lambda: jnp.minimum(low.value, self._ranks(i)))
            high.value = vectorised(lambda: jnp.maximum(high.value, self._ranks(i)))

        self.low, self.high = low.value, high.value
        plain = gathered(
            self.rows.memory.slots,
            lambda: (self.high < table.n_values[features]) & ~table.categorical[features],
        )
        self.varies, self.is_plain = self.low < self.high, plain > 0

    def _ranks(self, i: Array) -> Int[Array, " draws"]:
        return self.rows.memory.ranks.block(i * AT_ONCE, AT_ONCE)

    def _cuts(self, chosen: Int[Array, ""]) -> Int[Array, " draws"]:
        """As `Rules.random_cut`. A small node tries its own ranks, and a large one halves."""
        rules, memory, size = self.rows.rules, self.rows.memory, self.rows.size
        # Each value read is a likely miss in the cache, so the other lanes all read the first.
        mask = -((chosen >> lax.iota(jnp.int32, AT_ONCE) & 1) * (size > 2))
        features, ends = self.features & mask, (self.low & mask, self.high & mask)
        point = gathered(
            memory.cells, lambda: signed_key(rules.random_point(self.node, features, *ends))
        )
        # Halving the whole column tries the same first ranks in every node, which stay cached.
        top = gathered(memory.slots, lambda: rules.table.n_values[features] & mask)
        low, high = (Variable(end, shape=(AT_ONCE,)) for end in (0, top))
        n_halvings = bit_length(top.max())
        is_small = size <= jnp.maximum(n_halvings, 2)

        def narrow(rank: Callable[[], Array]) -> None:
            probe = vectorised(rank)
            below = gathered(
                memory.slots, lambda: signed_key(rules.table.value(features, probe)) <= point
            )
            below = (below > 0) & (probe < ends[1])
            low.value = jnp.where(below, jnp.maximum(probe, low.value), low.value)
            high.value = jnp.where(below, high.value, probe)

        # In a loop of their own, a small node's reads do not wait for each other.
        loop(size * (is_small & (size > 2)))(lambda i: narrow(lambda: self._ranks(i) & mask))
        loop(n_halvings * ~is_small)(lambda _: narrow(lambda: (low.value + high.value) >> 1))
        return jnp.maximum(low.value, self.low)

    def offer(self, chosen: Int[Array, ""], first_draw: Array, contenders: Contenders) -> None:
        """Score the cut of each feature whose bit is set."""
        rows, memory, node, cuts = self.rows, self.rows.memory, self.node, self._cuts(chosen)
        totals, n_right = memory.histogram, Variable(0, shape=(AT_ONCE,))

        @loop(rows.size)
        def count(i: Array) -> None:
            group = unknown_zero(i) if memory.groups is None else memory.groups[i]
            n_right.value = vectorised(lambda: n_right.value + (self._ranks(i) > cuts))

            @loop(rows.width)
            def _(plane: Any) -> None:
                at, amount = (group + plane) * AT_ONCE, memory.amounts[rows.place(plane, i)]
                totals.set_block(
                    at,
                    lambda: totals.block(at, AT_ONCE) + jnp.where(self._ranks(i) > cuts, amount, 0),
                    AT_ONCE,
                )

        aboves, counts = Buffer(cuts + 1), Buffer(n_right.value)

        @for_bits(chosen)
        def score(lane: Array) -> None:
            weight = rows.start_cut(node, lambda channel: totals[channel * AT_ONCE + lane])

            @when(rows.rules.allows(node, counts[lane], weight))
            def _() -> None:
                contenders.offer(weight, first_draw + lane, aboves[lane], 0)

        loop(rows.n_channels)(lambda channel: totals.set_block(channel * AT_ONCE, 0, AT_ONCE))
