"""Growing a job's trees on devices, each a `vmap` over as many trees as fit its memory."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from jaxml._compact import CompactTree, capacity_for, join_slices, unstack
from jaxml._grower import StaticParams, advance_batch, begin_batch, most_rows_drawn
from jaxml._host.job import MEMORY_ADVICE, Job, check_memory, padded_rows
from jaxml._nodes import SparseTable, map_nodes
from jaxml._numerics import round_up
from jaxml._runtime import (
    AXIS,
    Devices,
    memory_errors,
    mesh_of,
    pad_rows,
    place,
    to_host,
    usable_bytes,
)

_CELLS_PER_BATCH = 2**28
"""A guess at how much work fills a device. It has not been tuned on a GPU."""

_USUAL_BYTES_PER_ROW = 100


@functools.lru_cache(maxsize=64)
def _program(function: Callable[..., Any], devices: Devices, static: StaticParams) -> Any:
    """With the first two arguments divided among the devices, which never communicate."""
    run: Any = partial(function, static)
    if len(devices) > 1:
        shared, divided = PartitionSpec(), PartitionSpec(AXIS)
        specs = divided, divided, shared, shared
        run = jax.shard_map(
            run, mesh=mesh_of(devices), in_specs=specs, out_specs=divided, check_vma=False
        )
    return jax.jit(run, donate_argnums=(0,) if function is advance_batch else ())


def bytes_needed(compiled: Any) -> int:
    """By `advance_batch` on each device, besides the table. Its results take the state's place."""
    memory = compiled.memory_analysis()
    return memory.temp_size_in_bytes + memory.output_size_in_bytes


def _copied(tree: CompactTree) -> CompactTree:
    """Views would keep their whole slice alive."""
    return map_nodes(lambda array: array if isinstance(array, SparseTable) else array.copy(), tree)


class Batches:
    """`size` trees go to each device at a time: a power of two, so that few programs serve."""

    def __init__(self, job: Job) -> None:
        self.job, self.devices, n_rows = job, job.table.devices, padded_rows(len(job.y))
        (params, _, static), n_draws = job.settings, job.n_draws
        most_rows = most_rows_drawn(n_draws and padded_rows(n_draws), n_rows, job.indices is None)
        whole, most_rows = job.bootstrap.gives_whole_weights(n_draws), padded_rows(most_rows)
        static = replace(static, whole_weights=whole, most_rows=most_rows)
        self.begin, self.advance = (
            _program(f, self.devices, static) for f in (begin_batch, advance_batch)
        )
        self.sample = place((pad_rows(job.y, n_rows), job.bootstrap.padded(n_rows)), self.devices)
        self.shared = job.table.ranks(), place(params, self.devices)
        free = usable_bytes(self.devices)
        most = min(
            free // (_USUAL_BYTES_PER_ROW * n_rows), _CELLS_PER_BATCH // (n_rows * static.max_drawn)
        )
        # A CPU takes a batch's trees one by one, so a wider batch would only waste its last trees.
        most = 1 if static.form == "cpu" else max(most, 1)
        share = -(-len(job.seeds) // len(self.devices))
        self.size = min(2 ** (most.bit_length() - 1), round_up(share, 1))
        while (needed := self._compiled_bytes()) > free and self.size > 1:
            self.size = max(self.size // round_up(-(-needed // max(free, 1)), 2), 1)
        check_memory(needed, free)

    def _own(self, places: range) -> tuple[Any, Any]:
        """The seeds and the given samples of a batch, which repeats its last tree to be full."""
        job, steps = self.job, np.arange(self.size * len(self.devices), dtype=np.int32)
        which = np.minimum(places.start + steps, places.stop - 1)
        own = job.seeds[which], None if job.indices is None else job.indices[which]
        return place(own, self.devices, split=True)

    def _compiled_bytes(self) -> int:
        own = self._own(range(1))
        like = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=own[0].sharding),
            self.begin.eval_shape(*own, *self.sample),
        )
        self.compiled = self.advance.lower(like, own[0], *self.shared).compile()
        return bytes_needed(self.compiled)

    def _grow(self, places: range) -> list[CompactTree]:
        seeds, indices = self._own(places)
        state = self.begin(seeds, indices, *self.sample)
        slices: list[list[CompactTree]] = [[] for _ in places]
        while True:
            state, nodes, done = self.compiled(state, seeds, *self.shared)
            n_slots = capacity_for(to_host(nodes.n_nodes).max())
            nodes = to_host(map_nodes(lambda array: array[:, :n_slots], nodes))  # noqa: B023
            nodes = nodes.replace(classifier=self.job.y.ndim == 1)
            for number, own in enumerate(slices):
                own.append(_copied(CompactTree.of(unstack(nodes, number))))
            if to_host(done).all():
                return [self.job.finished(join_slices(own)) for own in slices]

    def __iter__(self) -> Iterator[CompactTree]:
        """A batch that runs out of memory is halved, unless other processes would not know."""
        places = range(len(self.job.seeds))
        alone = len({device.process_index for device in self.devices}) == 1
        while places:
            try:
                with memory_errors(MEMORY_ADVICE):
                    trees = self._grow(places[: self.size * len(self.devices)])
            except MemoryError:
                if self.size == 1 or not alone:
                    raise
                self.size //= 2
                self._compiled_bytes()
                continue
            places = places[len(trees) :]
            yield from trees
