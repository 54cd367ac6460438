"""Calling the kernel under a caller's trace."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxml._grower.cpu.assemble import assemble
from jaxml._grower.cpu.depth_first import Step, grow_nodes
from jaxml._grower.cpu.memory import Capacity, Input, Status, class_slots, new_memory
from jaxml._grower.params import Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.statistics import Rows
from jaxml._nodes import Tree, expanded
from jaxml._runtime import VECTOR, one_by_one, round_up


def grow(
    step: Step, static: StaticParams, table: Ranks, rows: Rows, seed: Array, params: Params
) -> Tree:
    """Grow in one call, with capacities taken from the shapes."""
    n_rows, layout = len(rows.number), static.layout(rows.target.shape[1:])
    room = Capacity(
        levels=table.max_levels,
        total_levels=table.total_levels,
        rows=round_up(n_rows + VECTOR, 64),
        features=round_up(len(table.n_values), 1),
        classes=round_up(layout.n_values, 2),
        nodes=static.slots(n_rows),
        entries=static.slots(n_rows) * max(layout.n_values * bool(layout.terms), table.level_words)
        + 1,
        monotone=static.monotone,
    )
    target = jax.ShapeDtypeStruct(rows.target.shape[1:], rows.target.dtype)

    @one_by_one
    def one(table: Ranks, rows: Rows, seed: Array, params: Params) -> Tree:
        tree = Input(
            rows.number,
            rows.weight,
            jnp.int32([0, n_rows]),
            seed[None],
            jnp.int32(1),
            jnp.int64(2**62),
        )
        inputs = (
            tree,
            rows.target,
            table,
            params,
            class_slots(layout, room.classes),
            jnp.bool_(False),
        )
        memory = grow_nodes(step, static, new_memory(jnp.zeros, room, layout, target), *inputs)
        n_nodes = jnp.maximum(Status(*memory.status).n_nodes, 1)
        sizes = layout.n_values, table.level_words
        return expanded(assemble(memory.output, memory.level_sizes, n_nodes, *sizes))

    return one(table, rows, seed, params)
