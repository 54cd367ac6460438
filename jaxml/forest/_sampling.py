"""Bootstrap samples. A draw depends on the key, the tree's number and its own number alone."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt

from jaxml._grower import Stream
from jaxml._numerics import (
    as_key,
    bit_length,
    derive,
    divide,
    is_traced,
    power_of_two,
    seed_of,
    uniform,
    x64,
)
from jaxml._validation import as_array, as_weights, check_number, is_count

MAX_DRAWS = 2**28
MAX_TREES = 2**20


class Urn(NamedTuple):
    """What a bootstrap draws from. Rows of weight zero change no draw."""

    n_rows: Int[Array, ""]
    """The number of rows of positive weight."""
    n_draws: Int[Array, ""]
    rows: Int[Array, " rows"] | None = None
    """If their weights are equal, those rows; None if they come first."""
    weight: Float[Array, " rows"] | None = None
    """Otherwise, the weights of all rows."""


def tree_seed(key: Array, number: Int[Array, ""]) -> UInt[Array, ""]:
    return seed_of(jax.random.fold_in(as_key(key), number))


def draw(seed: UInt[Array, ""], urn: Urn, size: int) -> Int[Array, " size"]:
    """A tree's first `size` draws."""
    point = uniform(derive(derive(seed, Stream.ROWS), jnp.arange(size)))
    if urn.weight is None:
        place = (point * urn.n_rows).astype(jnp.int32)
        return place if urn.rows is None else urn.rows[place]
    # Whole-number weights that sum exactly in a float64, and are a power of two if all equal.
    unit = power_of_two(52 - bit_length(urn.n_rows).astype(jnp.int64))
    ends = jnp.cumsum((divide(urn.weight, urn.weight.max()) * unit).astype(jnp.int64))
    row = jnp.searchsorted(ends, (point * ends[-1]).astype(jnp.int64), side="right")
    return row.astype(jnp.int32)


def count(indices: Int[Array, " draws"], n_rows: int) -> Int[Array, " rows"]:
    return jnp.zeros(n_rows, jnp.int32).at[indices].add(1, mode="drop", wrap_negative_indices=False)


def draw_counts(seed: UInt[Array, ""], urn: Urn, size: int, n_rows: int) -> Int[Array, " rows"]:
    """How often a tree draws each row, where `size` bounds the number of draws."""
    return count(jnp.where(jnp.arange(size) < urn.n_draws, draw(seed, urn, size), n_rows), n_rows)


def as_indices(indices: Any, n_rows: int) -> Int[Array, "trees draws"]:
    indices = as_array("indices", indices)
    if indices.ndim != 2 or not indices.size or not is_count(indices):
        raise ValueError(
            f"indices must be integers of shape (trees, draws), not {indices.dtype} of shape "
            f"{indices.shape}."
        )
    if not is_traced(indices) and not -1 <= np.min(indices) <= np.max(indices) < n_rows:
        raise ValueError(f"indices must be row numbers from 0 to {n_rows - 1}, or -1 for no row.")
    return indices.astype("int32")


@partial(jax.jit, static_argnames=("n_trees", "size"))
def _draw_all(key: Array, urn: Urn, n_trees: int, size: int) -> Int[Array, "trees size"]:
    return jax.vmap(lambda number: draw(tree_seed(key, number), urn, size))(jnp.arange(n_trees))


@x64
def bootstrap_indices(
    key: Array,
    n_rows: int,
    n_trees: int,
    *,
    n_draws: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> Int[Array, "trees draws"]:
    """Row numbers drawn with replacement, in proportion to `sample_weight`.

    These are the draws that `fit` makes with the same key. `n_draws` defaults to `n_rows`.
    """
    n_rows = check_number("n_rows", n_rows, 1, MAX_DRAWS, whole=True)
    n_trees = check_number("n_trees", n_trees, 1, MAX_TREES, whole=True)
    size = check_number("n_draws", n_rows if n_draws is None else n_draws, 1, MAX_DRAWS, whole=True)
    weight = as_weights(sample_weight, n_rows).astype("float64")
    urn = Urn((weight > 0).sum(), size, weight=None if sample_weight is None else weight)
    return _draw_all(as_key(key), urn, n_trees, size)


def in_bag_counts(indices: ArrayLike, n_rows: int) -> Int[Array, "trees rows"]:
    """How often each tree drew each row. Rows with a count of zero are out of its bag."""
    return jax.vmap(partial(count, n_rows=n_rows))(as_indices(indices, n_rows))
