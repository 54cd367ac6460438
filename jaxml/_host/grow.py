"""Growing a job's trees, which are cut into batches for workers.

On a CPU a worker is a thread and a batch is one call of the kernel. For devices, see `batches.py`.
"""

from collections.abc import Iterator

import numpy as np

from jaxml._compact import CompactTree
from jaxml._host.batches import Batches
from jaxml._host.cpu_grower import CpuGrower, DrawnRows
from jaxml._host.job import MEMORY_ADVICE, Job, check_memory
from jaxml._host.predict import prepare_walk
from jaxml._runtime import in_threads, memory_errors, runs_on_host, usable_bytes

_CELLS_PER_THREAD = 2**15
_SHORT_BATCH = 16
"""In units of those cells."""


def grow_trees(job: Job) -> Iterator[CompactTree]:
    on_host = runs_on_host(job.table.devices) and job.settings.static.form == "cpu"
    with memory_errors(MEMORY_ADVICE):
        yield from _on_threads(job) if on_host else Batches(job)


def _on_threads(job: Job) -> Iterator[CompactTree]:
    table, y, n_trees, used = job.table, job.y, len(job.seeds), None
    method, n_draws = job.settings.static.method, job.n_draws or len(y)

    def sample(place: int) -> DrawnRows:
        given = None if job.indices is None else job.indices[place]
        rows, weight = job.bootstrap.sample(job.seeds[place], given, job.y)
        return rows if used is None else used.searchsorted(rows), weight

    if 2 * n_trees * n_draws <= len(y) and not table.is_ranked:
        # Most rows are never drawn, so they need no ranks.
        used = np.flatnonzero(np.bincount(np.concatenate([sample(i)[0] for i in range(n_trees)])))
        table, y = table.of_rows(used), y[used]
    with_values = method.random_cuts or not table.is_large
    ranks = table.ranks(not method.layout(y.shape[1:]).medians, with_values)
    grower = CpuGrower(ranks, y, job.settings, None if with_values else table.X)
    check_memory(grower.bytes_per_tree, free := usable_bytes(table.devices))
    loading = grower.prepare()
    if job.will_predict:
        prepare_walk(bool(table.categories))
    loading.wait()  # Compiling takes memory that should be free again before trees are grown.

    def grow(places: range) -> list[CompactTree]:
        trees = grower(map(sample, places), job.seeds[places.start : places.stop])
        return list(map(job.finished, trees))

    # A thread has memory of its own, which a small forest would not repay.
    worthwhile = 1 + n_trees * n_draws * int(job.settings.params.n_drawn) // _CELLS_PER_THREAD
    n_threads = min(table.n_threads, worthwhile, free // grower.bytes_per_tree)
    # Every thread gets as many batches. More of them even out the threads' times, if they are long.
    for_balance = min(n_threads, 4, worthwhile // (_SHORT_BATCH * n_threads))
    n_batches = n_threads * max(-(-n_trees // (grower.batch_size * n_threads)), for_balance)
    places, size = range(n_trees), -(-n_trees // n_batches)
    batches = (places[i : i + size] for i in places[::size])
    for trees in in_threads(n_threads, grow, batches, is_long=worthwhile > 1):
        yield from trees
