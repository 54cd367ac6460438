"""Growing a tree under a trace, in the form that suits the device."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, UInt

from jaxml._grower.cpu.depth_first import grow_nodes
from jaxml._grower.cpu.memory import Capacity, Input, class_slots, new_memory
from jaxml._grower.cpu.output import Status, assemble
from jaxml._grower.gpu.breadth_first import first_queue, grow_by_tiles, serve_queue, window_slots
from jaxml._grower.params import Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.sampling import Bootstrap
from jaxml._grower.statistics import Rows
from jaxml._kernel import VECTOR, in_form, one_by_one
from jaxml._nodes import Tree, expanded
from jaxml._numerics import round_up


def _grow_natively(
    static: StaticParams, table: Ranks, rows: Rows, seed: UInt[Array, ""], params: Params
) -> Tree:
    """In one call of the CPU's kernel, with capacities taken from the shapes."""
    n_rows, method, facts = len(rows.number), static.method, table.facts
    layout, n_slots = method.layout(rows.target.shape[1:]), static.slots(n_rows)
    room = Capacity(
        levels=facts.max_levels,
        total_levels=facts.total_levels,
        rows=round_up(n_rows + VECTOR, 64),
        features=round_up(len(table.n_values), 1),
        classes=round_up(layout.n_values, 2),
        nodes=n_slots,
        # The kernel would stop unless some room were always left.
        entries=(n_slots + 4) * max(layout.n_values * bool(layout.terms), facts.level_words, 1),
        monotone=method.monotone,
    )
    target = jax.ShapeDtypeStruct(rows.target.shape[1:], rows.target.dtype)

    @one_by_one
    def one(table: Ranks, rows: Rows, seed: Array, params: Params) -> Tree:
        starts, slots = jnp.int32([0, n_rows]), class_slots(layout, room.classes)
        tree = Input(rows.number, rows.weight, starts, seed[None], jnp.int32(1), jnp.int64(2**62))
        memory = new_memory(jnp.zeros, room, layout, target)
        memory = grow_nodes(
            method, memory, tree, rows.target, table, params, slots, jnp.bool_(False)
        )
        n_nodes = jnp.maximum(Status(*memory.status).n_nodes, 1)  # type: ignore[misc]
        sizes = n_nodes, layout.n_values, facts.level_words
        return expanded(assemble(memory.output, memory.level_sizes, *sizes))

    return one(table, rows, seed, params)


def grow_tree(
    table: Ranks,
    y: Array,
    weight: Float[Array, " rows"],
    seed: UInt[Array, ""],
    params: Params,
    static: StaticParams,
    axis_name: str | None = None,
) -> Tree:
    """A tree of `static.slots`, on the rows of positive weight."""
    rows = Rows(jnp.arange(len(y), dtype=jnp.int32), y, weight)
    on_cpu, on_gpu = partial(_grow_natively, static), partial(grow_by_tiles, static, axis_name)
    return in_form(static.form, on_cpu, on_gpu, table, rows, seed, params)


def begin_batch(
    static: StaticParams, seeds: UInt[Array, " trees"], indices: Any, y: Array, bootstrap: Bootstrap
) -> Any:
    """`grow_tree` of several trees in slices, which the host drives. This is their first state."""

    def one(seed: Array, indices: Array | None) -> Any:
        rows = Rows(jnp.arange(len(y), dtype=jnp.int32), y, bootstrap.weights(seed, indices, y))
        return rows if static.form == "cpu" else first_queue(static, rows, seed)

    return jax.vmap(one)(seeds, indices)


def advance_batch(
    static: StaticParams, state: Any, seeds: UInt[Array, " trees"], table: Ranks, params: Params
) -> tuple[Any, Tree, Bool[Array, " trees"]]:
    """The next state, the nodes that follow the earlier ones, and whether they are the last."""

    def one(state: Any, seed: Array) -> tuple[Any, Tree, Array]:
        if static.form == "cpu":
            return state, _grow_natively(static, table, state, seed, params), jnp.bool_(True)
        n_slots = window_slots(static, table, state.rows)
        state, nodes = serve_queue(static, "trees", n_slots, state, table, seed, params)
        return state, nodes, state.head == state.tail

    return jax.vmap(one, axis_name="trees")(state, seeds)
