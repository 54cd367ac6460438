"""Decision trees as pure functions on arrays. They compose under `jit` and `vmap`."""

from jaxml.tree._fit import Split, best_split, fit
from jaxml.tree._gains import feature_importances
from jaxml.tree._prediction import apply, predict
from jaxml.tree._pruning import (
    PruningPath,
    cost_complexity_path,
    prune_cost_complexity,
    prune_critical_value,
    prune_reduced_error,
)
from jaxml.tree._table import Tree

__all__ = [
    "PruningPath",
    "Split",
    "Tree",
    "apply",
    "best_split",
    "cost_complexity_path",
    "feature_importances",
    "fit",
    "predict",
    "prune_cost_complexity",
    "prune_critical_value",
    "prune_reduced_error",
]
