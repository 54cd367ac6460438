"""Evaluating a function of (tree, rows) for every tree and row."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxml._runtime import Form, add, in_form, native, repeat, write

LANES = 32
"""On a CPU this many rows descend together, so that their loads overlap."""

Visit = Callable[[Any, Int[Array, ""], Int[Array, " rows"]], Array]
"""(data, tree, row numbers) -> a result for each row. Row numbers may run past the end."""


def _whole(visit: Visit, data: Any, n_trees: int, n_rows: int) -> Array:
    rows = jnp.arange(n_rows, dtype=jnp.int32)
    return jax.vmap(lambda tree: visit(data, tree, rows))(jnp.arange(n_trees, dtype=jnp.int32))


def _looped(
    visit: Visit, data: Any, n_trees: int, n_rows: int, n_live: Array, summed: bool
) -> Array:
    lanes = jnp.arange(LANES, dtype=jnp.int32)
    like = jax.eval_shape(visit, data, lanes[0], lanes)
    n_blocks = -(-n_rows // LANES)

    def fill(out: Array, data: Any, n_live: Array) -> Array:
        def one_tree(tree: Array, out: Array) -> Array:
            def one_block(block: Array, out: Array) -> Array:
                result = visit(
                    data, tree, block * LANES + jnp.arange(LANES, dtype=jnp.int32)
                ).ravel()
                return add(out, result, block) if summed else write(out, result, tree, block)

            return repeat(lax.div(n_live + LANES - 1, jnp.int32(LANES)), one_block, out)

        return repeat(jnp.int32(n_trees), one_tree, out)

    trees = () if summed else (n_trees,)
    out = jnp.zeros((*trees, n_blocks, like.size), like.dtype)
    out = native(fill)(out, data, jnp.asarray(n_live, jnp.int32))
    return lax.slice_in_dim(out.reshape(*trees, -1, *like.shape[1:]), 0, n_rows, axis=len(trees))


def for_each_tree(
    form: Form, visit: Visit, data: Any, n_trees: int, n_rows: int, n_live: Array
) -> Array:
    """Results of shape (trees, rows, ...). Those of rows from `n_live` on mean nothing."""
    return in_form(
        form,
        lambda: _looped(visit, data, n_trees, n_rows, n_live, summed=False),
        lambda: _whole(visit, data, n_trees, n_rows),
    )


def sum_in_order(terms: Float[Array, "trees ..."]) -> Float[Array, "..."]:
    return lax.scan(
        lambda total, term: (total + term, None), jnp.zeros_like(terms[0]), terms, unroll=8
    )[0]


def sum_over_trees(
    form: Form, visit: Visit, data: Any, n_trees: int, n_rows: int, n_live: Array
) -> Array:
    """The sum of `for_each_tree`, added tree by tree so that every device rounds alike."""
    return in_form(
        form,
        lambda: _looped(visit, data, n_trees, n_rows, n_live, summed=True),
        lambda: sum_in_order(_whole(visit, data, n_trees, n_rows)),
    )
