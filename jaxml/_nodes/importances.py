"""What each split gains, and the importances that follow. All take NumPy arrays too."""

from jax import Array
from jaxtyping import Float

from jaxml._nodes.table import Tree
from jaxml._numerics import divide, flushed, namespace, ordered_sum, product, segment_sum

SLACK = 1 + 2.0**-30
"""Gains are differences of rounded numbers. Those within this ratio count as equal."""


def costs(tree: Tree) -> Float[Array, " nodes"]:
    """Each node's impurity times its share of the weight."""
    share = flushed(divide(tree.weight, tree.weight[0]))
    return flushed(product(share, tree.impurity.astype("float64")))


def split_costs(tree: Tree) -> Float[Array, " nodes"]:
    cost = costs(tree)
    return cost.take(tree.left, mode="clip") + cost.take(tree.left + 1, mode="clip")


def gains(tree: Tree) -> Float[Array, " nodes"]:
    """The weighted impurity decrease of each split. It is zero at leaves and if only rounding."""
    cost = costs(tree)
    gain = flushed(cost - split_costs(tree))
    return namespace(gain).where((tree.left > 0) & (gain * 2.0**46 > abs(cost)), gain, 0.0)


def normalised(x: Float[Array, " features"]) -> Float[Array, " features"]:
    return flushed(divide(x, ordered_sum(x)))


def importances_of(tree: Tree) -> Float[Array, " features"]:
    return normalised(segment_sum(gains(tree), tree.feature, tree.n_features))
