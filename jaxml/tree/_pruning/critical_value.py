"""Critical-value pruning, on the scores recorded while growing."""

from typing import Any

from jax import Array
from jaxtyping import Float

from jaxml._nodes import SLACK, Tree, gains, split_costs
from jaxml._numerics import divide, from_key, namespace, signed_key, take
from jaxml.tree._pruning.passes import nodes_of, rebuild, upward


def _ascending(tree: Tree, score: Float[Array, " nodes"]) -> Float[Array, " nodes"]:
    """The splits' scores in order, followed by infinities."""
    xp = namespace(score)
    return from_key(xp.sort(signed_key(xp.where(tree.left > 0, score, xp.inf))))


def collapse(tree: Tree, fraction: Float[Any, ""]) -> Tree:
    xp, gain, n_splits = namespace(tree.left), gains(tree), (tree.left > 0).sum()
    critical = take(
        _ascending(tree, gain), n_splits - xp.ceil(n_splits * fraction).astype(xp.int64)
    )
    reaches = (tree.left > 0) & (gain * SLACK >= critical)
    return rebuild(tree, upward(tree, lambda node, a, b: take(reaches, node) | a | b, reaches))


def graft(tree: Tree, fraction: Float[Any, ""]) -> Tree:
    score = divide(split_costs(tree), divide(tree.weight, tree.weight[0]))
    xp, split, n_splits = namespace(score), tree.left > 0, (tree.left > 0).sum()
    index = xp.minimum(xp.round(n_splits * fraction).astype(xp.int64), n_splits - 1)
    over = score > take(_ascending(tree, score), index) * SLACK

    def choose(node: Array, left: Array, right: Array) -> Array:
        lower = score[left] * SLACK < score[right]
        branch = xp.where(~split[right] | (split[left] & lower), left, right)
        return xp.where(take(over, node), branch, node)

    return rebuild(tree, split, upward(tree, choose, nodes_of(tree)))
