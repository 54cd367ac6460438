"""The rules of pruning. Each takes a `Tree` under a trace, or a compact tree in NumPy."""

from jaxml._pruning.by_gain import (
    PruningPath,
    collapse_by_critical_value,
    cut_back,
    graft_by_critical_value,
    path_of,
)
from jaxml._pruning.by_rows import Sample, describe_by_levels, errors_of, prune_by_errors, refit
from jaxml._pruning.passes import downward, nodes_of
