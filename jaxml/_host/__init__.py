"""NumPy in, NumPy out: ranking, growing, predicting, explaining, pruning and solving."""

from jaxml._host.device_grower import slice_inputs, slice_sizes
from jaxml._host.grow import grow_trees
from jaxml._host.held import HeldTrees
from jaxml._host.job import Job, Samples, TrainingTable, check_size, densify, fingerprint
from jaxml._host.neighbours import StoredLeaves, drawn_weights, leaf_quantiles
from jaxml._host.packing import packed
from jaxml._host.predict import linear_scores
from jaxml._host.prune import Pruner
from jaxml._host.ranking import as_float_table, padded_shape, rank_once
from jaxml._host.residuals import Residuals, Spread
from jaxml._host.solve import fit_padded
from jaxml._host.solver_table import sparse_design
