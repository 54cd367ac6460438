"""From frames to arrays: what a column is, levels, dates, targets and weights."""

from jaxml._data.columns import (
    Columns,
    Table,
    learn_columns,
    looks_like_free_text,
    refuse_values,
)
from jaxml._data.targets import (
    class_weights,
    hold_out,
    learn_labels,
    place_labels,
    read_labels,
    read_targets,
    read_weights,
)
from jaxml._data.values import Frame, Values, is_missing

__all__ = [
    "Columns",
    "Frame",
    "Table",
    "Values",
    "class_weights",
    "hold_out",
    "is_missing",
    "learn_columns",
    "learn_labels",
    "looks_like_free_text",
    "place_labels",
    "read_labels",
    "read_targets",
    "read_weights",
    "refuse_values",
]
