"""From frames to arrays: what a column is, levels, dates, targets and weights."""

from jaxml._data.columns import Columns, Table, goes_by_keys, is_frame, learn_columns, refuse_values
from jaxml._data.flags import flag_names, flag_owners, medians_of, redundant_sums, with_flags
from jaxml._data.kinds import as_numbers, decide, looks_like_an_id, looks_like_free_text
from jaxml._data.levels import find, levels_of
from jaxml._data.notation import Notation, date_formats
from jaxml._data.numbers import looks_like_a_number
from jaxml._data.smoothing import choose_smoothing
from jaxml._data.targets import (
    by_output,
    class_weights,
    hold_out,
    learn_labels,
    learn_outputs,
    likeliest,
    output_weights,
    place_labels,
    read_labels,
    read_targets,
    read_weights,
    side_by_side,
    warn_of_a_column,
)
from jaxml._data.values import Frame, Spelling, Values, as_objects, from_array, name_among
from jaxml._data.words import Words
