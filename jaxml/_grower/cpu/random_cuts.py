"""Random cuts: one to try in each feature."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from jaxml._grower.cpu.memory import AT_ONCE
from jaxml._grower.cpu.refine import Contenders
from jaxml._grower.cpu.side_by_side import SideBySide, gathered
from jaxml._numerics import bit_length, signed_key
from jaxml._runtime import Buffer, Variable, as_bits, for_bits, loop, unknown_zero, vectorised, when

_ALL_TRIED = 12
"""So small a node tries all its rows, whose reads then do not wait for each other."""

_MOST_IN_DOUBT = 48
"""In a larger node, halving to the end costs less than a pass over the rows."""


class RandomCuts(SideBySide):
    def _cuts(self, chosen: Bool[Array, " draws"]) -> Int[Array, " draws"]:
        """Ranks that part the node's rows as `Rules.random_cut` does."""
        rules, memory, size = self.rows.rules, self.rows.memory, self.rows.size
        # Each value read is a likely miss in the cache, so the other lanes all read the first.
        mask = -(chosen & (size > 2)).astype(jnp.int32)
        features, ends = self.features & mask, (self.low & mask, self.high & mask)
        point = gathered(
            memory.cells, lambda: signed_key(rules.random_point(self.node, features, *ends))
        )
        top = self.n_values & mask
        low, high = (Variable(end, shape=(AT_ONCE,)) for end in (0, top))

        def narrow(rank: Callable[[], Array]) -> None:
            probe = vectorised(rank)
            below = gathered(
                memory.slots, lambda: signed_key(rules.table.value(features, probe)) <= point
            )
            below = (below > 0) & (probe < ends[1])
            low.value = jnp.where(below, jnp.maximum(probe, low.value), low.value)
            high.value = jnp.where(below, high.value, jnp.minimum(probe, high.value))

        # Halving the whole column tries the same first ranks in every node, which stay cached.
        # It goes on until few of the node's rows are left in doubt, and those are then tried.
        enough, is_small = bit_length(top.max()), size <= _ALL_TRIED
        n_halvings = jnp.where(size > _MOST_IN_DOUBT, enough, bit_length(size) + 2)
        n_halvings = jnp.minimum(n_halvings, enough) * ~is_small
        loop(n_halvings)(lambda _: narrow(lambda: (low.value + high.value) >> 1))
        low.value, high.value = jnp.maximum(low.value, ends[0]), jnp.minimum(high.value, ends[1])

        @loop(size * ((size > 2) & (n_halvings < enough)))
        def _(i: Array) -> None:
            def in_doubt() -> Bool[Array, ""]:
                return ((low.value < self.ranks_of(i)) & (self.ranks_of(i) < high.value)).any()

            when(is_small | vectorised(in_doubt))(lambda: narrow(lambda: self.ranks_of(i) & mask))

        return jnp.maximum(low.value, self.low)

    def offer(self, chosen: Bool[Array, " draws"], contenders: Contenders) -> None:
        rows, memory, node, cuts = self.rows, self.rows.memory, self.node, self._cuts(chosen)
        totals, n_right = memory.histogram, Variable(0, shape=(AT_ONCE,))

        @loop(rows.size)
        def count(i: Array) -> None:
            group = unknown_zero(i) if memory.groups is None else memory.groups[i]
            n_right.value = vectorised(lambda: n_right.value + (self.ranks_of(i) > cuts))

            @loop(rows.width)
            def _(plane: Any) -> None:
                at, amount = (group + plane) * AT_ONCE, memory.amounts[rows.place(plane, i)]
                totals.set_block(
                    at,
                    lambda: (
                        totals.block(at, AT_ONCE) + jnp.where(self.ranks_of(i) > cuts, amount, 0)
                    ),
                    AT_ONCE,
                )

        draws, aboves, counts = map(Buffer, (self.draws, cuts + 1, n_right.value))

        @for_bits(as_bits(chosen))
        def score(lane: Array) -> None:
            weight = rows.start_cut(node, lambda channel: totals[channel * AT_ONCE + lane])

            @when(rows.rules.allows(node, counts[lane], weight))
            def _() -> None:
                contenders.offer(weight, draws[lane], aboves[lane], 0)

        loop(rows.n_channels)(lambda channel: totals.set_block(channel * AT_ONCE, 0, AT_ONCE))
