"""Random forests as pure functions on arrays: `vmap` of tree fitting over bootstrap samples."""

from jaxml._public import publish
from jaxml.forest._fit import Forest, fit
from jaxml.forest._prediction import apply, feature_importances, oob_predict, predict, predict_trees
from jaxml.forest._sampling import bootstrap_indices, in_bag_counts

__all__ = [
    "Forest",
    "apply",
    "bootstrap_indices",
    "feature_importances",
    "fit",
    "in_bag_counts",
    "oob_predict",
    "predict",
    "predict_trees",
]

# For jaxml's other packages; not public.
from jaxml.forest._job import Job as Job
from jaxml.forest._out_of_bag import OutOfBag as OutOfBag
from jaxml.forest._out_of_bag import permutation_importance as permutation_importance
from jaxml.forest._quantiles import StoredLeaves as StoredLeaves
from jaxml.forest._quantiles import quantiles as quantiles
from jaxml.forest._samples import Samples as Samples
from jaxml.forest._samples import fingerprint as fingerprint
from jaxml.forest._sampling import MAX_TREES as MAX_TREES
from jaxml.forest._sampling import as_indices as as_indices
from jaxml.forest._sampling import count_draws as count_draws
from jaxml.forest._schedule import grow_trees as grow_trees
from jaxml.forest._voting import first_seen_winner as first_seen_winner

publish(__name__, *map(globals().get, __all__))
