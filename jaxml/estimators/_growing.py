"""Growing an estimator's trees: one a thread on a CPU, and in batches on other devices."""

import threading
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import NDArray

from jaxml._data import Columns, Table
from jaxml._grower import Ranks, Settings, blank_for, check_size, grow_tree, rank, rank_on_host
from jaxml._nodes import Tree, capacity_for, collect, map_nodes, pad, trim, unstack
from jaxml._runtime import (
    Devices,
    aligned_zeros,
    form_for,
    free_bytes,
    in_threads,
    memory_errors,
    pad_rows,
    place,
    program_for,
    round_up,
    to_host,
)
from jaxml.criteria import layout_of
from jaxml.estimators._bags import Bags
from jaxml.forest import Bagging, batch_program, bytes_per_tree
from jaxml.tree import cut_back

_CELLS_PER_BATCH = 2**27
_ADVICE = "Use fewer rows, classes or category levels, a lower max_features, or device='cpu'."

_rank = jax.jit(rank, static_argnums=(1, 2))
_of_tree = jax.jit(Bagging.of_tree)


def rank_table(X: Table, columns: Columns, devices: Devices, n_threads: int) -> Ranks:
    """Rank a table, padded to one of a few shapes, and place it on the devices."""
    n_rows, n_features = X.shape
    if form_for(devices[0]) == "looped":
        # The looped form never visits padding, so coarse sizes cost only memory.
        n_rows = round_up(n_rows, 512, steps=1 if n_rows * n_features < 2**26 else 8)
        shape = n_rows, round_up(n_features, 16) if n_rows <= 4096 else n_features
        check_size(*shape)
        table = rank_on_host(
            np.asarray(X), columns.categories, shape, partial(in_threads, n_threads)
        )
        return place(table, devices)
    n_rows = round_up(n_rows, 512, steps=8)
    check_size(n_rows, n_features)
    with memory_errors(_ADVICE):
        local = next(d for d in devices if d.process_index == jax.process_index())
        X = jnp.pad(jax.device_put(X, local), ((0, n_rows - len(X)), (0, 0)), mode="edge")
        return place(_rank(X, columns.categories, bool(jnp.isnan(X).any())), devices)


class Job(NamedTuple):
    table: Ranks
    y: NDArray
    bags: Bags
    balance: int
    settings: Settings
    devices: Devices
    n_threads: int


def grow_trees(job: Job) -> Iterator[Tree]:
    """Each tree in turn, as NumPy arrays of just its nodes."""
    layout, style = layout_of(job.settings.style.criterion, job.y.shape[1:]), job.settings.style
    needed, free = bytes_per_tree(job.table, layout, style), _usable_bytes(job.devices)
    if needed > free:
        raise MemoryError(
            f"One tree needs about {needed / 1e9:.1f} GB, but the device has {free / 1e9:.1f} "
            f"GB free. {_ADVICE}"
        )
    n_rows = job.table.n_rows
    y: Any
    y, bagging = place(
        (pad_rows(job.y, n_rows), job.bags.bagging(n_rows, job.balance)), job.devices
    )
    with memory_errors(_ADVICE):
        if len(job.devices) == 1 and style.form == "looped" and layout.native:
            yield from _one_a_thread(job, y, bagging, min(job.n_threads, free // needed))
        else:
            yield from _in_batches(job, y, bagging, free // needed)


def _usable_bytes(devices: Devices) -> int:
    free = min(free_bytes(d) for d in devices if d.process_index == jax.process_index())
    if len({device.process_index for device in devices}) > 1:
        # Every process must choose the same batches.
        free = int(multihost_utils.process_allgather(np.int64(free)).min())
    return int(0.7 * free)


def _one_a_thread(job: Job, y: jax.Array, bagging: Bagging, n_threads: int) -> Iterator[Tree]:
    (rules, limits), style = place(job.settings[:2], job.devices), job.settings.style
    own = threading.local()
    program = program_for(grow_tree, "looped", static_argnames="style", donate_argnames="into")

    def one(number: int) -> Tree:
        # Each thread reuses one table: fresh pages would cost as much as a small tree.
        into = getattr(own, "table", None) or place(
            blank_for(job.table, y, style, aligned_zeros), job.devices
        )
        indices = None if job.bags.indices is None else job.bags.indices[number - job.bags.first]
        weight, seed = _of_tree(bagging, np.int32(number), indices, y)
        grown = program(job.table, y, weight, seed, rules, style=style, into=into)
        own.table, tree = grown.tree, collect(grown)
        return trim(cut_back(pad(tree), limits)) if jax.tree.leaves(limits) else tree

    return in_threads(n_threads, one, job.bags.numbers)


def batch_size(n_trees: int, n_devices: int, most: int, cells_per_tree: int) -> int:
    """Trees on each device in a batch: a power of two, so that few programs serve all sizes."""
    most = max(min(most, _CELLS_PER_BATCH // cells_per_tree), 1)
    return min(2 ** (most.bit_length() - 1), round_up(-(-n_trees // n_devices), 1))


def _in_batches(job: Job, y: jax.Array, bagging: Bagging, most: int) -> Iterator[Tree]:
    bags, devices, style = job.bags, job.devices, job.settings.style
    program, settings = batch_program(devices, style), place(job.settings[:2], devices)
    # A CPU takes a batch's trees one by one, so a wider batch would only waste its last trees.
    most = 1 if style.form == "looped" else most
    size = len(devices) * batch_size(
        bags.n_trees, len(devices), most, job.table.n_rows * style.max_drawn
    )
    for start in range(0, bags.n_trees, size):
        which = np.minimum(start + np.arange(size, dtype=np.int32), bags.n_trees - 1)
        own = bags.first + which, None if bags.indices is None else bags.indices[which]
        trees = program(job.table, y, bagging, *place(own, devices, split=True), *settings)
        capacity = capacity_for(to_host(trees.n_nodes).max())
        trees = to_host(map_nodes(lambda array, n=capacity: array[:, :n], trees))  # type: ignore[misc]
        yield from (trim(unstack(trees, i)) for i in range(min(size, bags.n_trees - start)))
