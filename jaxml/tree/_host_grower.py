"""Growing trees on the CPU and cutting them back, without growing much that will be cut."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._grower import PruneParams, Ranks, Settings, cpu_grower
from jaxml._nodes import Tree
from jaxml.tree._pruning.by_gain import cut_back

_ROWS_PER_LEAF = 16
"""With fewer than this, a full tree costs little more than the leaves that are kept."""
_MOST_GUESSES = 4


class HostGrower:
    """Several threads may share it.

    The grower does not look for a cut that gains less than `min_impurity_decrease`. To honour
    `max_leaf_nodes` cheaply, it is given such a floor as a guess. Best-first growth makes all
    the splits above a floor before any other, so a floor that leaves enough splits changes nothing.
    """

    def __init__(self, table: Ranks, y: NDArray, settings: Settings) -> None:
        self.kernel = cpu_grower(table, y, settings.params, settings.static)
        self.pruning, self.least = settings.pruning, float(settings.params.min_impurity_decrease)
        self.floor: float | None = None

    def __call__(self, samples: Iterable[tuple[NDArray, NDArray]], seeds: NDArray) -> list[Tree]:
        """Up to `kernel.batch_size` compact trees, each from its rows and their weights."""
        n_leaves = self.pruning.max_leaf_nodes
        if n_leaves is None or _ROWS_PER_LEAF * int(n_leaves) > len((samples := [*samples])[0][0]):
            trees = self.kernel(samples, seeds, self.least)
        else:
            pairs = zip(samples, seeds[:, None], strict=True)
            trees = [self._with_enough_leaves(int(n_leaves), [s], seed) for s, seed in pairs]
        return [cut_back(tree, self.pruning) for tree in trees]

    def _with_enough_leaves(self, n_leaves: int, sample: Any, seed: NDArray) -> Tree:
        floor = self.floor
        if floor is None:
            (root,) = self.kernel(sample, seed, np.inf)
            floor = float(root.impurity[0]) / (16 * n_leaves)
        for _ in range(_MOST_GUESSES):
            if not floor > self.least:
                break
            (tree,) = self.kernel(sample, seed, floor)
            clear: Any = np.float64(1.01 * floor)
            if cut_back(tree, PruneParams(clear, None, None)).n_nodes >= 2 * n_leaves - 1:
                self.floor = floor
                return tree
            floor /= 4
        self.floor = self.least
        return self.kernel(sample, seed, self.least)[0]
