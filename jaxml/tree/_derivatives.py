"""Derivatives of a fitted tree, with its splits held fixed.

The grower adds up integers, which have none. So under differentiation, and only then, each node
is described again from its rows in floating point.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxml._grower import Given, Problem, Ranked, is_present
from jaxml._nodes import Tree, as_stack, leaves_of, zero_unless
from jaxml._numerics import (
    derived_from,
    differentiable,
    exponent,
    held_fixed,
    is_traced,
    power_of_two,
    take,
)
from jaxml.criteria import ClassCriterion, Summary, with_fields
from jaxml.tree._pruning.passes import downward, nodes_of


def with_derivatives(problem: Problem, tree: Tree, counts: Int[Array, " rows"] | int = 1) -> Tree:
    """The same tree. Its rows' weights were the given ones times `counts`."""
    if not is_traced(problem.given):
        return tree

    keys, leaf_keys = _keys(held_fixed(tree), problem.X)

    # One field at a time, so that an infinite slope of an impurity cannot spoil a value's.
    def field(name: str) -> Array:
        describe = partial(_describe, name, problem.settings.static.criterion)
        return derived_from(describe, getattr(tree, name), keys, leaf_keys, counts, problem.given)

    return tree.replace(**{name: field(name) for name in ("value", "impurity", "weight")})


@jax.jit
def _keys(tree: Tree, X: Ranked) -> tuple[Int[Array, " nodes"], Int[Array, " rows"]]:
    """`depth << 32 | start` of each node, and of each row's leaf. The nodes' keys ascend.

    With the rows in the order of their leaves, each node owns the run from its `start` on.
    """

    def first_row(node: Array, parents: Array) -> Array:
        return parents + jnp.where(node % 2 == 0, take(tree.n_rows, node - 1), 0)

    start = downward(tree, first_row, jnp.zeros_like(tree.n_rows))
    keys = jnp.where(
        nodes_of(tree) < tree.n_nodes, tree.depth.astype(jnp.int64) << 32 | start, 2**62
    )
    return keys, keys[leaves_of(as_stack(tree), X.table(), "gpu")[0]]


@partial(jax.jit, static_argnums=(0, 1))
def _describe(
    name: str, static: Any, keys: Array, leaf_keys: Array, counts: Any, given: Given
) -> Array:
    y = given.y
    if not isinstance(with_fields(static, given.fields), ClassCriterion):
        y = y.astype(jnp.float64).reshape(len(y), -1)
    given = Given(y, counts * given.weight.astype(jnp.float64), given.fields)
    by_level = differentiable(partial(_describe_level, name, static), summed=True)
    return by_level((leaf_keys.max() >> 32) + 1, keys, leaf_keys, given)


def _describe_level(
    name: str,
    static: Any,
    level: Int[Array, ""],
    keys: Int[Array, " nodes"],
    leaf_keys: Int[Array, " rows"],
    given: Given,
) -> Float[Array, "nodes ..."]:
    """One field of the nodes at this depth, and zero for the others."""
    (y, weight, fields), n_slots = given, len(keys)
    criterion, depth = with_fields(static, fields), jnp.minimum(level, leaf_keys.max() >> 32)
    first, inside = jnp.searchsorted(keys, depth << 32), leaf_keys >> 32 >= depth
    node = jnp.searchsorted(keys, depth << 32 | leaf_keys & 2**32 - 1, side="right") - 1
    # Whatever is left out stands in for a part of the first node, so that it computes no NaN.
    node, weight = jnp.where(inside, node, first), jnp.where(inside, weight, 0.0)
    present = jnp.where(is_present(weight), node, n_slots)
    low, high, heaviest = (
        reduce(values, present, n_slots + 1)
        for reduce, values in [
            (jax.ops.segment_min, jnp.nan_to_num(y)),
            (jax.ops.segment_max, jnp.nan_to_num(y)),
            (jax.ops.segment_max, weight),
        ]
    )
    y = jnp.where((inside & jnp.isfinite(y).T).T, y, low[node])
    unit = power_of_two(exponent(heaviest))
    weight = weight / unit[node]
    amounts = weight[:, None] * jax.vmap(criterion.statistics)(y, low[node], high[node])
    total, sums = (jax.ops.segment_sum(terms, node, n_slots + 1) for terms in (weight, amounts))
    slots = jnp.where(keys >> 32 == depth, jnp.arange(n_slots), first)
    nodes = take(Summary(total, sums, low, high, unit), slots)
    found = (
        nodes.weight * nodes.unit if name == "weight" else jax.vmap(getattr(criterion, name))(nodes)
    )
    return zero_unless(keys >> 32 == level, found.astype(jnp.float64))
