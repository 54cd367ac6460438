"""One node's best cut, found exactly while sorting only the cells that could hold it."""

from jax import Array

from jaxml._grower.cpu.batch import Batch, Bins
from jaxml._grower.cpu.bound import Floor, mark_live_bins
from jaxml._grower.cpu.count import clear_bins, count_bins
from jaxml._grower.cpu.draws import Draws
from jaxml._grower.cpu.memory import is_bounded
from jaxml._grower.cpu.refine import Choice, Contenders, refine
from jaxml._grower.cpu.rows import NodeRows
from jaxml._grower.cpu.sparse import note_positions
from jaxml._grower.rules import SummedNode
from jaxml._kernel import for_bits, repeat_while, when


def choose_cut(rows: NodeRows, node: SummedNode, start: Array, bins: Bins) -> Choice:
    """Search the drawn features, as many at a time as the memory holds."""
    if rows.rules.table.sparse:
        note_positions(rows)
    draws = Draws(contenders := Contenders(rows, node), start)
    floor = Floor(rows, node) if is_bounded(rows.rules.layout) else None
    if floor and not draws.search:
        floor.prepare()

    @repeat_while(draws.remain)
    def _() -> None:
        batch = Batch(rows, node, bins)
        draws.fill(batch)

        @when(batch.n_lanes.value > 0)
        def _() -> None:
            if floor and draws.search:  # Most nodes then never need it.
                floor.prepare_once()
            count_bins(batch)

            @for_bits(mark_live_bins(batch, floor))
            def _(number: Array) -> None:
                refine(batch, batch.lane(number), contenders)

            clear_bins(batch)

    return contenders.winner()
