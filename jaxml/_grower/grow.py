"""The algorithm: nodes are described and split until none is left."""

from functools import partial

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, UInt
from numpy.typing import NDArray

from jaxml._grower import cpu, gpu
from jaxml._grower.frontier import Frontier
from jaxml._grower.params import Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.rules import Rules, children_of
from jaxml._grower.statistics import Rows
from jaxml._nodes import Tree
from jaxml._runtime import in_form


def split_nodes(frontier: Frontier, rules: Rules) -> None:
    """One step of growth, in either form."""
    sums, described = frontier.describe()
    admit = partial(rules.admit, frontier.root_weight(described.weight))
    node, wanted = frontier.each(admit)(frontier.nodes, sums, described)
    cut = frontier.split(node, wanted)
    frontier.record(described, cut, rules.thresholds(frontier, node, cut))
    frontier.open(*children_of(frontier.nodes, cut.n_left), cut.found)


def grow_tree(
    table: Ranks,
    y: Array,
    weight: Float[Array, " rows"],
    seed: UInt[Array, ""],
    params: Params,
    static: StaticParams,
    axis_name: str | None = None,
) -> Tree:
    """Grow a tree of `2 * rows - 1` slots on the rows of positive weight, under a trace."""
    rows = Rows(jnp.arange(len(y), dtype=jnp.int32), y, weight)
    on_cpu = partial(cpu.grow, split_nodes, static)
    on_gpu = partial(gpu.grow, split_nodes, static, axis_name)
    return in_form(static.form, on_cpu, on_gpu, table, rows, seed, params)


def cpu_grower(table: Ranks, y: NDArray, params: Params, static: StaticParams) -> cpu.Grower:
    """`grow_tree` for NumPy arrays, by a program that serves tables of many sizes."""
    return cpu.Grower(split_nodes, table, y, params, static)
