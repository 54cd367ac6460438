"""Regression nodes of a few rows, which are most of a full tree's nodes."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxml._grower.cpu.extreme import Extreme
from jaxml._grower.cpu.memory import AT_ONCE
from jaxml._grower.cpu.refine import NO_CUT, Contenders, name_cut
from jaxml._grower.cpu.side_by_side import SideBySide
from jaxml._runtime import Variable, loop, repeat_while, vectorised


class EveryCut(SideBySide):
    """Each row stands for the cut just below it, whose totals come from comparing all pairs."""

    def _scores(self, chosen: Bool[Array, " draws"], i: Array) -> Float[Array, " draws"]:
        rows: Any = self.rows
        own, n_right = vectorised(partial(self.ranks_of, i)), Variable(0, shape=(AT_ONCE,))
        totals = [Variable(0, jnp.int64, (AT_ONCE,)) for _ in range(rows.width)]

        @loop(rows.size)
        def _(j: Array) -> None:
            amounts = [rows.memory.amounts[rows.place(plane, j)] for plane in range(rows.width)]
            for total, amount in zip([n_right, *totals], [1, *amounts], strict=True):
                total.value = vectorised(
                    lambda: total.value + jnp.where(self.ranks_of(j) >= own, amount, 0)  # noqa: B023
                )

        rights = [total.value for total in totals]
        allowed = chosen & rows.rules.allows(self.node, n_right.value, rights[0])
        return jnp.where(allowed, rows.scores(self.node, rights), -jnp.inf)

    def offer(self, chosen: Bool[Array, " draws"], contenders: Contenders) -> None:
        size, scores = self.rows.size, self.rows.memory.scores
        best = Extreme(1, jnp.float64, size=AT_ONCE)

        @loop(size)
        def _(i: Array) -> None:
            scores.set_block(i * AT_ONCE, self._scores(chosen, i), AT_ONCE)
            best.offer(lambda: scores.block(i * AT_ONCE, AT_ONCE))

        score = Variable(best.result(), jnp.float64)

        @repeat_while(lambda: contenders.may_win(score.value))
        def from_the_best() -> None:
            first, lower = (
                Extreme(-1, jnp.int64, size=AT_ONCE),
                Extreme(1, jnp.float64, size=AT_ONCE),
            )

            @loop(size)
            def _(i: Array) -> None:
                own = partial(scores.block, i * AT_ONCE, AT_ONCE)
                cuts = partial(name_cut, self.draws, missing_left=0)
                first.offer(lambda: jnp.where(own() == score.value, cuts(self.ranks_of(i)), NO_CUT))
                lower.offer(lambda: jnp.where(own() < score.value, own(), -jnp.inf))

            contenders.note(score.value, first.result())
            score.value = lower.result()
