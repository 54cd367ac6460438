"""Reduced-error pruning: one pass over the rows for each level, from the deepest up."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax import Array
from jaxtyping import Float, Int

from jaxml._nodes import Tree, advance_in, leaves_in
from jaxml._numerics import (
    count,
    exponent,
    flushed,
    namespace,
    ordered_sum,
    power_of_two,
    product,
    segment_sum,
    take,
)
from jaxml._runtime import while_loop
from jaxml.tree._pruning.passes import nodes_of, parents, rebuild
from jaxml.tree._pruning.refit import Sample


def _errors(tree: Tree, sample: Sample) -> Callable[[Int[Array, " rows"]], Float[Array, " rows"]]:
    """A function from the node that predicts each row to the row's weighted error."""
    xp = namespace(sample.weight)
    weight = flushed(sample.weight * power_of_two(-exponent(sample.weight.max(keepdims=True))))

    def error(node: Array) -> Array:
        if tree.classifier:
            return xp.where(tree.label[node] != sample.y, weight, 0.0)
        miss = sample.y - tree.value[node]
        square = ordered_sum(flushed(product(miss, miss)))
        return xp.where(weight > 0, flushed(product(weight, square)), 0.0)

    return error


def errors_of(tree: Tree, sample: Sample) -> Float[Any, " rows"]:
    """Each row's error in a compact tree, in a unit that depends on the rows alone."""
    return _errors(tree, sample)(leaves_in(tree, sample.X))


def _no_worse(a: Array, b: Array, node: Array, n_slots: int) -> Array:
    """Whether the errors `a` of each node's rows sum to no more than `b`, but for rounding."""
    difference = flushed(a - b)
    return (
        segment_sum(difference, node, n_slots)
        <= segment_sum(abs(difference), node, n_slots) * 2.0**-36
    )


def _repeat(n: Array, body: Callable[[Array, Any], Any], state: Any) -> Any:
    return while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, body(*s)), (0 * n, state))[1]


def prune(tree: Tree, sample: Sample, graft: bool) -> Tree:
    xp = namespace(sample.weight)
    advance, error, parent = advance_in(tree, sample.X), _errors(tree, sample), parents(tree)
    nodes, n_slots, deepest = nodes_of(tree), len(tree.left), tree.depth.max()

    def reach(stand_in: Int[Array, " nodes"], start: Int[Array, " rows"]) -> Int[Array, " rows"]:
        """Each row's leaf below `start`, with every child replaced by its stand-in."""
        return while_loop(lambda n: xp.any(tree.left[n] > 0), lambda n: stand_in[advance(n)], start)

    def climb(step: Array, below: Array) -> tuple[Array, Array, Array]:
        """(each row's node, that node if it is a split of this step's level, those splits)."""
        level = deepest - 1 - step
        here = (tree.depth[below] > level) & (sample.weight > 0)
        node = xp.where(here, parent[below], below)
        return node, xp.where(here, node, n_slots), (tree.depth == level) & (tree.left > 0)

    def collapse(step: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        below, current, keep = state
        node, segment, splits = climb(step, below)
        cut = splits & _no_worse(error(node), current, segment, n_slots)
        return node, xp.where(cut[node], error(node), current), keep & ~cut

    def replace(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        below, stand_in = state
        node, segment, splits = climb(step, below)
        went_right = below != tree.left[node]
        branches = take(stand_in, tree.left), take(stand_in, tree.left + 1)
        left, right = (error(reach(stand_in, branch[node])) for branch in branches)
        own = xp.where(went_right, right, left)
        no_worse = partial(_no_worse, node=segment, n_slots=n_slots)
        better = xp.where(no_worse(right, left), branches[1], branches[0])
        chosen = xp.where(no_worse(left, own) | no_worse(right, own), better, nodes)
        for side, branch in (went_right, branches[1]), (~went_right, branches[0]):
            others = count(segment, n_slots, ~side)
            chosen = xp.where(others == 0, branch, chosen)
        return node, xp.where(splits, chosen, stand_in)

    leaf = reach(nodes, xp.zeros(len(sample.X), "int32"))
    if graft:
        stand_in = _repeat(deepest - 1, replace, (leaf, nodes))[1]
        return rebuild(tree, tree.left > 0, stand_in)
    return rebuild(tree, _repeat(deepest, collapse, (leaf, error(leaf), tree.left > 0))[2])
