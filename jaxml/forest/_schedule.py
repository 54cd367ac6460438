"""The one schedule of a forest: its trees are cut into batches, which workers grow.

On a CPU a worker is a thread and a batch is one call of the kernel. For devices, see `_batches.py`.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from jaxml._grower import MEMORY_ADVICE, with_thresholds
from jaxml._nodes import Tree, prepare_walk
from jaxml._runtime import (
    in_threads,
    memory_errors,
    runs_on_host,
    usable_bytes,
)
from jaxml.forest._batches import Batches
from jaxml.forest._job import Job, check_memory
from jaxml.forest._sampling import tree_seeds
from jaxml.tree import HostGrower

_CELLS_PER_THREAD = 2**15
_SHORT_BATCH = 16
"""In units of those cells."""


def grow_trees(job: Job) -> Iterator[Tree]:
    """Each tree in turn, as NumPy arrays of just its nodes."""
    on_host = runs_on_host(job.devices) and job.settings.static.form == "cpu"
    with memory_errors(MEMORY_ADVICE):
        yield from _on_threads(job) if on_host else Batches(job)


def _on_threads(job: Job) -> Iterator[Tree]:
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
    static = job.settings.static
    ranks = table.ranks(not static.layout(y.shape[1:]).medians, not static.random_cuts)
    grower, has_values = HostGrower(ranks, y, job.settings), bool(ranks.has_values)

    def grow(places: range) -> list[Tree]:
        trees = grower(map(sample, places), seeds[places.start : places.stop])
        return trees if has_values else [with_thresholds(tree, table.X) for tree in trees]

    # A thread has memory of its own, which a small forest would not repay.
    worthwhile = 1 + n_trees * n_draws * int(job.settings.params.n_drawn) // _CELLS_PER_THREAD
    check_memory(grower.kernel.bytes_per_tree, free := usable_bytes(job.devices))
    n_threads = min(job.n_threads, worthwhile, free // grower.kernel.bytes_per_tree)
    with grower.kernel.getting_ready():
        prepare_walk(bool(table.categories))
    # Every thread gets as many batches. More of them even out the threads' times, if they are long.
    for_balance = min(n_threads, 4, worthwhile // (_SHORT_BATCH * n_threads))
    n_batches = n_threads * max(-(-n_trees // (grower.kernel.batch_size * n_threads)), for_balance)
    places, size = range(n_trees), -(-n_trees // n_batches)
    batches = (places[i : i + size] for i in places[::size])
    for trees in in_threads(n_threads, grow, batches, is_long=worthwhile > 1):
        yield from trees
