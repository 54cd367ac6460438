"""Growing trees by the CPU's kernel, through one program that serves tables of many sizes."""

import math
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._compact import CompactTree, divide_trees
from jaxml._grower import (
    UNLIMITED,
    Capacity,
    Description,
    Input,
    Output,
    PruneParams,
    Ranks,
    Settings,
    Status,
    assemble,
    class_slots,
    grow_nodes,
    is_finished,
    is_too_deep,
    new_memory,
)
from jaxml._kernel import VECTOR
from jaxml._nodes import Nodes, dense
from jaxml._numerics import exact, round_up
from jaxml._pruning import cut_back
from jaxml._runtime import (
    Kernel,
    Loading,
    Program,
    aligned_zeros,
    capacity,
    on_host,
    pad_rows,
    stop_if_abandoned,
)
from jaxml.criteria import Layout, is_built_in

_LEAST_AMOUNTS = 2**18
_LEAST_CLASSES = 2**12
_LEAST_LEVELS = 2**15
_USUAL_DEPTH = 2**17
"""Room for a level for each row would be a quarter of a large table's working memory."""
_MANY_ROWS = 2**19
"""A tree of so many takes much memory to assemble, so the kernel's is dropped first."""
_MOST_TREES = 64
_ROWS_AT_ONCE = 2**17
_CELLS_AT_ONCE = 2**24

_ROWS_PER_LEAF = 16
"""With fewer than this, a full tree costs little more than the leaves that are kept."""
_MOST_GUESSES = 4

DrawnRows = tuple[Int[NDArray, " rows"], Float[NDArray, " rows"]]
"""A tree's rows, ascending, and their weights."""


