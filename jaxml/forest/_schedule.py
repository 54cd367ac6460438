"""The one schedule of a forest: its trees are cut into batches, which workers grow.

On a CPU a worker is a thread and a batch is one call of the kernel. Elsewhere a batch is a `vmap`
over as many trees as fit the devices' memory. Under a caller's trace, all the trees are one batch.
"""

import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec
from jaxtyping import Int
from numpy.typing import NDArray

from jaxml._grower import (
    MEMORY_ADVICE,
    Params,
    PruneParams,
    Ranks,
    Settings,
    StaticParams,
    TrainingTable,
    gpu_bytes_per_tree,
    grow_tree,
    padded_rows,
)
from jaxml._nodes import Tree, capacity_for, map_nodes, trim, unstack
from jaxml._runtime import (
    AXIS,
    Devices,
    in_threads,
    memory_errors,
    mesh_of,
    pad_rows,
    place,
    round_up,
    runs_on_host,
    to_host,
    usable_bytes,
)
from jaxml.forest._sampling import Bootstrap, tree_seed, tree_seeds
from jaxml.tree import HostGrower, cut_back

_CELLS_PER_BATCH = 2**27
_CELLS_PER_THREAD = 2**15


class Job(NamedTuple):
    """The trees with these `numbers`. All arrays outside the table are NumPy's."""

    table: TrainingTable
    y: NDArray
    bootstrap: Bootstrap
    numbers: range
    indices: NDArray | None
    settings: Settings
    devices: Devices
    n_threads: int


class _Workers(NamedTuple):
    grow: Callable[[range], list[Tree]]
    """Takes places among the job's trees."""
    batch_size: int
    n_threads: int


def grow_trees(job: Job) -> Iterator[Tree]:
    """Each tree in turn, as NumPy arrays of just its nodes."""
    on_host = runs_on_host(job.devices) and job.settings.static.form == "cpu"
    with memory_errors(MEMORY_ADVICE):
        grow, size, n_threads = (_threads if on_host else _devices)(job)
        places = range(len(job.numbers))
        for trees in in_threads(n_threads, grow, (places[i : i + size] for i in places[::size])):
            yield from trees


def grow_batch(
    table: Ranks,
    y: Array,
    bootstrap: Bootstrap,
    numbers: Int[Array, " trees"],
    indices: Int[Array, "trees draws"] | None,
    params: Params,
    pruning: PruneParams,
    static: StaticParams,
) -> Tree:
    """The trees with these numbers, stacked, under a trace."""

    def one(number: Array, indices: Array | None) -> Tree:
        seed = tree_seed(bootstrap.key, number)
        weight = bootstrap.weights(seed, indices, y)
        return cut_back(grow_tree(table, y, weight, seed, params, static, "trees"), pruning)

    return jax.vmap(one, axis_name="trees")(numbers, indices)


def _how_many_fit(bytes_per_tree: int, devices: Devices) -> int:
    free = usable_bytes(devices)
    if bytes_per_tree > free:
        raise MemoryError(
            f"One tree needs about {bytes_per_tree / 1e9:.1f} GB, but the device has "
            f"{free / 1e9:.1f} GB free. {MEMORY_ADVICE}"
        )
    return free // bytes_per_tree


def _threads(job: Job) -> _Workers:
    table, y, n_trees, used = job.table, job.y, len(job.numbers), None
    seeds = tree_seeds(job.bootstrap.key, job.numbers)

    def sample(place: int) -> tuple[NDArray, NDArray]:
        given = None if job.indices is None else job.indices[place]
        rows, weight = job.bootstrap.sample(seeds[place], given, job.y)
        return rows if used is None else used.searchsorted(rows), weight

    n_draws = (job.bootstrap.max_draws or len(y)) if job.indices is None else job.indices.shape[1]
    if 2 * n_trees * n_draws <= len(y) and not table.is_ranked:
        # Most rows are never drawn, so they need no ranks.
        used = np.flatnonzero(np.bincount(np.concatenate([sample(i)[0] for i in range(n_trees)])))
        table, y = table.of_rows(used), y[used]
    grower = HostGrower(table.ranks(may_be_sparse=True), y, job.settings)

    def grow(places: range) -> list[Tree]:
        return grower([*map(sample, places)], seeds[places.start : places.stop])

    # A thread has memory of its own, which a small forest would not repay.
    worthwhile = 1 + n_trees * n_draws * int(job.settings.params.n_drawn) // _CELLS_PER_THREAD
    room = _how_many_fit(grower.kernel.bytes_per_tree, job.devices)
    n_threads = min(job.n_threads, worthwhile, room)
    # Every thread gets as many batches, and enough of them to even out their times.
    n_batches = n_threads * max(
        -(-n_trees // (grower.kernel.batch_size * n_threads)), min(n_threads, 4)
    )
    return _Workers(grow, -(-n_trees // n_batches), n_threads)


def batch_size(n_trees: int, n_devices: int, most: int, cells_per_tree: int) -> int:
    """Trees on each device in a batch: a power of two, so that few programs serve all sizes."""
    most = max(min(most, _CELLS_PER_BATCH // cells_per_tree), 1)
    return min(2 ** (most.bit_length() - 1), round_up(-(-n_trees // n_devices), 1))


@functools.lru_cache(maxsize=64)
def _batch_program(devices: Devices, static: StaticParams) -> Callable[..., Tree]:
    """`grow_batch`, with the trees divided among the devices. They never communicate."""
    grow: Any = partial(grow_batch, static=static)
    if len(devices) > 1:
        shared, divided = PartitionSpec(), PartitionSpec(AXIS)
        specs = shared, shared, shared, divided, divided, shared, shared
        grow = jax.shard_map(
            grow, mesh=mesh_of(devices), in_specs=specs, out_specs=divided, check_vma=False
        )
    return jax.jit(grow)


def _devices(job: Job) -> _Workers:
    devices, (params, pruning, static), n_rows = job.devices, job.settings, padded_rows(len(job.y))
    table, layout = (
        job.table.ranks(may_be_sparse=False),
        static.layout(job.y.shape[1:]),
    )
    most = _how_many_fit(gpu_bytes_per_tree(table, n_rows, layout, static), devices)
    # A CPU takes a batch's trees one by one, so a wider batch would only waste its last trees.
    most = 1 if static.form == "cpu" else most
    size = len(devices) * batch_size(
        len(job.numbers), len(devices), most, n_rows * static.max_drawn
    )
    shared = place((pad_rows(job.y, n_rows), job.bootstrap.padded(n_rows)), devices)
    program, settings = _batch_program(devices, static), place((params, pruning), devices)

    def grow(places: range) -> list[Tree]:
        which = np.minimum(places.start + np.arange(size, dtype=np.int32), places.stop - 1)
        own = job.numbers.start + which, None if job.indices is None else job.indices[which]
        trees = program(table, *shared, *place(own, devices, split=True), *settings)
        n_slots = capacity_for(to_host(trees.n_nodes).max())
        trees = to_host(map_nodes(lambda array: array[:, :n_slots], trees))
        return [trim(unstack(trees, i)) for i in range(len(places))]

    return _Workers(grow, size, 1)
