"""The node table, and the traced code that walks it and explains it."""

from jaxml._nodes.block_keys import SparseRows
from jaxml._nodes.routes import (
    COUNT_SHIFT,
    LEAF,
    LevelTables,
    Routes,
    keys_of,
    records_of,
    routes_of,
)
from jaxml._nodes.shap import (
    SHAP_ROWS,
    Paths,
    Quadrature,
    ShapSizes,
    add_leaves,
    add_up_shap,
    new_shap_memory,
)
from jaxml._nodes.table import (
    SLACK,
    SPLIT_FIELDS,
    AnyTree,
    Categories,
    Nodes,
    SparseTable,
    Tree,
    blank_tree,
    costs,
    dense,
    expanded,
    flipped_levels,
    gains,
    importances_of,
    left_levels,
    level_counts,
    map_nodes,
    node_arrays,
    normalised,
    number_children,
    resized,
    split_costs,
    with_unseen_as_missing,
    zero_unless,
)
from jaxml._nodes.walk import (
    WalkSizes,
    add_trees,
    as_stack,
    descend,
    leaf_values,
    leaves_of,
    new_walk_memory,
    stepper,
    sum_in_order,
    walk_rows,
)
