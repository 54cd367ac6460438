"""Pruning by the errors on some rows, and counting rows into a pruned tree again."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, Shaped

from jaxml._compact import CompactTree, advance_in, leaves_below, leaves_in
from jaxml._grower import Description, Rows, describe_groups, is_present
from jaxml._kernel import while_loop
from jaxml._nodes import AnyTree, Nodes, Tree
from jaxml._numerics import (
    AnyArray,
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
from jaxml._pruning.passes import nodes_of, parents, pruned
from jaxml.criteria import Blank, Criterion, layout_of, with_fields


class Sample(NamedTuple):
    X: Shaped[AnyArray, "rows features"]
    y: Shaped[AnyArray, "rows ..."]
    weight: Float[AnyArray, " rows"]


def _errors(tree: Nodes, sample: Sample) -> Callable[[AnyArray], Float[AnyArray, " rows"]]:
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


def errors_of(tree: CompactTree, sample: Sample) -> Float[AnyArray, " rows"]:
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


def prune_by_errors(tree: AnyTree, sample: Sample, graft: bool) -> AnyTree:
    """Reduced-error pruning: one pass over the rows for each level, from the deepest up."""
    xp = namespace(sample.weight)
    advance, error, parent = advance_in(tree, sample.X), _errors(tree, sample), parents(tree)
    nodes, n_slots, deepest = nodes_of(tree), len(tree.left), tree.depth.max()

    def reach(stand_in: Int[Array, " nodes"], start: Int[Array, " rows"]) -> Int[Array, " rows"]:
        """Each row's leaf below `start`, with every child replaced by its stand-in."""
        return leaves_below(tree, lambda *step: stand_in[advance(*step)], start)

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

    def replace(step: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        below, leaf, stand_in = state
        node, segment, splits = climb(step, below)
        went_right, here = below != tree.left[node], segment < n_slots
        branches = take(stand_in, tree.left), take(stand_in, tree.left + 1)
        other = xp.where(went_right, branches[0][node], branches[1][node])
        other_leaf = reach(stand_in, xp.where(here, other, leaf))
        own, across = error(leaf), error(other_leaf)
        left, right = xp.where(went_right, across, own), xp.where(went_right, own, across)
        no_worse = partial(_no_worse, node=segment, n_slots=n_slots)
        better = xp.where(no_worse(right, left), branches[1], branches[0])
        chosen = xp.where(no_worse(left, own) | no_worse(right, own), better, nodes)
        for side, branch in (went_right, branches[1]), (~went_right, branches[0]):
            others = count(segment, n_slots, ~side)
            chosen = xp.where(others == 0, branch, chosen)
        leaf = xp.where(chosen[node] == other, other_leaf, leaf)
        return node, leaf, xp.where(splits, chosen, stand_in)

    leaf = reach(nodes, xp.zeros(len(sample.X), "int32"))
    if graft:
        stand_in = _repeat(deepest - 1, replace, (leaf, leaf, nodes))[2]
        return pruned(tree, tree.left > 0, stand_in)
    return pruned(tree, _repeat(deepest, collapse, (leaf, error(leaf), tree.left > 0))[2])


def refit(
    tree: Tree, found: Description, n_rows: Int[AnyArray, " nodes"], keep_leaves: bool
) -> Tree:
    """After grafting, give the nodes what was `found` of the rows that now reach them.

    A node with no rows predicts as before, and so with `keep_leaves` does a leaf.
    """
    xp, predicts = namespace(n_rows), (n_rows > 0) & ((tree.left > 0) | (not keep_leaves))
    return tree.replace(
        value=xp.where(predicts[:, None], found.value, tree.value),
        label=xp.where(predicts, found.label, tree.label),
        impurity=found.impurity,
        weight=found.weight,
        n_rows=n_rows,
    )


@partial(jax.jit, static_argnames=("static", "first_seen"))
def describe_by_levels(
    tree: Tree, sample: Sample, static: Criterion | Blank, fields: Any, first_seen: bool
) -> tuple[Description, Int[Array, " nodes"]]:
    """What `refit` needs, by whole-array operations. It is zero for a node with no rows."""
    n_slots, layout = len(tree.left), layout_of(static, sample.y.shape[1:])
    criterion, advance = with_fields(static, fields), advance_in(tree, sample.X)
    rows = Rows(jnp.arange(len(sample.y), dtype=jnp.int32), sample.y, sample.weight)

    def add_level(level: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
        so_far, node = state
        group = jnp.where((tree.depth[node] == level) & is_present(rows.weight), node, n_slots)
        size = count(group, n_slots)
        found = describe_groups(rows, group, size, criterion, layout, first_seen), size
        so_far = jax.tree.map(lambda a, b: jnp.where(size > 0, a.T, b.T).T, found, so_far)
        return so_far, advance(node)

    like = Description._make(getattr(tree, name) for name in Description._fields), tree.n_rows
    state = jax.tree.map(jnp.zeros_like, (like, rows.number))
    return lax.fori_loop(jnp.int32(0), tree.depth.max() + 1, add_level, state)[0]
