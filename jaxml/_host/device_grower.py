"""Growing trees by the GPU form. The host compacts one slice's nodes while the next slice runs."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxml._compact import CompactTree, join_slices
from jaxml._grower import (
    MAX_TREES,
    QueueSizes,
    Ranks,
    Shared,
    Slice,
    StaticParams,
    TableFacts,
    bytes_of,
    empty_queue,
    grow_slice,
    most_rows_drawn,
    sizes_for,
)
from jaxml._host.job import MEMORY_ADVICE, Job, check_memory
from jaxml._host.ranking import padded_shape
from jaxml._nodes import map_nodes, number_children
from jaxml._numerics import round_up
from jaxml._runtime import (
    Program,
    memory_errors,
    on_device,
    one_ahead,
    pad_rows,
    to_host,
    usable_bytes,
)
from jaxml.criteria import is_built_in

_CUTS_IN_A_SLICE = 2**30
"""A guess at a fraction of a second's work. An interrupted process ends only after its slice."""
_CUTS_ON_A_CPU = 2**22


def shared_facts(facts: TableFacts) -> TableFacts:
    """Only what the GPU form relies on, so that similar tables share a program."""
    levels = ((0, round_up(facts.max_levels, 32)),) if facts.categories else ()
    return TableFacts((0, 0), levels, facts.may_miss)


def slice_inputs(job: Job, table: Ranks) -> tuple[StaticParams, tuple[Any, ...]]:
    """What shapes the program, and its last arguments, in sizes that tables share."""
    (params, _, static), n_draws = job.settings, job.n_draws
    n_rows, width = padded_shape(len(job.y), job.table.X.shape[1])[0], len(table.n_values)
    most_draws = n_draws and min(round_up(n_draws, 512), max(n_draws, n_rows))
    static = replace(
        static,
        whole_weights=job.bootstrap.gives_whole_weights(job.indices),
        most_rows=most_rows_drawn(most_draws, n_rows, job.indices is None),
    )
    table = replace(table, facts=shared_facts(table.facts))
    shared = Shared(table, pad_rows(job.y, n_rows), params.padded(width))
    own = np.int32(len(job.seeds)), pad_rows(job.seeds, MAX_TREES), job.indices
    return static, (*own, job.bootstrap.padded(n_rows), shared)


def slice_sizes(job: Job, static: StaticParams, shared: Shared) -> QueueSizes:
    """They are the same for any number of trees, unless there is one that takes all the rows."""
    n_trees = 1 if len(job.seeds) == 1 and not job.n_draws else MAX_TREES
    layout = static.method.layout(job.y.shape[1:])
    return sizes_for(static, layout, shared.table.facts, len(shared.y), n_trees, keep=False)


def grow_on_device(job: Job, device: jax.Device) -> Iterator[CompactTree]:
    """If the device runs out of memory, the trees that are left get the leanest tile."""
    n_grown, static = 0, job.settings.static
    try:
        with memory_errors(MEMORY_ADVICE):
            for tree in _trees(job, _slices(job, device)):
                n_grown += 1
                yield tree
        return
    except MemoryError:
        if static.tiling.trees == 1:
            raise
    settings = job.settings._replace(static=replace(static, tiling=static.tiling.lean()))
    yield from grow_on_device(job.part(slice(n_grown, None))._replace(settings=settings), device)


def _slices(job: Job, device: jax.Device) -> Iterator[Slice]:
    static, inputs = slice_inputs(job, job.table.ranks_on(device))
    sizes, layout = slice_sizes(job, static, inputs[-1]), static.method.layout(job.y.shape[1:])
    check_memory(bytes_of(static, layout, inputs[-1].table.facts, sizes), usable_bytes(device))
    about: Any = {"storable": is_built_in(static.method.criterion), "device": device}
    begin = Program(empty_queue, (static, sizes, MAX_TREES), **about)
    grow = Program(grow_slice, (static, sizes), "the tree grower", consumes=True, **about)
    n_cuts = _CUTS_ON_A_CPU if device.platform == "cpu" else _CUTS_IN_A_SLICE
    most_steps = np.int32(max(n_cuts // (sizes.cells * static.max_drawn), 1))
    inputs = on_device((most_steps, *inputs), device)
    call = grow.prepare(begin.prepare().results(), *inputs).wait()

    def in_turn() -> Iterator[Slice]:
        queue, n_finished = begin(), 0
        while n_finished < len(job.seeds):
            queue, found = call(queue, *inputs)
            n_finished = int(found.n_finished)
            yield found

    # One slice runs, the one before is fetched, and the one before that is compacted.
    return one_ahead(map(to_host, one_ahead(in_turn())))


def _trees(job: Job, slices: Iterator[Slice]) -> Iterator[CompactTree]:
    """A tree's nodes come in pieces, among those of other trees."""
    pieces, n_finished = defaultdict[int, list[CompactTree]](list), 0
    n_words = TableFacts((0, 0), job.table.categories, False).level_words
    for found in slices:
        nodes, tree = found.log
        nodes = nodes.replace(levels=nodes.levels[:, :n_words], classifier=job.y.ndim == 1)
        numbers = np.arange(n_finished, int(tree[nodes.n_nodes - 1]) + 2, dtype=np.int32)
        runs = itertools.pairwise(tree.searchsorted(numbers).tolist())
        for number, (start, end) in enumerate(runs, n_finished):
            own = map_nodes(operator.itemgetter(slice(start, end)), nodes)
            pieces[number].append(CompactTree.of(own.replace(n_nodes=end - start)))
        while n_finished < int(found.n_finished):
            whole = join_slices(pieces.pop(n_finished))
            n_finished += 1
            yield job.finished(whole.replace(left=number_children(whole.left > 0)))
