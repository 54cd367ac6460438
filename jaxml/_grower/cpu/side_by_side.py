"""Drawn features in the lanes of one vector, for searches that need neither bins nor a sort.

Missing values and levels are left to the general search.
"""

from abc import ABC, abstractmethod
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from jaxml._grower.cpu.memory import AT_ONCE
from jaxml._grower.cpu.refine import Contenders
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.frontier import SummedNode
from jaxml._runtime import Buffer, Variable, loop, vectorised


def gathered(scratch: Buffer, read: Any) -> Array:
    """The value of a function that reads `AT_ONCE` scattered elements of large buffers."""
    scratch.set_block(0, read, AT_ONCE)
    return vectorised(lambda: scratch.block(0, AT_ONCE))


class SideBySide(ABC):
    """`AT_ONCE` draws. It uses the ranks and the histogram, so no batch may be open."""

    def __init__(self, rows: NodeRows, node: SummedNode, draws: Int[Array, " draws"]) -> None:
        memory, table = rows.memory, rows.rules.table
        self.rows, self.node, self.draws = rows, node, draws
        self.features = features = gathered(memory.slots, lambda: memory.drawn[draws])
        low, high = (Variable(end, shape=(AT_ONCE,)) for end in (2**31 - 1, 0))
        places = table.places(features, rows.size)

        @loop(rows.size)
        def _(i: Array) -> None:
            row = memory.rows.number[i]
            place = vectorised(lambda: places(row))
            word = vectorised(lambda: table.word_of(place))
            memory.ranks.set_block(
                self._start(i), lambda: table.rank_in(table.words[word], place), AT_ONCE
            )
            low.value = vectorised(lambda: jnp.minimum(low.value, self.ranks_of(i)))
            high.value = vectorised(lambda: jnp.maximum(high.value, self.ranks_of(i)))

        self.low, self.high = low.value, high.value
        self.n_values = gathered(memory.slots, lambda: table.n_values[features])
        self.varies, self.is_plain = self.low < self.high, self.high < self.n_values
        if table.max_levels:
            self.is_plain &= gathered(memory.slots, lambda: table.categorical[features]) == 0

    def _start(self, i: Array) -> Int[Array, ""]:
        """Of a row's ranks. The mask spares each access its bounds check."""
        return i * AT_ONCE & len(self.rows.memory.ranks) - AT_ONCE

    def ranks_of(self, i: Array) -> Int[Array, " draws"]:
        return self.rows.memory.ranks.block(self._start(i), AT_ONCE)

    @abstractmethod
    def offer(self, chosen: Bool[Array, " draws"], contenders: Contenders) -> None:
        """Score the cuts of the chosen draws."""
