"""Critical-value pruning, on the scores recorded while growing."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxml._nodes import SLACK, Tree, gains, split_costs
from jaxml._numerics import divide, from_key, signed_key, take
from jaxml.tree._pruning.passes import nodes_of, rebuild, upward


def _ascending(tree: Tree, score: Float[Array, " nodes"]) -> Float[Array, " nodes"]:
    """The splits' scores in order, followed by infinities."""
    return from_key(jnp.sort(signed_key(jnp.where(tree.left > 0, score, jnp.inf))))


@jax.jit
def collapse(tree: Tree, fraction: Float[Array, ""]) -> Tree:
    gain, n_splits = gains(tree), (tree.left > 0).sum()
    critical = take(
        _ascending(tree, gain), n_splits - jnp.ceil(n_splits * fraction).astype(jnp.int64)
    )
    reaches = (tree.left > 0) & (gain * SLACK >= critical)
    return rebuild(tree, upward(tree, lambda node, a, b: take(reaches, node) | a | b, reaches))


@jax.jit
def graft(tree: Tree, fraction: Float[Array, ""]) -> Tree:
    score = divide(split_costs(tree), divide(tree.weight, tree.weight[0]))
    split, n_splits = tree.left > 0, (tree.left > 0).sum()
    index = jnp.minimum(jnp.round(n_splits * fraction).astype(jnp.int64), n_splits - 1)
    over = score > take(_ascending(tree, score), index) * SLACK

    def choose(node: Array, left: Array, right: Array) -> Array:
        lower = score[left] * SLACK < score[right]
        branch = jnp.where(~split[right] | (split[left] & lower), left, right)
        return jnp.where(take(over, node), branch, node)

    return rebuild(tree, split, upward(tree, choose, nodes_of(tree)))
