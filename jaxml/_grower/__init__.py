"""The one tree grower, with a form for CPUs and a form for GPUs. Start at `grow.py`."""

from jaxml._grower.gpu.breadth_first import gpu_bytes_per_tree
from jaxml._grower.gpu.segments import Segments
from jaxml._grower.grow import cpu_grower, grow_tree
from jaxml._grower.params import (
    Params,
    PruneParams,
    Settings,
    StaticParams,
    count_features,
    resolve,
)
from jaxml._grower.problem import (
    MAX_LEVELS,
    MEMORY_ADVICE,
    Problem,
    described,
    padded_rows,
    pose,
    rank_for,
)
from jaxml._grower.ranks import Ranks, rank
from jaxml._grower.rules import Stream, column_at, is_present
from jaxml._grower.statistics import Rows, describe, summarise

__all__ = [
    "MAX_LEVELS",
    "MEMORY_ADVICE",
    "Params",
    "Problem",
    "PruneParams",
    "Ranks",
    "Rows",
    "Segments",
    "Settings",
    "StaticParams",
    "Stream",
    "column_at",
    "count_features",
    "cpu_grower",
    "describe",
    "described",
    "gpu_bytes_per_tree",
    "grow_tree",
    "is_present",
    "padded_rows",
    "pose",
    "rank",
    "rank_for",
    "resolve",
    "summarise",
]
