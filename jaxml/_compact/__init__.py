"""Trees as the host holds them: NumPy arrays of just the nodes in use."""

from jaxml._compact.rounding import Rounding, rounding_of
from jaxml._compact.routes import (
    advance_in,
    host_routes,
    leaf_table,
    leaves_below,
    leaves_in,
    usual_routes,
)
from jaxml._compact.tree import CompactTree, capacity_for, divide_trees, join_slices, stack, unstack
