"""Scoring a feature's candidate cuts, a vector at a time, and remembering the best."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxml._grower.frontier import lowest_tie
from jaxml._runtime import read, read_block, repeat, write, write_block

_BLOCK = 8
# At most 33 floats tie with the top score, so a ring of the last 64 records holds the winner.
_RING = 64


class Part(NamedTuple):
    """Some of a node's rows."""

    totals: Int[Array, "groups width"]
    size: Int[Array, ""]


class Candidates(NamedTuple):
    """Cut `i` has `totals[i]` on its left; `places[i]` is (rows on the left, rank above)."""

    totals: Int[Array, "cuts groups width"]
    places: Int[Array, "cuts 2"]
    scores: Float[Array, "cuts sides"]

    def put(self, i: Array, left: Part, above: Array) -> "Candidates":
        places = write(self.places, jnp.stack([left.size, above]), i)
        return self._replace(totals=write(self.totals, left.totals, i), places=places)


class Records(NamedTuple):
    """The cuts that beat every earlier one."""

    top: Float[Array, ""]
    n: Int[Array, ""]
    scores: Float[Array, " ring"]
    cuts: Int[Array, "ring 8"]

    def winner(self) -> Int[Array, " 8"]:
        """The first record that ties with the top one."""

        def earlier_ties(i: Array) -> Array:
            return (i > 0) & (read(self.scores, (i - 1) & (_RING - 1)) >= lowest_tie(self.top))

        return read(
            self.cuts, lax.while_loop(earlier_ties, lambda i: i - 1, self.n - 1) & (_RING - 1)
        )


def new_candidates(n_ranks: int, shape: tuple[int, int], n_sides: int) -> Candidates:
    n = n_ranks + _BLOCK
    totals, places = jnp.zeros((n, *shape), jnp.int64), jnp.zeros((n, 2), jnp.int32)
    return Candidates(totals, places, jnp.zeros((n, n_sides)))


def new_records() -> Records:
    return Records(jnp.float64(0), jnp.int32(0), jnp.zeros(_RING), jnp.zeros((_RING, 8), jnp.int32))


def score_candidates(
    score: Callable[[Array, Array], Array], cuts: Candidates, n: Array, missing: Part
) -> tuple[Candidates, Float[Array, ""]]:
    """Score the first `n` cuts with missing values on the right, then on the left."""

    def one_block(block: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        start = block * _BLOCK
        totals = read_block(cuts.totals, start, _BLOCK)
        sizes = read_block(cuts.places, start, _BLOCK)[:, 0]
        used = start + jnp.arange(_BLOCK, dtype=jnp.int32) < n
        sides = [jnp.where(used, jax.vmap(score)(totals, sizes), -jnp.inf)]
        if cuts.scores.shape[1] == 2:
            moved = jax.vmap(score)(totals + missing.totals, sizes + missing.size)
            sides.append(jnp.where(used & (missing.size > 0) & (sizes > 0), moved, -jnp.inf))
        scores = write_block(state[0], jnp.stack(sides, axis=1), start)
        new = read_block(scores, start, _BLOCK)
        return scores, jnp.where(new > state[1], new, state[1])

    tops = jnp.full((_BLOCK, cuts.scores.shape[1]), -jnp.inf)
    scores, tops = repeat(
        lax.div(n + _BLOCK - 1, jnp.int32(_BLOCK)), one_block, (cuts.scores, tops)
    )
    return cuts._replace(scores=scores), tops.max()


def keep_records(
    records: Records, cuts: Candidates, top: Array, describe: Callable[[Array, Array], Array]
) -> Records:
    """Add `describe(cut, side)` of each record that may yet win. `top` is the cuts' best score."""
    shift, floor = cuts.scores.shape[1] - 1, lowest_tie(top)

    def score_at(i: Array) -> Array:
        return read(cuts.scores, i >> shift, i & shift)

    def next_tie(state: tuple[Array, Records]) -> tuple[Array, Records]:
        i, records = state
        i = lax.while_loop(lambda i: score_at(i) < floor, lambda i: i + 1, i)
        score, slot = score_at(i), records.n & (_RING - 1)
        scores = write(records.scores, score, slot)
        described = write(records.cuts, describe(i >> shift, i & shift), slot)
        better = score > records.top
        return i + 1, Records(
            jnp.where(better, score, records.top), records.n + better, scores, described
        )

    return lax.while_loop(lambda state: state[1].top < top, next_tie, (jnp.int32(0), records))[1]
