"""One node's best cut, found exactly while sorting only the cells that could hold it."""

import jax.numpy as jnp
from jax import Array, lax

from jaxml._grower.cpu.batch import Batch, Bins
from jaxml._grower.cpu.bound import Floor, mark_live_bins
from jaxml._grower.cpu.count import clear_bins, count_bins
from jaxml._grower.cpu.gather import Draws
from jaxml._grower.cpu.memory import is_bounded
from jaxml._grower.cpu.refine import Choice, Contenders, refine
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.frontier import SummedNode
from jaxml._runtime import Variable, repeat_while, when


def choose_cut(rows: NodeRows, node: SummedNode, start: Array, bins: Bins) -> Choice:
    """Search the drawn features, as many at a time as the memory holds."""
    draws, contenders = Draws(rows, node, start), Contenders()
    floor = Floor(rows, node) if is_bounded(rows.rules.layout) else None

    @repeat_while(draws.remain)
    def _() -> None:
        batch = Batch(rows, node, bins)
        draws.fill(batch)

        @when(batch.n_lanes.value > 0)
        def _() -> None:
            count_bins(batch)
            lanes = Variable(mark_live_bins(batch, floor), jnp.int64)

            @repeat_while(lambda: lanes.value != 0)
            def _() -> None:
                lowest = lax.population_count(~lanes.value & (lanes.value - 1))
                refine(batch, batch.lane(lowest), contenders)
                lanes.value &= lanes.value - 1

            clear_bins(batch)

    return contenders.winner()
