"""Growing a job's trees, which are divided among processes, and then among devices or threads."""

from collections import defaultdict, deque
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from numpy.typing import NDArray

from jaxml._compact import CompactTree, capacity_for, unstack
from jaxml._grower import TableFacts, most_rows_drawn
from jaxml._host.cpu_grower import CpuGrower, DrawnRows
from jaxml._host.device_grower import grow_on_device
from jaxml._host.job import MEMORY_ADVICE, Job, check_memory
from jaxml._host.predict import prepare_walk
from jaxml._nodes import blank_tree, node_arrays
from jaxml._runtime import (
    Devices,
    in_threads,
    memory_errors,
    name_of,
    stop_if_abandoned,
    usable_bytes,
)

_CELLS_PER_THREAD = 2**15
_SHORT_BATCH = 4
"""In units of those cells."""


def grow_trees(job: Job) -> Iterator[CompactTree]:
    """In order. Every process gets them all."""
    devices, n_trees = job.table.devices, len(job.seeds)
    if len({device.process_index for device in devices}) == 1:
        if devices[0].process_index != jax.process_index():
            raise ValueError(
                f"device={name_of(devices)} belongs to another process. Pass device='gpu' for this "
                "one's own, or jax.devices() for all."
            )
        return _in_this_process(job, devices)
    owners = np.resize([device.process_index for device in devices], n_trees)
    local = tuple(device for device in devices if device.process_index == jax.process_index())
    own = np.flatnonzero(owners == jax.process_index())
    return _exchanged(job, _in_this_process(job.part(own), local) if len(own) else iter(()), owners)


def _in_this_process(job: Job, devices: Devices) -> Iterator[CompactTree]:
    if job.settings.static.form == "cpu":
        with memory_errors(MEMORY_ADVICE):
            yield from _on_threads(job, devices)
        return
    devices = devices[: len(job.seeds)]
    shares = [
        grow_on_device(job.part(slice(i, None, len(devices))), device)
        for i, device in enumerate(devices)
    ]
    if len(shares) > 1:
        shares = list(in_threads(len(shares), _all_of, shares))
    yield from (next(shares[i % len(shares)]) for i in range(len(job.seeds)))


def _all_of(trees: Iterator[CompactTree]) -> Iterator[CompactTree]:
    grown = []
    for tree in trees:
        stop_if_abandoned()
        grown.append(tree)
    return iter(grown)


def _exchanged(job: Job, own: Iterator[CompactTree], owners: NDArray) -> Iterator[CompactTree]:
    """In each round, every process sends all the others its next tree, or else a blank one."""
    n_values = job.settings.static.method.layout(job.y.shape[1:]).n_values
    n_words = TableFacts((0, 0), job.table.categories, False).level_words
    received = defaultdict[int, deque[CompactTree]](deque)
    for owner in owners.tolist():
        if not received[owner]:
            tree = next(own, None)
            sizes = process_allgather(np.int32(tree.n_nodes if tree else 0))
            n_slots = capacity_for(sizes.max())
            blank = blank_tree(n_slots, n_values, n_words, np.zeros)
            arrays = process_allgather(node_arrays(tree.padded(n_slots) if tree else blank))
            trees = blank.replace(**arrays, n_nodes=sizes)
            for sender in np.flatnonzero(sizes).tolist():
                received[sender].append(job.told_of_table(unstack(trees, sender)))
        yield received[owner].popleft()


def _batches(n_trees: int, n_threads: int, least: int, most: int) -> Iterator[range]:
    """Rounds of a batch for each thread. They get shorter, so that the threads end together."""
    start = 0
    while start < n_trees:
        share = -(-(n_trees - start) // n_threads)
        size = min(share // 2 if n_threads > 1 and share >= 2 * least else share, most)
        end = min(start + n_threads * size, n_trees)
        yield from (range(first, min(first + size, end)) for first in range(start, end, size))
        start = end


def _on_threads(job: Job, devices: Devices) -> Iterator[CompactTree]:
    """A thread takes a batch of trees at a time, which is one call of the CPU's kernel."""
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
    ranks = table.ranks(not method.layout(y.shape[1:]).medians, with_values, method.random_cuts)
    most_rows = most_rows_drawn(job.n_draws, len(y), job.indices is None and used is None)
    left_to_draw = job.bootstrap.plain_draws if job.indices is None and used is None else 0
    X = None if with_values else table.X
    grower = CpuGrower(ranks, y, job.settings, X, most_rows, left_to_draw)
    check_memory(grower.bytes_per_tree, free := usable_bytes(devices[0]))
    loading = grower.prepare()
    if job.will_predict and not table.is_large:  # It would add to a large fit's peak of memory.
        loading.results()  # Python traces one program at a time, and the grower's takes longest.
        prepare_walk(bool(table.categories))
    loading.wait()  # Compiling takes memory that should be free again before trees are grown.

    def grow(places: range) -> list[CompactTree]:
        samples = () if left_to_draw else map(sample, places)
        trees = grower(samples, job.seeds[places.start : places.stop])
        return list(map(job.finished, trees))

    # A thread has memory of its own, which a small forest would not repay.
    worthwhile = 1 + n_trees * n_draws * int(job.settings.params.n_drawn) // _CELLS_PER_THREAD
    n_threads = min(max(table.n_threads, len(devices)), worthwhile, free // grower.bytes_per_tree)
    least = -(-_SHORT_BATCH * n_trees // worthwhile)
    batches = _batches(n_trees, n_threads, least, grower.batch_size)
    for trees in in_threads(n_threads, grow, batches, is_long=worthwhile > 1):
        yield from trees
