"""Evaluating a function of (tree, rows) for every tree and row."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from jaxml._arrays.forms import Form, in_form
from jaxml._arrays.native import native, read_block, repeat, write_block

LANES = 16
"""On a CPU this many rows descend together, so that their loads overlap."""

Visit = Callable[[Any, Int[Array, ""], Int[Array, " rows"]], Array]
"""(data, tree, row numbers) -> a result for each row. Row numbers may run past the end."""


def _whole(visit: Visit, data: Any, n_trees: int, n_rows: int) -> Array:
    rows = jnp.arange(n_rows, dtype=jnp.int32)
    return jax.vmap(lambda tree: visit(data, tree, rows))(jnp.arange(n_trees, dtype=jnp.int32))


def _looped(visit: Visit, data: Any, n_trees: int, n_rows: int, n_live: Array, add: bool) -> Array:
    lanes = jnp.arange(LANES, dtype=jnp.int32)
    like = jax.eval_shape(visit, data, lanes[0], lanes)
    padded = -(-n_rows // LANES) * LANES

    def fill(out: Array, data: Any, n_live: Array) -> Array:
        def one_tree(tree: Array, out: Array) -> Array:
            def one_block(block: Array, out: Array) -> Array:
                start = block * LANES
                result = visit(data, tree, start + jnp.arange(LANES, dtype=jnp.int32))
                if add:
                    return write_block(out, read_block(out, start, LANES) + result, start)
                return write_block(out, result, tree * padded + start)

            return repeat(lax.div(n_live + LANES - 1, jnp.int32(LANES)), one_block, out)

        return repeat(jnp.int32(n_trees), one_tree, out)

    out = jnp.zeros((padded if add else n_trees * padded, *like.shape[1:]), like.dtype)
    out = native(fill)(out, data, jnp.asarray(n_live, jnp.int32))
    return out[:n_rows] if add else out.reshape(n_trees, padded, *like.shape[1:])[:, :n_rows]


def for_each_tree(
    form: Form, visit: Visit, data: Any, n_trees: int, n_rows: int, n_live: Array
) -> Array:
    """Results of shape (trees, rows, ...). Those of rows from `n_live` on mean nothing."""
    return in_form(
        form,
        lambda: _looped(visit, data, n_trees, n_rows, n_live, add=False),
        lambda: _whole(visit, data, n_trees, n_rows),
    )


def sum_in_order(terms: Float[Array, "trees ..."]) -> Float[Array, "..."]:
    return lax.scan(lambda total, term: (total + term, None), jnp.zeros_like(terms[0]), terms, unroll=8)[0]


def sum_over_trees(
    form: Form, visit: Visit, data: Any, n_trees: int, n_rows: int, n_live: Array
) -> Array:
    """The sum of `for_each_tree`, added tree by tree so that every device rounds alike."""
    return in_form(
        form,
        lambda: _looped(visit, data, n_trees, n_rows, n_live, add=True),
        lambda: sum_in_order(_whole(visit, data, n_trees, n_rows)),
    )
