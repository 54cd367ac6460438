"""The traced entry points: a tree in the form that suits the device, and a slice for the host."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, UInt

from jaxml._grower.cpu.depth_first import grow_nodes
from jaxml._grower.cpu.memory import Capacity, Input, class_slots, new_memory
from jaxml._grower.cpu.output import Status, assemble
from jaxml._grower.gpu.queue import Shared, Trees, serve_queue
from jaxml._grower.gpu.sizes import QueueSizes, sizes_for
from jaxml._grower.gpu.state import Log, Queue, empty_queue
from jaxml._grower.params import Params, StaticParams
from jaxml._grower.ranks import Ranks
from jaxml._grower.sampling import Bootstrap
from jaxml._grower.statistics import Rows
from jaxml._kernel import VECTOR, in_form, one_by_one
from jaxml._nodes import Tree, expanded, map_nodes, number_children, zero_unless
from jaxml._numerics import round_up, take, x64


def _grow_natively(static: StaticParams, weight: Array, seed: Array, shared: Shared) -> Tree:
    """In one call of the CPU's kernel, with capacities taken from the shapes."""
    table, y, params = shared
    rows = Rows(jnp.arange(len(y), dtype=jnp.int32), y, weight)
    n_rows, method, facts = len(y), static.method, table.facts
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
    )
    target = jax.ShapeDtypeStruct(rows.target.shape[1:], rows.target.dtype)

    @one_by_one
    def one(table: Ranks, rows: Rows, seed: Array, params: Params) -> Tree:
        starts, slots = jnp.int32([0, n_rows]), class_slots(layout, room.classes)
        tree = Input(rows.number, rows.weight, starts, seed[None], jnp.int32(1), jnp.int64(2**62))
        memory = new_memory(jnp.zeros, room, method, target)
        memory = grow_nodes(
            method, memory, tree, rows.target, table, params, slots, jnp.bool_(False)
        )
        n_nodes = jnp.maximum(Status._make(memory.status[0]).n_nodes, 1)
        sizes = n_nodes, layout.n_values, facts.level_words
        return expanded(assemble(memory.output, memory.level_sizes, *sizes))

    return one(table, rows, seed, params)


def _grow_in_one_queue(
    static: StaticParams, weights: Float[Array, "trees rows"], seeds: Array, shared: Shared
) -> Tree:
    """The stacked trees."""
    (table, y, _), (n_trees, n_rows) = shared, weights.shape
    sizes = sizes_for(static, static.method.layout(y.shape[1:]), table.facts, n_rows, n_trees, True)
    trees = Trees(n_trees, jnp.asarray(seeds), partial(take, jnp.asarray(weights)), shared)
    log = serve_queue(empty_queue(static, sizes, n_trees), trees, static, sizes)[1]

    def one(first: Array, size: Array) -> Tree:
        slot = jnp.arange(static.slots(n_rows), dtype=jnp.int32)
        tree = map_nodes(lambda a: zero_unless(slot < size, take(a, first + slot)), log.nodes)
        return tree.replace(left=number_children(tree.left > 0), n_nodes=jnp.maximum(size, 1))

    firsts = log.tree.searchsorted(jnp.arange(n_trees + 1, dtype=jnp.int32))
    return jax.vmap(one)(firsts[:-1], jnp.diff(firsts))


def _grow_by_tiles(static: StaticParams, weight: Array, seed: Array, shared: Shared) -> Tree:
    """One tree. Under a `vmap` of its weights or its seed alone, the trees share one queue."""
    plain = x64(partial(_grow_in_one_queue, static))
    grow = jax.custom_batching.custom_vmap(plain)

    @grow.def_vmap
    @x64
    def merged(size: int, batched: list[Any], *args: Any) -> tuple[Tree, Any]:
        if any(jax.tree.leaves(batched[2])):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            trees = jax.vmap(plain, axes)(*args)
        else:
            pairs = zip(args[:2], batched[:2], strict=True)
            own = (a if is_batched else lax.broadcast(a, (size,)) for a, is_batched in pairs)
            trees = grow(*(lax.collapse(a, 0, 2) for a in own), args[2])
            trees = jax.tree.map(lambda a: a.reshape(size, len(a) // size, *a.shape[1:]), trees)
        return trees, jax.tree.map(lambda _: True, trees)

    return jax.tree.map(lambda a: a[0], grow(weight[None], seed[None], shared))


def grow_tree(
    weight: Float[Array, " rows"], seed: UInt[Array, ""], shared: Shared, static: StaticParams
) -> Tree:
    """A tree of `static.slots`, on the rows of positive weight."""
    forms = partial(_grow_natively, static), partial(_grow_by_tiles, static)
    return in_form(static.form, *forms, weight, seed, shared)


class Slice(NamedTuple):
    """What the host fetches, each time that the GPU form returns to it."""

    log: Log
    n_finished: Int[Array, ""]
    """All the trees before this one are whole."""
    n_steps: Int[Array, ""]


def grow_slice(
    static: StaticParams,
    sizes: QueueSizes,
    queue: Queue,
    most_steps: Int[Array, ""],
    n_trees: Int[Array, ""],
    seeds: UInt[Array, " trees"],
    indices: Int[Array, "trees draws"] | None,
    bootstrap: Bootstrap,
    shared: Shared,
) -> tuple[Queue, Slice]:
    """For the host, which calls it until all the trees are whole. Samples are drawn as needed."""

    def weights_of(tree: Int[Array, ""]) -> Float[Array, " rows"]:
        return bootstrap.weights(seeds[tree], take(indices, tree), shared.y)

    trees = Trees(n_trees, seeds, weights_of, shared)
    queue, log, n_steps = serve_queue(queue, trees, static, sizes, most_steps)
    return queue, Slice(log, queue.n_finished, n_steps)
