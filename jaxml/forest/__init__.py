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
