"""Decision trees as pure functions on arrays. They compose under `jit` and `vmap`."""

from jaxml._nodes import Tree
from jaxml._public import publish
from jaxml.tree._fit import Split, best_split, fit, rank
from jaxml.tree._gains import feature_importances
from jaxml.tree._prediction import apply, predict
from jaxml.tree._pruning import (
    PruningPath,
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

# For jaxml's other packages; not public.
from jaxml.tree._derivatives import with_derivatives as with_derivatives
from jaxml.tree._host_grower import HostGrower as HostGrower
from jaxml.tree._pruning.by_gain import cut_back as cut_back
from jaxml.tree._pruning.by_gain import path_of as path_of
from jaxml.tree._pruning.on_host import Pruner as Pruner
from jaxml.tree._pruning.refit import Sample as Sample

publish(__name__, *map(globals().get, __all__))