def _capacity_for(table: Ranks, n_rows: int, layout: Layout) -> Capacity:
    facts, width = table.facts, round_up(layout.scored[1], 2)
    classes = capacity(layout.n_values, _LEAST_CLASSES) if layout.terms else 0
    level_channels = round_up(2 if layout.terms else math.prod(layout.scored), 2)
    least_levels = max(2**16 // level_channels, 32)
    return Capacity(
        levels=facts.max_levels and capacity(facts.max_levels + 1, least_levels) - 1,
        total_levels=facts.total_levels and capacity(facts.total_levels, _LEAST_LEVELS),
        rows=capacity(n_rows + VECTOR, max(_LEAST_AMOUNTS // width, 256)),
        features=len(table.n_values),
        classes=classes,
        nodes=max(2**18 // round_up(2 if layout.terms else layout.n_values, 2), 64),
        entries=max(2**18, 2 * classes),
        sparse=table.sparse is not None,
    )


def _used_part(output: Output, status: Status) -> Output:
    def used(arrays: Any, n: int) -> Any:
        return jax.tree.map(lambda array: np.asarray(array)[:n], arrays)

    entries = used(output.shares, status.n_shares), used(output.levels, status.n_words)
    return Output._make([*used(output[:-2], status.n_nodes), *entries])


def _with_thresholds(output: Output, X: Float[NDArray, "rows features"]) -> Output:
    """For ranks that have no values, the thresholds come from the rows beside each cut."""
    assert output.beside
    records, threshold = output.records, np.array(output.records.threshold)
    nodes = np.flatnonzero(records.is_split & np.isfinite(threshold))
    low, high = (X[rows[nodes], records.feature[nodes]].astype(float) for rows in output.beside)
    threshold[nodes] = exact.between(low, high, 0.5)
    return output._replace(records=records._replace(threshold=threshold))


def _groups_by_call(groups: Iterable[NDArray], most_rows: int) -> Iterator[list[NDArray]]:
    """As many groups of rows at a time as one call takes."""
    batch, n_rows = list[NDArray](), 0
    for rows in groups:
        if n_rows + len(rows) > most_rows or len(batch) == _MOST_TREES:
            yield batch
            batch, n_rows = [], 0
        batch.append(rows)
        n_rows += len(rows)
    yield batch


class CpuGrower:
    """Grows trees on one table. Several threads may share it.

    The program depends on the `Method` and on capacities, never on sizes or stopping rules.
    `X` is the table itself, if its ranks have no values. No tree has more than `most_rows`.
    Given `n_draws`, the kernel draws each tree's plain bootstrap, and is handed no samples.
    """

    def __init__(
        self,
        table: Ranks,
        y: NDArray,
        settings: Settings,
        X: NDArray | None = None,
        most_rows: int = UNLIMITED,
        n_draws: int = 0,
    ):
        params, method = settings.params, settings.static.method
        self.layout = layout = method.layout(y.shape[1:])
        self.room = room = _capacity_for(table, len(y), layout)
        # A bootstrap draws under two thirds of the rows.
        if room.rows > _MANY_ROWS and most_rows + VECTOR <= (sample := room.rows // 32 * 21):
            room = room._replace(sample=sample)
        self.X, self.n_rows, self.n_words = X, table.shape[0], table.facts.level_words
        self.n_draws, self.most_rows = np.int32(n_draws), most_rows
        self.most_leaves = settings.pruning.max_leaf_nodes
        self.least_gain = float(params.min_impurity_decrease)
        self.floor: float | None = None
        self.own = threading.local()

        deepest = min(int(params.max_depth), 32)
        self.most_nodes = min(2 * len(y) // int(params.min_samples_leaf), 2 << deepest)
        fit = min(room.rows, _ROWS_AT_ONCE) // ((most_rows if n_draws else len(y)) + 1)
        if not layout.terms:  # A classifier's trees are mostly far smaller than they may be.
            fit = min(fit, room.nodes // (self.most_nodes + 1))
        self.batch_size = max(min(fit, _MOST_TREES), 1)
        """A call costs as much as a small tree does, so it takes as many as the memory holds."""
        # Most criteria score a cut from every statistic. Gini seldom does.
        is_cheap = layout.terms and layout.terms.gains_are_scores
        cost_of_a_cell = 1 if is_cheap else 1 + layout.n_statistics // 4
        self.most_cells = np.int64(_CELLS_AT_ONCE * (8 if room.sparse else 1) // cost_of_a_cell)

        params = params if room.levels else params._replace(level_smoothing=None)  # type: ignore[arg-type]
        table = replace(table, facts=None)  # type: ignore[arg-type]
        shared = pad_rows(y, room.rows), table, params.padded(room.features)
        self.shared = on_host((*shared, class_slots(layout, room.classes)))

        if layout.terms:
            # The kernel counts the classes as it runs. It asks the criterion itself only about
            # one class against the rest, so the criterion of two classes serves for all.
            method = method._replace(criterion=type(method.criterion)(2))  # type: ignore[call-arg]
        program = Program(
            grow_nodes, (method,), "the tree grower", True, is_built_in(method.criterion)
        )
        target = jax.ShapeDtypeStruct(y.shape[1:], y.dtype)
        self.kernel_for = lambda depth: Kernel(
            program, new_memory, room._replace(depth=depth), method, target
        )
        # Under a limit on the nodes they are taken breadth first, and any number may be waiting.
        is_short = room.rows > _USUAL_DEPTH and params.max_nodes == UNLIMITED
        self.kernel = self.kernel_for(_USUAL_DEPTH if is_short else None)

    @property
    def bytes_per_tree(self) -> int:
        """A thread's memory, and the largest tree that the stopping rules allow."""
        value = 16 * min(self.layout.n_values, 8) if self.layout.terms else 8 * self.layout.n_values
        return self.kernel.bytes_each + self.most_nodes * (120 + value + 4 * self.n_words)

    def prepare(self) -> Loading:
        return self.kernel.prepare(*self._inputs([], np.zeros(0, np.uint64), 0.0), np.False_)

    def __call__(self, samples: Iterable[DrawnRows], seeds: NDArray) -> list[CompactTree]:
        """Up to `batch_size` trees, which have yet to be cut back. A sample is not kept."""
        n_leaves = None if self.most_leaves is None else int(self.most_leaves)
        if n_leaves is not None and _ROWS_PER_LEAF * n_leaves <= self.most_rows:
            samples = iter(samples)
            return [
                self._with_enough_leaves(n_leaves, list(islice(samples, 1)), seed)
                for seed in seeds[:, None]
            ]
        return self._trees(samples, seeds, self.least_gain)

    def _with_enough_leaves(self, n_leaves: int, sample: Any, seed: NDArray) -> CompactTree:
        """Honour `max_leaf_nodes` without growing much that will be cut.

        The kernel makes no cut that gains less than a floor, so it is given one as a guess.
        Best-first growth makes all the splits above a floor before any other, so a floor that
        leaves enough splits changes nothing.
        """
        floor = self.floor
        if floor is None:
            (root,) = self._trees(sample, seed, np.inf)
            floor = float(root.impurity[0]) / (16 * n_leaves)
        for _ in range(_MOST_GUESSES):
            if not floor > self.least_gain:
                break
            (tree,) = self._trees(sample, seed, floor)
            clear = PruneParams(np.float64(1.01 * floor), None, None)
            if cut_back(tree, clear).n_nodes >= 2 * n_leaves - 1:
                self.floor = floor
                return tree
            floor /= 4
        self.floor = self.least_gain
        return self._trees(sample, seed, self.least_gain)[0]

    def roots(self, groups: Iterable[NDArray], weight: NDArray) -> Description:
        """The node that each group of rows makes, by a grower of depth 0 on a table of no rows."""
        parts = []
        for batch in _groups_by_call(groups, self.room.rows):
            samples = [(rows, weight[rows]) for rows in batch]
            nodes = self._grow(samples, np.zeros(len(batch), np.uint64), 0.0)
            parts.append([dense(getattr(nodes, name)) for name in Description._fields])
        return Description._make(map(np.concatenate, zip(*parts, strict=True)))

    def _inputs(self, samples: Iterable[DrawnRows], seeds: NDArray, least_gain: float) -> tuple:
        if not hasattr(self.own, "arrays"):
            kinds = "int32", "float64"
            self.own.arrays = [aligned_zeros(self.room.rows, kind, cleared=False) for kind in kinds]
        (places, weights), starts = self.own.arrays, np.zeros(_MOST_TREES + 1, np.int32)
        for number, (rows, weight) in enumerate(samples):
            starts[number + 1] = starts[number] + len(rows)
            places[starts[number] : starts[number + 1]] = rows
            places[starts[number] : starts[number + 1]] += number * self.n_rows
            weights[number * self.n_rows :][rows] = weight
        about = starts, pad_rows(seeds, _MOST_TREES), np.int32(len(seeds)), self.most_cells
        y, table, params, slots = self.shared
        params = params._replace(min_impurity_decrease=np.float64(least_gain))
        return Input(places, weights, *about, self.n_draws), y, table, params, slots

    def _trees(self, samples: Iterable[DrawnRows], seeds: NDArray, least_gain: float) -> list:
        joined = self._grow(samples, seeds, least_gain)
        return list(divide_trees(joined, np.flatnonzero(joined.depth == 0)))

    def _grow(self, samples: Iterable[DrawnRows], seeds: NDArray, least_gain: float) -> Nodes:
        """The trees end to end. `least_gain` takes the place of `min_impurity_decrease`."""
        inputs = self._inputs(samples, seeds, least_gain)
        while (joined := self._run(self.kernel, inputs)) is None:
            self.kernel = self.kernel_for(None)
        return joined

    def _run(self, kernel: Kernel, inputs: tuple) -> Nodes | None:
        """None if the trees are too deep for this kernel."""
        parts, is_done, n_rows = list[Output](), False, max(inputs[0].starts.max(), self.n_draws)
        with kernel.borrowed(keep=int(n_rows) < _MANY_ROWS) as call:
            while not is_done:
                stop_if_abandoned()
                memory = call(*inputs, np.bool_(bool(parts)))
                status = Status._make(np.asarray(memory.status)[0].tolist())
                if is_too_deep(status, memory):
                    return None
                is_done = is_finished(status, inputs[0])
                level_sizes = np.asarray(memory.level_sizes)[: status.n_levels].copy()
                if is_done and not parts:
                    return self._assembled(_used_part(memory.output, status), level_sizes)
                parts.append(jax.tree.map(np.copy, _used_part(memory.output, status)))
        del memory, call
        output = jax.tree.map(lambda *a: np.concatenate(a), *parts)
        parts.clear()
        return self._assembled(output, level_sizes)

    def _assembled(self, output: Output, level_sizes: Int[NDArray, " levels"]) -> Nodes:
        output = output if self.X is None else _with_thresholds(output, self.X)
        sizes = len(output.level), self.layout.n_values, self.n_words
        return assemble(output, level_sizes, *sizes)
