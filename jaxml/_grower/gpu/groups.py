"""Describing given groups of rows as the grower would, for a tree whose splits have changed."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

from jaxml._grower.gpu.segments import Runs, Segments
from jaxml._grower.gpu.tile_medians import TileMedians
from jaxml._grower.statistics import Description, Rows, describe, summarise
from jaxml._numerics import sort, take
from jaxml.criteria import Criterion, Layout


def describe_groups(
    rows: Rows,
    group: Int[Array, " rows"],
    sizes: Int[Array, " groups"],
    criterion: Criterion,
    layout: Layout,
    first_seen: bool,
) -> Description:
    """A row whose group is `len(sizes)` belongs to none."""
    if not layout.medians:
        groups = Segments(rows, group, len(sizes))
        return describe(groups, summarise(groups, sizes, criterion, layout), criterion, first_seen)
    order = sort(group.astype(jnp.uint32), rows.number)[1]
    runs = Runs(*take((rows, group), order), sizes)
    sums = summarise(runs, sizes, criterion, layout)
    return TileMedians(runs, sums).described(describe(runs, sums, criterion, first_seen))
