"""The one tree grower, with a form for CPUs and a form for GPUs. Start at `grow.py`."""

from jaxml._grower.cpu.depth_first import grow_nodes, is_finished, is_too_deep
from jaxml._grower.cpu.memory import Capacity, Input, class_slots, new_memory
from jaxml._grower.cpu.output import Output, Status, assemble
from jaxml._grower.gpu.medians import describe_groups
from jaxml._grower.gpu.queue import Shared
from jaxml._grower.gpu.sizes import QueueSizes, bytes_of, sizes_for
from jaxml._grower.gpu.state import empty_queue
from jaxml._grower.literal import LITERAL_MISSING, have_literal_ranks, literal_rank
from jaxml._grower.packing import MAX_COLUMNS, Packing
from jaxml._grower.params import (
    KEYWORDS,
    MOST_WHOLE_WEIGHT,
    UNLIMITED,
    Params,
    PruneParams,
    Settings,
    StaticParams,
    count_features,
    resolve,
)
from jaxml._grower.ranks import (
    MAX_CELLS,
    MAX_LEVELS,
    MAX_ROWS,
    Ranks,
    SparseColumns,
    TableFacts,
    rank_table,
    ranked_values,
)
from jaxml._grower.rules import column_at, is_present
from jaxml._grower.sampling import (
    MAX_DRAWS,
    MAX_TREES,
    Bootstrap,
    Population,
    as_indices,
    count_draws,
    most_rows_drawn,
    number_groups,
    tree_seed,
    tree_seeds,
)
from jaxml._grower.statistics import Description, Rows
from jaxml._grower.traced import Slice, grow_slice, grow_tree
