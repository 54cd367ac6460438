"""The fixed sizes of the GPU form's arrays. None of them changes a tree."""

import math
from typing import NamedTuple

from jaxml._grower.params import StaticParams
from jaxml._grower.ranks import TableFacts
from jaxml.criteria import Layout

BLOCK = 32
"""A GPU runs this many neighbouring cells together."""
_LEAST_TOTALS = 2**16


class QueueSizes(NamedTuple):
    rows: int
    """The most rows that one tree has."""
    cells: int
    nodes: int
    """A tile has room for this many cells and nodes."""
    draws: int
    """How many of each node's features are searched at once."""
    log: int
    """Room for finished nodes."""


def has_many_classes(static: StaticParams, layout: Layout) -> bool:
    """Whether a running total for each class would cost more than to follow each row's own."""
    return bool(layout.terms) and layout.n_values > static.tiling.few_classes


def _totals_per_cut(static: StaticParams, layout: Layout, facts: TableFacts) -> int:
    """How many running totals a cell needs for each draw, or as many as take the same memory."""
    n_totals = 16 if layout.medians else max(math.prod(layout.scored), 2)
    n_totals = 4 if has_many_classes(static, layout) else n_totals
    return n_totals * (1 + facts.may_miss)


def sizes_for(
    static: StaticParams, layout: Layout, facts: TableFacts, n_rows: int, n_trees: int, keep: bool
) -> QueueSizes:
    """With `keep`, the log holds all the trees whole. Otherwise the host empties it."""
    tiling, rows = static.tiling, min(n_rows, static.most_rows)
    room = tiling.totals_at_once // _totals_per_cut(static, layout, facts)
    cells = max(rows, min(rows * min(n_trees, tiling.trees), room // static.max_drawn))
    cells += -cells % BLOCK
    n_passes = -(-static.max_drawn // max(room // cells, 1))
    draws = -(-static.max_drawn // n_passes)

    # Regression splits down to single rows. Tables by node should cost no more than the search.
    all_nodes, node_width = n_trees * static.slots(n_rows), math.prod(layout.totals)
    by_cost = max(cells * draws, _LEAST_TOTALS) // (node_width + facts.level_words)
    nodes = max(min(cells // (16 if layout.one_hot else 8), by_cost, all_nodes), 1)
    window = min(tiling.window_bytes // _node_bytes(layout, facts), 4 * cells)
    logged = all_nodes if keep else window
    return QueueSizes(rows, cells, nodes, draws, logged + nodes)


def bytes_of(static: StaticParams, layout: Layout, facts: TableFacts, sizes: QueueSizes) -> int:
    """About how much memory growth takes, besides the table."""
    per_cell = (
        200 + 16 * layout.totals[1] + 24 * sizes.draws * _totals_per_cut(static, layout, facts)
    )
    return sizes.cells * per_cell + 3 * sizes.log * _node_bytes(layout, facts)


def _node_bytes(layout: Layout, facts: TableFacts) -> int:
    return 50 + 8 * layout.n_values + 4 * facts.level_words
