"""Rules that cut a tree back by the scores that were recorded while it grew."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float, Int

from jaxml._grower import PruneParams
from jaxml._kernel import while_loop
from jaxml._nodes import SLACK, AnyTree, Nodes, costs, gains, split_costs
from jaxml._numerics import (
    AnyArray,
    count,
    divide,
    from_key,
    namespace,
    product,
    running_sum,
    scattered,
    segment_sum,
    signed_key,
    take,
)
from jaxml._pruning.passes import downward, nodes_of, parents, pruned, upward


class PruningPath(NamedTuple):
    """The first `length` entries are the path; the last of them repeats to fill the arrays."""

    ccp_alphas: Float[Array, " steps"]
    impurities: Float[Array, " steps"]
    length: Int[Array, ""]


def cut_back(tree: AnyTree, pruning: PruneParams) -> AnyTree:
    if pruning.min_impurity_decrease is not None:
        tree = pruned(tree, gains(tree) * SLACK >= pruning.min_impurity_decrease)
    if pruning.max_leaf_nodes is not None:
        tree = pruned(tree, _best_first(tree, pruning.max_leaf_nodes - 1))
    if pruning.ccp_alpha is not None:
        margin = gains(tree) - product(SLACK, pruning.ccp_alpha)
        tree = pruned(tree, (_surplus(tree, margin) > 0) | (pruning.ccp_alpha == 0))
    if pruning.max_nodes is not None:
        tree = pruned(tree, tree.left + 1 < pruning.max_nodes)
    return tree


def _best_first(tree: Nodes, n_splits: Array) -> Bool[Array, " nodes"]:
    """The splits made by always splitting the leaf that gains most, the first on a tie.

    A split is reached no sooner than the worst one on its path. Each round takes all those
    whose worst is better than the one at which the budget ends, and then that one.
    """
    xp, nodes, never = namespace(tree.left), nodes_of(tree), len(tree.left)
    order = xp.argsort(-signed_key(gains(tree)), stable=True)
    place = xp.where(tree.left > 0, scattered(never, order, nodes), never)

    def unfinished(taken: Array) -> Array:
        return taken.sum() < xp.minimum(n_splits, (tree.left > 0).sum())

    def take_more(taken: Array) -> Array:
        own = xp.where(taken, -1, place)
        worst = downward(tree, lambda node, above: xp.maximum(take(own, node), above), own)
        reached = count(xp.where(taken, never, worst), never)
        last = (xp.cumsum(reached) < n_splits - taken.sum()).sum()
        return (tree.left > 0) & ((worst < last) | (place == last))

    return while_loop(unfinished, take_more, xp.zeros(never, bool))


def _surplus(
    tree: Nodes, margin: Float[Array, " nodes"], joined: Bool[Array, " nodes"] | None = None
) -> Float[Array, " nodes"]:
    """The highest sum of margins of any subtree that starts at each split.

    Only splits that are `joined` to their parents count for them.
    """
    xp = namespace(margin)

    def best(node: Array, left: Array, right: Array) -> Array:
        if joined is not None:
            child = take(tree.left, node)
            left, right = left * take(joined, child), right * take(joined, child + 1)
        return take(margin, node) + (xp.maximum(left, 0.0) + xp.maximum(right, 0.0))

    return upward(tree, best, xp.zeros_like(margin))


def collapse_points(tree: Nodes) -> Float[Array, " nodes"]:
    """The least cost-complexity penalty at which each split is pruned.

    Splits that go together form a connected block, and go at its mean gain. Starting from one
    block, each round prunes every block at its own mean; what falls off is a new block.
    """
    xp, nodes, gain, split = namespace(tree.left), nodes_of(tree), gains(tree), tree.left > 0

    def divide_blocks(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        joined = state[0]
        head = downward(tree, lambda node, above: xp.where(take(joined, node), above, node), nodes)
        size = count(head, len(nodes), split)
        mean = divide(segment_sum(gain, head, len(nodes)), size.astype(xp.float64))[head]
        falls = joined & (_surplus(tree, gain - product(1 - 2.0**-40, mean), joined) < 0)
        fallen = downward(
            tree, lambda node, above: take(joined, node) & (above | take(falls, node)), falls
        )
        # Only the topmost falling splits start blocks; the rest are judged again within those.
        tops = falls & ~fallen[parent]
        return joined & ~tops, mean, tops.any()

    parent = parents(tree)
    state = split & (nodes > 0), xp.zeros_like(gain), xp.asarray(True)
    return while_loop(lambda s: s[2], divide_blocks, state)[1]


def path_of(tree: Nodes) -> PruningPath:
    xp, split = namespace(tree.left), tree.left > 0
    alpha = xp.where(split, collapse_points(tree), xp.inf)
    order = xp.argsort(signed_key(alpha), stable=True)
    unpruned = segment_sum(costs(tree), split.astype("int32"), 1)
    impurity = unpruned + running_sum(xp.pad(gains(tree)[order], (1, 0)))
    alpha = xp.pad(alpha[order], (1, 0))
    # Of penalties that are equal but for rounding, the last stands for all.
    listed = xp.isfinite(alpha) & (xp.append(alpha[1:], xp.inf) > alpha * SLACK)
    length, steps = listed.sum(dtype="int32"), xp.arange(len(tree.left) // 2 + 1)
    index = xp.argsort(~listed, stable=True)[xp.minimum(steps, length - 1)]
    return PruningPath(alpha[index], impurity[index], length)


def _ascending(tree: Nodes, score: Float[Array, " nodes"]) -> Float[Array, " nodes"]:
    """The splits' scores in order, followed by infinities."""
    xp = namespace(score)
    return from_key(xp.sort(signed_key(xp.where(tree.left > 0, score, xp.inf))))


def collapse_by_critical_value(tree: AnyTree, fraction: Float[AnyArray, ""]) -> AnyTree:
    xp, gain, n_splits = namespace(tree.left), gains(tree), (tree.left > 0).sum()
    critical = take(
        _ascending(tree, gain), n_splits - xp.ceil(n_splits * fraction).astype(xp.int64)
    )
    reaches = (tree.left > 0) & (gain * SLACK >= critical)
    return pruned(tree, upward(tree, lambda node, a, b: take(reaches, node) | a | b, reaches))


def graft_by_critical_value(tree: AnyTree, fraction: Float[AnyArray, ""]) -> AnyTree:
    score = divide(split_costs(tree), divide(tree.weight, tree.weight[0]))
    xp, split, n_splits = namespace(score), tree.left > 0, (tree.left > 0).sum()
    index = xp.minimum(xp.round(n_splits * fraction).astype(xp.int64), n_splits - 1)
    over = score > take(_ascending(tree, score), index) * SLACK

    def choose(node: Array, left: Array, right: Array) -> Array:
        lower = score[left] * SLACK < score[right]
        branch = xp.where(~split[right] | (split[left] & lower), left, right)
        return xp.where(take(over, node), branch, node)

    return pruned(tree, split, upward(tree, choose, nodes_of(tree)))
