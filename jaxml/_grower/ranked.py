"""A table that is ranked once and fitted many times, as the functional core hands it out."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt
from numpy.typing import NDArray

from jaxml._grower.cpu.ranking import LEAST_FEATURES, LEAST_WORDS, rank_on_host
from jaxml._grower.ranks import Ranks, described_ranks, rank
from jaxml._nodes import Categories, level_counts
from jaxml._numerics import held_fixed, is_traced
from jaxml._runtime import (
    as_result,
    capacity,
    count_cores,
    device_of,
    form_of,
    on_host,
    pad_rows,
    with_room,
)
from jaxml._validation import check_number

MAX_LEVELS = 2**14


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Ranked:
    """The result of `tree.rank`. Its fields are private, and hold 32 bits to pass any `jit`."""

    words: UInt[Array, " words"]
    values: UInt[Array, " values"]
    first_value: UInt[Array, " features"]
    n_values: Int[Array, " features"]
    log_bits: UInt[Array, ""]
    shape: tuple[int, int] = field(metadata={"static": True})
    categories: Categories = field(metadata={"static": True})
    is_float64: bool = field(metadata={"static": True})
    may_miss: bool = field(metadata={"static": True})

    def _as_ranks(self, *arrays: Any) -> Ranks:
        words, values, first_value, n_values, log_bits = arrays
        n_levels = level_counts(self.categories, len(n_values))
        table = described_ranks(
            *(words, values, first_value.astype("int64"), n_values, n_levels),
            n_rows=self.shape[0],
            n_features=self.shape[1],
            bits=32,
            is_float64=self.is_float64,
            may_miss=self.may_miss,
        )
        return replace(table, log_bits=log_bits)

    @property
    def ranks(self) -> Ranks:
        """Under a trace. The barrier keeps XLA from computing with a constant table at length."""
        return self._as_ranks(*lax.optimization_barrier(jax.tree.leaves(self)))

    @functools.cached_property
    def host_ranks(self) -> Ranks:
        """In the capacities of the programs that the host calls."""
        *large, first_value, n_values, log_bits = map(np.asarray, jax.tree.leaves(self))
        padded = [with_room(max(map(len, large)), LEAST_WORDS, "uint32") for _ in large]
        for target, source in zip(padded, large, strict=True):
            target[: len(source)] = source
        room = capacity(self.shape[1], LEAST_FEATURES)
        by_feature = pad_rows(first_value, room), pad_rows(n_values, room)
        return on_host(self._as_ranks(*padded, *by_feature, log_bits))

    def table(self) -> Float[Array, "rows features"]:
        """The values that were ranked."""
        table = jax.tree.map(jnp.asarray, self.ranks)

        def column(feature: Array) -> Float[Array, " rows"]:
            rank = table.rank(feature, jnp.arange(self.shape[0]), table.n_rows)
            value = jnp.where(table.categorical[feature], rank, table.value(feature, rank))
            return jnp.where(rank == table.n_values[feature], jnp.nan, value)

        return jax.vmap(column, out_axes=1)(jnp.arange(self.shape[1]))


def as_categories(categories: Mapping[int, int] | None, n_features: int) -> Categories:
    return tuple(
        (
            check_number("A column in categories", column, 0, n_features - 1, whole=True),
            check_number("A number of levels in categories", n_levels, 1, MAX_LEVELS, whole=True),
        )
        for column, n_levels in sorted((categories or {}).items())
    )


def _without_spare_room(arrays: list[Any], X: NDArray) -> list[Any]:
    """The host's ranks, in sizes that follow from the table's shape and share their programs."""
    (n_rows, n_features), (words, values, first_value, n_values, log_bits) = X.shape, arrays
    # A column of small whole numbers has a value for each of up to 256 ranks, used or not.
    n_held = max(n_rows, 256) * n_features * X.dtype.itemsize // 4
    width = max(np.min_scalar_type(n_rows).itemsize, 2 ** int(log_bits) // 8)
    sizes = -(-X.size * width // 2), n_held, n_features, n_features
    cut = zip((words, values, first_value, n_values), sizes, strict=True)
    return [*(pad_rows(array[:size], size) for array, size in cut), log_bits]


def rank_once(X: Any, categories: Categories) -> Ranked:
    """A table that is not traced is ranked now, even under a caller's `jit`."""
    X = held_fixed(X)
    is_float64, may_miss = X.dtype != np.float32, bool(jnp.issubdtype(X.dtype, jnp.floating))

    def parts(table: Ranks) -> list[Any]:
        first_value = table.first_value.astype("uint32")
        return [table.words, table.values, first_value, table.n_values, table.log_bits]

    if is_traced(X):
        arrays = parts(rank(X, categories, may_miss))
        return Ranked(*arrays, X.shape, categories, is_float64, may_miss)  # type: ignore[call-arg]
    with jax.core.eval_context():
        if form_of(X) == "cpu":
            X = np.asarray(X).astype(np.float64 if is_float64 else np.float32, copy=False)
            may_miss = bool(np.isnan(X).any())
            arrays = _without_spare_room(parts(rank_on_host(X, categories, count_cores())), X)
        else:
            may_miss = bool(jnp.isnan(X).any())
            arrays = parts(rank(X, categories, may_miss))
        arrays = as_result(arrays, device_of(X))
    return Ranked(*arrays, X.shape, categories, is_float64, may_miss)  # type: ignore[call-arg]
