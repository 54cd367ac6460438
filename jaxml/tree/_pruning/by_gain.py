"""Rules that cut a grown tree back by its splits' gains."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxml._grower import PruneParams
from jaxml._nodes import SLACK, Tree, blank_tree, gains, keep_nodes, pad, trim
from jaxml._numerics import divide, product, segment_sum, signed_key, take
from jaxml._runtime import Program
from jaxml.tree._pruning.passes import downward, nodes_of, parents, rebuild, upward


@jax.jit
def cut_back(tree: Tree, pruning: PruneParams) -> Tree:
    if pruning.min_impurity_decrease is not None:
        tree = rebuild(tree, gains(tree) * SLACK >= pruning.min_impurity_decrease)
    if pruning.max_leaf_nodes is not None:
        tree = rebuild(tree, _best_first(tree, pruning.max_leaf_nodes - 1))
    if pruning.ccp_alpha is not None:
        margin = gains(tree) - product(SLACK, pruning.ccp_alpha)
        tree = rebuild(tree, (_surplus(tree, margin) > 0) | (pruning.ccp_alpha == 0))
    return tree


_CUT_BACK = Program(cut_back, about="pruning")


def cut_back_on_host(tree: Tree, pruning: PruneParams) -> Tree:
    """`cut_back` for a compact tree, by a program that knows nothing of its width."""
    if not jax.tree.leaves(pruning):
        return tree
    # Only the shape and the costs go in, and each node's label is its number.
    bare = blank_tree(len(tree.left), 0, 0, np.zeros).replace(
        **{
            name: getattr(tree, name) for name in ("left", "depth", "weight", "impurity", "n_nodes")
        },
        label=np.arange(len(tree.left), dtype=np.int32),
    )
    kept = trim(_CUT_BACK(pad(bare), pruning))
    return keep_nodes(tree, kept.label, kept.left > 0)


def _best_first(tree: Tree, n_splits: Array) -> Bool[Array, " nodes"]:
    """The splits made by always splitting the leaf that gains most, the first on a tie.

    A split is reached no sooner than the worst one on its path. Each round takes all those
    whose worst is better than the one at which the budget ends, and then that one.
    """
    nodes, never = nodes_of(tree), len(tree.left)
    order = lax.sort((-signed_key(gains(tree)), nodes), num_keys=1, is_stable=True)[1]
    place = jnp.where(tree.left > 0, jnp.zeros_like(nodes).at[order].set(nodes), never)

    def unfinished(taken: Array) -> Array:
        return taken.sum() < jnp.minimum(n_splits, (tree.left > 0).sum())

    def take_more(taken: Array) -> Array:
        own = jnp.where(taken, -1, place)
        worst = downward(tree, lambda node, above: jnp.maximum(take(own, node), above), own)
        reached = jnp.zeros(never + 1, jnp.int32).at[jnp.where(taken, never, worst)].add(1)
        last = (jnp.cumsum(reached[:-1]) < n_splits - taken.sum()).sum()
        return (tree.left > 0) & ((worst < last) | (place == last))

    return lax.while_loop(unfinished, take_more, jnp.zeros(never, bool))


def _surplus(
    tree: Tree, margin: Float[Array, " nodes"], joined: Bool[Array, " nodes"] | None = None
) -> Float[Array, " nodes"]:
    """The highest sum of margins of any subtree that starts at each split.

    Only splits that are `joined` to their parents count for them.
    """

    def best(node: Array, left: Array, right: Array) -> Array:
        if joined is not None:
            child = take(tree.left, node)
            left, right = left * take(joined, child), right * take(joined, child + 1)
        return take(margin, node) + (jnp.maximum(left, 0.0) + jnp.maximum(right, 0.0))

    return upward(tree, best, jnp.zeros_like(margin))


def collapse_points(tree: Tree) -> Float[Array, " nodes"]:
    """The least cost-complexity penalty at which each split is pruned.

    Splits that go together form a connected block, and go at its mean gain. Starting from one
    block, each round prunes every block at its own mean; what falls off is a new block.
    """
    nodes, gain, split = nodes_of(tree), gains(tree), tree.left > 0

    def divide_blocks(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        joined = state[0]
        head = downward(tree, lambda node, above: jnp.where(take(joined, node), above, node), nodes)
        size = jax.ops.segment_sum(split.astype(jnp.int32), head, len(nodes))
        mean = divide(segment_sum(gain, head, len(nodes)), size.astype(jnp.float64))[head]
        falls = joined & (_surplus(tree, gain - product(1 - 2.0**-40, mean), joined) < 0)
        fallen = downward(
            tree, lambda node, above: take(joined, node) & (above | take(falls, node)), falls
        )
        # Only the topmost falling splits start blocks; the rest are judged again within those.
        tops = falls & ~fallen[parent]
        return joined & ~tops, mean, tops.any()

    parent = parents(tree)
    state = split & (nodes > 0), jnp.zeros_like(gain), jnp.bool_(True)
    return lax.while_loop(lambda s: s[2], divide_blocks, state)[1]
