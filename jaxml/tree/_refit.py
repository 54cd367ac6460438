"""Recomputing a tree's nodes from rows, keeping its splits."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxml._arrays.exact import SMALLEST_NORMAL
from jaxml._arrays.runs import Rows
from jaxml._arrays.segments import Segments
from jaxml.criteria import Criterion
from jaxml.criteria._checks import layout_of
from jaxml.tree._prediction import advance_in, as_stack, leaves_of
from jaxml.tree._summary import describe, summarise
from jaxml.tree._table import Tree


class Sample(NamedTuple):
    X: Array
    y: Array
    weight: Float[Array, " rows"]


@partial(jax.jit, static_argnames=("criterion", "first_seen", "keep_leaves"))
def refit(
    tree: Tree, sample: Sample, criterion: Criterion, first_seen: bool, keep_leaves: bool
) -> Tree:
    """Count the rows into the nodes again. With `keep_leaves`, leaves predict as before."""
    n_slots, layout = len(tree.left), layout_of(criterion, sample.y.shape[1:])
    rows = Rows(jnp.arange(len(sample.y), dtype=jnp.int32), sample.y, sample.weight)
    advance = advance_in(tree, sample.X)

    def one_level(level: Array, state: tuple[Tree, Array]) -> tuple[Tree, Array]:
        new, node = state
        here = (tree.depth[node] == level) & (rows.weight >= SMALLEST_NORMAL)
        groups = Segments(rows, jnp.where(here, node, n_slots), n_slots)
        size = jnp.zeros(n_slots, jnp.int32).at[groups.segment].add(1, mode="drop")
        found = describe(groups, summarise(groups, size, criterion, layout), criterion, first_seen)
        predicts = (size > 0) & ((tree.left > 0) | (not keep_leaves))
        new = new.replace(
            value=jnp.where(predicts[:, None], found.value, new.value),
            label=jnp.where(predicts, found.label, new.label),
            impurity=jnp.where(size > 0, found.impurity, new.impurity),
            weight=jnp.where(size > 0, found.weight, new.weight),
            n_rows=new.n_rows + size,
        )
        return new, advance(node)

    blank = {name: jnp.zeros_like(getattr(tree, name)) for name in ("impurity", "weight", "n_rows")}
    state = tree.replace(**blank), jnp.zeros_like(rows.number)
    return lax.fori_loop(jnp.int32(0), tree.depth.max() + 1, one_level, state)[0]


@jax.jit
def fit_linear_leaves(tree: Tree, sample: Sample, alpha: Float[Array, ""]) -> Tree:
    """Give each leaf a ridge regression on the numeric columns.

    The penalty is `alpha` times the squared slopes, with columns scaled to unit variance over
    all rows and weights to a mean of 1. A missing value counts as its leaf's mean.
    """
    X, y, weight = sample
    leaf = leaves_of(as_stack(tree), None, X, len(X), "tiled")[0]
    by_leaf = partial(jax.ops.segment_sum, segment_ids=leaf, num_segments=len(tree.left))
    weight = weight / weight.max()
    weight = (weight * (weight > 0).sum() / weight.sum())[:, None]

    numeric = (
        jnp.ones(X.shape[1], bool).at[jnp.array([c for c, _ in tree.categories], int)].set(False)
    )
    known = jnp.isfinite(X) & numeric & (weight > 0)
    X, present = jnp.where(known, X, 0).astype(jnp.float64), known * weight
    centre = by_leaf(present * X) / jnp.maximum(by_leaf(present), 1e-300)
    total = jnp.maximum(present.sum(0), 1e-300)
    spread = jnp.sqrt((present * (X - (present * X).sum(0) / total) ** 2).sum(0) / total)
    varies = jnp.where(known, X, -jnp.inf).max(0) > jnp.where(known, X, jnp.inf).min(0)
    scale = jnp.where(varies, 1 / spread, 0.0)

    Z = known * (X - centre[leaf]) * scale
    gram = lax.map(lambda column: by_leaf(weight * column[:, None] * Z), Z.T).transpose(1, 0, 2)
    residual = jnp.where(weight > 0, y - tree.value[leaf], 0.0)
    moment = by_leaf((weight * Z)[:, :, None] * residual[:, None, :])
    slope = jnp.linalg.solve(gram + alpha * jnp.eye(X.shape[1]), moment) * scale[:, None]
    return tree.replace(centre=centre, slope=slope)
