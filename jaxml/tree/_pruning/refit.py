"""Recomputing a tree's nodes from rows, keeping its splits."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Shaped

from jaxml._grower import Rows, describe_groups, is_present
from jaxml._nodes import Tree, advance_in
from jaxml._numerics import count
from jaxml.criteria import Criterion, layout_of, static_and_fields, with_fields


class Sample(NamedTuple):
    X: Shaped[Any, "rows features"]
    y: Shaped[Any, "rows ..."]
    weight: Float[Any, " rows"]


def refit(
    tree: Tree, sample: Sample, criterion: Criterion, first_seen: bool, keep_leaves: bool
) -> Tree:
    """Count the rows into the nodes again. With `keep_leaves`, leaves predict as before."""
    return _refit(tree, sample, *static_and_fields(criterion), first_seen, keep_leaves)


@partial(jax.jit, static_argnames=("static", "first_seen", "keep_leaves"))
def _refit(
    tree: Tree, sample: Sample, static: Any, fields: Any, first_seen: bool, keep_leaves: bool
) -> Tree:
    n_slots, layout = len(tree.left), layout_of(static, sample.y.shape[1:])
    criterion = with_fields(static, fields)
    rows = Rows(jnp.arange(len(sample.y), dtype=jnp.int32), sample.y, sample.weight)
    advance = advance_in(tree, sample.X)

    def one_level(level: Array, state: tuple[Tree, Array]) -> tuple[Tree, Array]:
        new, node = state
        here = (tree.depth[node] == level) & is_present(rows.weight)
        group = jnp.where(here, node, n_slots)
        size = count(group, n_slots)
        found = describe_groups(rows, group, size, criterion, layout, first_seen)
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
