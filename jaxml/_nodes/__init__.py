"""The node table, its compact form on the host, and walking it."""

from jaxml._nodes.compact import (
    capacity_for,
    cut_at_depth,
    decision_path,
    divide_trees,
    join_slices,
    keep_nodes,
    stack,
    trim,
    unstack,
)
from jaxml._nodes.held import HeldTrees
from jaxml._nodes.importances import SLACK, costs, gains, importances_of, normalised, split_costs
from jaxml._nodes.packed import pack_trees, unpack_trees
from jaxml._nodes.single import Rounding, rounding_of
from jaxml._nodes.sparse import (
    SparseTable,
    compacted,
    dense,
    expanded,
    left_levels,
    with_categories,
)
from jaxml._nodes.table import (
    NODE_FIELDS,
    SPLIT_FIELDS,
    Categories,
    Tree,
    blank_tree,
    level_counts,
    map_nodes,
    node_arrays,
    number_children,
    resized,
    with_unseen_as_missing,
    zero_unless,
)
from jaxml._nodes.walk import advance_in, as_stack, leaf_values, leaves_in, leaves_of, sum_in_order
from jaxml._nodes.walk_host import prepare_walk

__all__ = [
    "NODE_FIELDS",
    "SLACK",
    "SPLIT_FIELDS",
    "Categories",
    "HeldTrees",
    "Rounding",
    "SparseTable",
    "Tree",
    "advance_in",
    "as_stack",
    "blank_tree",
    "capacity_for",
    "compacted",
    "costs",
    "cut_at_depth",
    "decision_path",
    "dense",
    "divide_trees",
    "expanded",
    "gains",
    "importances_of",
    "join_slices",
    "keep_nodes",
    "leaf_values",
    "leaves_in",
    "leaves_of",
    "left_levels",
    "level_counts",
    "map_nodes",
    "node_arrays",
    "normalised",
    "number_children",
    "pack_trees",
    "prepare_walk",
    "resized",
    "rounding_of",
    "split_costs",
    "stack",
    "sum_in_order",
    "trim",
    "unpack_trees",
    "unstack",
    "with_categories",
    "with_unseen_as_missing",
    "zero_unless",
]
