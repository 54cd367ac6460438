"""The one tree grower, with a form for CPUs and a form for GPUs. Start at `grow.py`."""

from jaxml._grower.gpu.groups import describe_groups
from jaxml._grower.grow import begin_tree, cpu_grower, describe_on_host, grow_slice, grow_tree
from jaxml._grower.monotony import constrained
from jaxml._grower.params import (
    Params,
    PruneParams,
    Settings,
    StaticParams,
    count_features,
    resolve,
)
from jaxml._grower.problem import (
    Given,
    Problem,
    as_ranked,
    described,
    pose,
    void_unless,
)
from jaxml._grower.ranked import MAX_LEVELS, Ranked
from jaxml._grower.ranks import Ranks, rank
from jaxml._grower.rules import Stream, column_at, is_present, with_thresholds
from jaxml._grower.statistics import Rows
from jaxml._grower.training_table import MEMORY_ADVICE, TrainingTable, densify, padded_rows

__all__ = [
    "MAX_LEVELS",
    "MEMORY_ADVICE",
    "Given",
    "Params",
    "Problem",
    "PruneParams",
    "Ranked",
    "Ranks",
    "Rows",
    "Settings",
    "StaticParams",
    "Stream",
    "TrainingTable",
    "as_ranked",
    "begin_tree",
    "column_at",
    "constrained",
    "count_features",
    "cpu_grower",
    "densify",
    "describe_groups",
    "describe_on_host",
    "described",
    "grow_slice",
    "grow_tree",
    "is_present",
    "padded_rows",
    "pose",
    "rank",
    "resolve",
    "void_unless",
    "with_thresholds",
]
