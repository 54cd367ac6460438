"""From frames to arrays: what a column is, levels, dates, targets and weights."""

from jaxml._data.columns import Columns, Table, goes_by_keys, is_frame, learn_columns, refuse_values
from jaxml._data.flags import flag_names, flag_owners, medians_of, redundant_sums, with_flags
from jaxml._data.kinds import Words, as_numbers, decide, looks_like_an_id, looks_like_free_text
from jaxml._data.levels import find, levels_of
from jaxml._data.notation import Notation, date_formats, looks_like_a_number
from jaxml._data.outputs import by_output, learn_outputs, likeliest, output_weights, side_by_side
from jaxml._data.smoothing import choose_smoothing
from jaxml._data.targets import (
    class_weights,
    hold_out,
    learn_labels,
    place_labels,
    read_labels,
    read_targets,
    read_weights,
)
from jaxml._data.values import Frame, Values, as_objects, from_array

__all__ = [
    "Columns",
    "Frame",
    "Notation",
    "Table",
    "Values",
    "Words",
    "as_numbers",
    "as_objects",
    "by_output",
    "choose_smoothing",
    "class_weights",
    "date_formats",
    "decide",
    "find",
    "flag_names",
    "flag_owners",
    "from_array",
    "goes_by_keys",
    "hold_out",
    "is_frame",
    "learn_columns",
    "learn_labels",
    "learn_outputs",
    "levels_of",
    "likeliest",
    "looks_like_a_number",
    "looks_like_an_id",
    "looks_like_free_text",
    "medians_of",
    "output_weights",
    "place_labels",
    "read_labels",
    "read_targets",
    "read_weights",
    "redundant_sums",
    "refuse_values",
    "side_by_side",
    "with_flags",
]
