"""Growing trees in batches that fit a device's memory, on one device or several."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec

from jaxml._grower import Ranks, Style, features_at_once, n_columns
from jaxml._nodes import Tree
from jaxml._runtime import AXIS, mesh_of
from jaxml.criteria import Layout
from jaxml.forest._fit import fit_trees


def bytes_per_tree(table: Ranks, layout: Layout, style: Style) -> int:
    """The memory that growing one tree takes, its result included.

    The constants of the tiled form are fitted to the sizes that XLA reports for an H100.
    """
    words = layout.totals[0] * layout.totals[1]
    node = 41 + 8 * layout.n_values + 4 * table.level_words
    if style.form == "looped" and layout.native:
        search = 16 * layout.totals[1] + 8 * n_columns(table, style.all_drawn)
        return table.n_rows * (2 * node + 130 + search) + 8 * words * table.max_rank
    at_once = features_at_once(table.n_rows, layout.totals, style.max_drawn)
    search = at_once * (20 + 16 * words) + style.max_drawn * (12 + 8 * table.may_miss)
    return table.n_rows * (2 * node + 130 + search)


@functools.lru_cache(maxsize=64)
def batch_program(devices: tuple[jax.Device, ...], style: Style) -> Callable[..., Tree]:
    """`fit_trees`, with the trees divided among the devices. They never communicate."""
    grow: Any = functools.partial(fit_trees, style=style)
    if len(devices) > 1:
        shared, divided = PartitionSpec(), PartitionSpec(AXIS)
        specs = shared, shared, shared, divided, divided, shared, shared
        grow = jax.shard_map(
            grow, mesh=mesh_of(devices), in_specs=specs, out_specs=divided, check_vma=False
        )
    return jax.jit(grow)
