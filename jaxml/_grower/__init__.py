"""The one tree grower, with a form for CPUs and a form for GPUs. Start at `grow.py`."""

from jaxml._grower.cpu.presorted import n_columns
from jaxml._grower.frontier import Ranks, Rows
from jaxml._grower.gpu.tile import features_at_once
from jaxml._grower.grow import blank_for, grow_tree
from jaxml._grower.params import Limits, Rules, Settings, Style, count_features, resolve
from jaxml._grower.problem import MAX_LEVELS, check_size, described, pose
from jaxml._grower.ranks import rank, rank_on_host
from jaxml._grower.rules import Stream, columns_of
from jaxml._grower.segments import Segments
from jaxml._grower.statistics import describe, summarise

__all__ = [
    "MAX_LEVELS",
    "Limits",
    "Ranks",
    "Rows",
    "Rules",
    "Segments",
    "Settings",
    "Stream",
    "Style",
    "blank_for",
    "check_size",
    "columns_of",
    "count_features",
    "describe",
    "described",
    "features_at_once",
    "grow_tree",
    "n_columns",
    "pose",
    "rank",
    "rank_on_host",
    "resolve",
    "summarise",
]
