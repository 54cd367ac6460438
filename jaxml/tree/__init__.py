"""Decision trees as pure functions on arrays. They compose under `jit` and `vmap`."""

from jaxml._migrations import publish
from jaxml._nodes import Tree
from jaxml._pruning import PruningPath
from jaxml.tree._fit import (
    Split,
    apply,
    best_split,
    feature_importances,
    fit,
    fit_traced,
    predict,
    rank,
)
from jaxml.tree._problem import described, fit_on_host, pose, with_derivatives
from jaxml.tree._pruning import (
    cost_complexity_path,
    prune_cost_complexity,
    prune_critical_value,
    prune_reduced_error,
)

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
    "rank",
]

publish(__name__, *map(globals().get, __all__))
