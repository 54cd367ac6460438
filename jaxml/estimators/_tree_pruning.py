"""Applying an estimator's pruning and leaf parameters to a grown tree."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxml import tree as core
from jaxml._nodes import Tree, pad, trim
from jaxml._runtime import pad_rows, round_up
from jaxml._validation import check_choice
from jaxml.criteria import Criterion
from jaxml.tree import Sample, fit_linear_leaves

MAX_LINEAR_ENTRIES = 2**26


def pruning_rules(pruning: Any) -> list[str]:
    rules = [] if pruning is None else pruning if isinstance(pruning, list | tuple) else [pruning]
    return [check_choice("pruning", rule, "reduced_error", "critical_value") for rule in rules]


def sample_of(X: Any, y: NDArray, weight: NDArray) -> Sample:
    """Padded with absent rows, so that few programs serve all sizes."""
    size = round_up(len(y), 512, steps=2)
    arrays: list[Any] = [
        pad_rows(np.asarray(X), size, np.float64),
        pad_rows(y, size),
        pad_rows(weight, size),
    ]
    return Sample(*arrays)


class Pruner(NamedTuple):
    """The training rows, which grafting and linear leaves need, and how the tree was grown."""

    training: Sample | None
    criterion: Criterion | None
    graft: bool
    tie_break: str

    def _keywords(self) -> dict[str, Any]:
        X, y, weight = self.training or (None, None, None)
        grown = {"graft": self.graft, "criterion": self.criterion, "tie_break": self.tie_break}
        return grown | {"X_train": X, "y_train": y, "train_weight": weight}

    def reduced_error(self, tree: Tree, rows: Sample) -> Tree:
        return trim(
            core.prune_reduced_error(
                pad(tree), rows.X, rows.y, sample_weight=rows.weight, **self._keywords()
            )
        )

    def critical_value(self, tree: Tree, fraction: float) -> Tree:
        return trim(core.prune_critical_value(pad(tree), fraction, **self._keywords()))

    def linear_leaves(self, tree: Tree, alpha: float) -> Tree:
        if int(tree.n_nodes) * tree.n_features**2 > MAX_LINEAR_ENTRIES:
            raise ValueError(
                f"leaf_model='linear' would need too much memory for {int(tree.n_nodes):,} "
                f"nodes of {tree.n_features:,} columns. Raise min_samples_leaf or lower max_depth."
            )
        return trim(fit_linear_leaves(pad(tree, least=16), self.training, np.float64(alpha)))
