"""Random forests as pure functions on arrays: `vmap` of tree fitting over bootstrap samples."""

from jaxml.forest._fit import Forest, fit
from jaxml.forest._prediction import apply, feature_importances, predict, predict_trees
from jaxml.forest._sampling import bootstrap_indices, in_bag_counts

__all__ = [
    "Forest",
    "apply",
    "bootstrap_indices",
    "feature_importances",
    "fit",
    "in_bag_counts",
    "predict",
    "predict_trees",
]

# For jaxml's other packages; not public.
from jaxml.forest._from_leaves import quantiles as quantiles
from jaxml.forest._from_leaves import running_out_of_bag as running_out_of_bag
from jaxml.forest._samples import Samples as Samples
from jaxml.forest._sampling import MAX_TREES as MAX_TREES
from jaxml.forest._sampling import as_indices as as_indices
from jaxml.forest._sampling import count_draws as count_draws
from jaxml.forest._schedule import Job as Job
from jaxml.forest._schedule import grow_trees as grow_trees
