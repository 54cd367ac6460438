"""The algorithm: nodes are described and split until none is left."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, UInt
from numpy.typing import NDArray

from jaxml._grower import cpu, gpu, monotony
from jaxml._grower.frontier import Frontier
from jaxml._grower.params import Params, StaticParams, resolve
from jaxml._grower.ranks import Ranks
from jaxml._grower.rules import Rules
from jaxml._grower.statistics import Rows
from jaxml._nodes import Tree
from jaxml._runtime import in_form
from jaxml.criteria import Criterion


def split_nodes(frontier: Frontier, rules: Rules) -> None:
    """One step of growth, in either form."""
    sums, described = frontier.describe()
    if limits := frontier.nodes.limits:
        described = frontier.each(monotony.within)(limits, described)
    admit = partial(rules.admit, frontier.root_weight(described.weight))
    node, wanted = frontier.each(admit)(frontier.nodes, sums, described)
    cut = frontier.split(node, wanted)
    frontier.record(described, cut, frontier.each(rules.threshold)(node, cut))
    frontier.open(*rules.children(frontier.nodes, cut), cut.found)


def grow_tree(
    table: Ranks,
    y: Array,
    weight: Float[Array, " rows"],
    seed: UInt[Array, ""],
    params: Params,
    static: StaticParams,
    axis_name: str | None = None,
) -> Tree:
    """Grow a tree of `static.slots` on the rows of positive weight, under a trace."""
    rows = Rows(jnp.arange(len(y), dtype=jnp.int32), y, weight)
    on_cpu = partial(cpu.grow, split_nodes, static)
    on_gpu = partial(gpu.grow, split_nodes, static, axis_name)
    return in_form(static.form, on_cpu, on_gpu, table, rows, seed, params)


def begin_tree(
    y: Array, weight: Float[Array, " rows"], seed: UInt[Array, ""], static: StaticParams
) -> Any:
    """`grow_tree` in slices, for a device that the host drives. This gives their first state."""
    rows = Rows(jnp.arange(len(y), dtype=jnp.int32), y, weight)
    return rows if static.form == "cpu" else gpu.begin(static, rows, seed)


def grow_slice(
    state: Any,
    table: Ranks,
    seed: UInt[Array, ""],
    params: Params,
    static: StaticParams,
    axis_name: str,
) -> tuple[Any, Tree, Bool[Array, ""]]:
    """The next state, the nodes that follow the earlier ones, and whether they are the last."""
    if static.form == "cpu":
        return state, cpu.grow(split_nodes, static, table, state, seed, params), jnp.bool_(True)
    n_slots = gpu.window_slots(static, table, state.rows)
    state, nodes = gpu.advance(split_nodes, static, axis_name, n_slots, state, table, seed, params)
    return state, nodes, state.head == state.tail


def cpu_grower(table: Ranks, y: NDArray, params: Params, static: StaticParams) -> cpu.Grower:
    """`grow_tree` for NumPy arrays, by a program that serves tables of many sizes."""
    return cpu.Grower(split_nodes, table, y, params, static)


def describe_on_host(
    groups: Sequence[NDArray], y: NDArray, weight: NDArray, criterion: Criterion, first_seen: bool
) -> Tree:
    """A table with a node for each group of rows, as the grower would describe it."""
    tie_break = "first_seen" if first_seen else "class_order"
    rules: Any = {"shuffle": False, "max_depth": 0, "tie_break": tie_break}
    params, _, static = resolve(criterion, "cpu", len(y), [0], y.shape[1:], **rules)
    # With no rows in the table, all the groups read one array of weights.
    table = replace(cpu.rank_on_host(np.zeros((1, 1)), (), 1), n_rows=np.int64(0))
    return cpu_grower(table, y, params, static).roots(groups, weight)
