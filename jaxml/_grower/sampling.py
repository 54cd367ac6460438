"""Bootstrap samples. A draw depends on the key, the tree's number and its own number alone."""

import dataclasses
import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt
from numpy.typing import NDArray

from jaxml._grower.params import MOST_WHOLE_WEIGHT
from jaxml._grower.rules import Stream
from jaxml._numerics import (
    AnyArray,
    as_key,
    bit_length,
    count,
    derive,
    divide,
    folded_seeds,
    is_traced,
    namespace,
    ordered_sum,
    power_of_two,
    round_up,
    seed_of,
    segment_sum,
    take,
    uniform,
    x64,
)
from jaxml._validation import as_array, check_number, is_count, plain

MAX_DRAWS = 2**28
MAX_TREES = 2**20
_DRAWS_AT_ONCE = 2**15


class Population(NamedTuple):
    """What a bootstrap draws from. Rows of weight zero change no draw."""

    n_rows: Int[AnyArray, ""]
    """The number of rows of positive weight."""
    rows: Int[AnyArray, " rows"] | None = None
    """If their weights are equal, those rows; None if they come first."""
    ends: Int[AnyArray, " rows"] | None = None
    """Otherwise, the running total of all rows' weights."""

    @classmethod
    def weighted(cls, weight: Float[AnyArray, " rows"]) -> "Population":
        # Whole-number weights that sum exactly in a float64, and are a power of two if all equal.
        n_rows = (weight > 0).sum()
        if isinstance(weight, np.ndarray):
            shares, unit = weight / weight.max(), 2.0 ** (52 - int(n_rows).bit_length())
        else:
            shares = divide(weight, weight.max())
            unit = power_of_two(52 - bit_length(n_rows).astype(jnp.int64))  # type: ignore[assignment]
        return cls(n_rows, ends=(shares * unit).astype("int64").cumsum())

    def draw(self, seed: UInt[AnyArray, ""], size: int) -> Int[AnyArray, " size"]:
        """A tree's first `size` draws."""
        if namespace(self, seed) is jnp:
            return self.draws(seed, jnp.arange(size))
        # In blocks, NumPy's temporary arrays stay in the cache.
        rows = np.empty(size, np.int32)
        for start in range(0, size, _DRAWS_AT_ONCE):
            numbers = np.arange(start, min(start + _DRAWS_AT_ONCE, size))
            rows[start : start + _DRAWS_AT_ONCE] = self.draws(seed, numbers)
        return rows

    def draws(self, seed: UInt[AnyArray, ""], numbers: Int[AnyArray, " n"]) -> Int[AnyArray, " n"]:
        """The rows that a tree's draws of these numbers give."""
        point = uniform(derive(derive(seed, Stream.ROWS), numbers))
        xp = namespace(self, point)
        if self.ends is not None:
            row = xp.searchsorted(self.ends, (point * self.ends[-1]).astype("int64"), side="right")
            return row.astype("int32")
        place = (point * self.n_rows).astype("int32")
        return place if self.rows is None else self.rows[place]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bootstrap:
    """How each tree's weights come about. It holds NumPy arrays on the host, or JAX arrays."""

    weight: Float[AnyArray, " rows"]
    """Multiplies the number of times that a row is drawn."""
    population: Population | None = None
    """None if the rows are not drawn."""
    n_draws: Int[AnyArray, ""] | None = None
    max_draws: int = field(default=0, metadata={"static": True})
    balance: int = field(default=0, metadata={"static": True})
    """If positive, the number of classes, which then get equal weight in each sample."""
    groups: Int[AnyArray, " rows"] | None = None
    """Each row's group, if whole groups are drawn. The population is then that of the groups."""

    def padded(self, n_rows: int) -> "Bootstrap":
        """For a table that is padded with absent rows, in shapes that similar tables share."""

        def pad(array: Any) -> Any:
            return np.pad(array, (0, n_rows - len(array)), "edge") if np.ndim(array) else array

        return dataclasses.replace(
            self,
            weight=np.pad(self.weight, (0, n_rows - len(self.weight))),
            population=jax.tree.map(pad, self.population),
            groups=jax.tree.map(pad, self.groups),
            max_draws=self.max_draws and max(n_rows, round_up(self.max_draws, 1)),
        )

    def gives_whole_weights(self, indices: NDArray | None) -> bool:
        """`StaticParams.whole_weights`, for the given samples or else for its own."""
        n_draws = self.max_draws if indices is None else indices.shape[1]
        each = self.weight if self.groups is None else np.bincount(self.groups, self.weight)
        most = each.max() * n_draws if n_draws else each.sum()
        is_whole = (np.floor(self.weight) == self.weight).all()
        return bool(not self.balance and most < MOST_WHOLE_WEIGHT and is_whole)

    @property
    def plain_draws(self) -> int:
        """The number of draws, if the CPU's kernel can make them, or else zero.

        It is many times faster than NumPy, but takes all rows alike and has a cost for each.
        """
        rows, n_rows = self.population, len(self.weight)
        if rows is None or self.n_draws is None or self.groups is not None or self.balance:
            return 0
        are_alike = rows.rows is None and rows.ends is None and rows.n_rows == n_rows
        is_usual = are_alike and n_rows // 32 < self.n_draws <= n_rows
        return int(self.n_draws) if is_usual and (self.weight == 1).all() else 0

    def _indices(self, seed: UInt[AnyArray, ""], given: Int[AnyArray, " draws"] | None) -> Any:
        """A tree's sample: the given one, a drawn one, or None for all the rows."""
        if given is not None or self.population is None:
            return given
        indices = self.population.draw(seed, self.max_draws)
        if not is_traced(self.n_draws) and self.n_draws == self.max_draws:
            return indices
        xp = namespace(indices)
        return xp.where(xp.arange(self.max_draws) < self.n_draws, indices, -1)

    def _weigh(self, counts: Any, weight: Any, y: Any) -> Float[AnyArray, " rows"]:
        if not self.balance:
            return counts * weight
        xp, sizes = namespace(counts), segment_sum(counts * weight, y, self.balance)
        shared_by = xp.where(sizes > 0, sizes * (sizes > 0).sum(), 1.0)
        return counts * weight * divide(ordered_sum(sizes), shared_by)[y]

    def counts(self, seed: Array, given: Array | None) -> Int[Array, " rows"] | None:
        """How often a tree draws each row, or None if it takes them all."""
        indices = self._indices(seed, given)
        counts = None if indices is None else count(indices, len(self.weight))
        return counts if self.groups is None else take(counts, self.groups)

    def weights(self, seed: Array, given: Array | None, y: Array) -> Float[Array, " rows"]:
        """Every row's weight in a tree."""
        counts = self.counts(seed, given)
        return self._weigh(self.weight > 0 if counts is None else counts, self.weight, y)

    def sample(self, seed: Any, given: NDArray | None, y: NDArray) -> tuple[NDArray, NDArray]:
        """The rows that a tree drew, ascending, and their weights, at a cost that follows them."""
        indices = self._indices(seed, given)
        if indices is not None and 8 * len(indices) < len(y) and self.groups is None:
            rows, counts = np.unique(indices[indices >= 0], return_counts=True)
        else:
            times = self.weight > 0 if indices is None else _count_in_blocks(indices, len(y))
            times = times if self.groups is None else times[self.groups]
            rows = np.flatnonzero(times > 0)
            counts = times[rows]  # type: ignore[assignment]
        return rows, self._weigh(counts, self.weight[rows], y[rows] if self.balance else None)


def _count_in_blocks(indices: NDArray, n_rows: int) -> NDArray[np.int32]:
    """`count`, in a fifth of its memory."""
    counts = np.zeros(n_rows + 1, np.int32)
    for start in range(0, len(indices), _DRAWS_AT_ONCE):
        np.add.at(counts, indices[start : start + _DRAWS_AT_ONCE], np.int32(1))
    return counts[:-1]


def tree_seed(key: Array, number: Int[Array, ""]) -> UInt[Array, ""]:
    return seed_of(jax.random.fold_in(as_key(key), number))


@x64
def tree_seeds(key: Any, numbers: range) -> NDArray[np.uint64]:
    """Each `tree_seed`, on the host."""
    if isinstance(key, np.ndarray):
        return folded_seeds(key, np.array(numbers, np.uint32))
    if str(jax.random.key_impl(key)) == "threefry2x32":
        return tree_seeds(np.asarray(jax.random.key_data(key)), numbers)
    return np.asarray(jax.vmap(partial(tree_seed, key))(np.array(numbers, np.int32)))  # type: ignore[arg-type]


def most_rows_drawn(n_draws: int, n_rows: int, at_random: bool) -> int:
    """A bound on the distinct rows of a sample, or with no draws of the whole table.

    Equal weights give the most on average. By McDiarmid's inequality, random draws pass this
    bound with a chance under 1e-21.
    """
    usual = n_rows * (1 - (1 - 1 / n_rows) ** n_draws)
    bound = math.ceil(usual + 5 * math.sqrt(n_draws)) if at_random else n_rows
    return min(n_rows, n_draws or n_rows, bound or n_rows)


def count_draws(max_samples: Any, n_rows: Any, most_rows: int) -> tuple[Any, int]:
    """The number of draws from `n_rows` rows of positive weight, and a static bound on it."""
    value = plain(1.0 if max_samples is None else max_samples)
    if is_traced(value):
        raise ValueError("max_samples sets a shape, so it cannot be traced. Pass indices instead.")
    if is_count(value):
        return np.int32(check_number("max_samples", value, 1, MAX_DRAWS, whole=True)), value
    share = check_number("max_samples", value, 1e-300, MAX_DRAWS / most_rows)
    xp = jnp if is_traced(n_rows) else np
    return xp.maximum(share * n_rows, 1).astype("int32"), math.ceil(share * most_rows)


def as_indices(indices: Any, n_rows: int) -> Int[Array, "trees draws"]:
    indices = as_array("indices", indices)
    if indices.ndim != 2 or not indices.size or not is_count(indices):
        raise ValueError(
            f"indices must be integers of shape (trees, draws), not {indices.dtype} of shape "
            f"{indices.shape}."
        )
    if (
        not is_traced(indices)
        and not -1 <= (known := np.asarray(indices)).min() <= known.max() < n_rows
    ):
        raise ValueError(f"indices must be row numbers from 0 to {n_rows - 1}, or -1 for no row.")
    return indices.astype("int32")


def number_groups(groups: Any, present: Bool[NDArray, " rows"]) -> tuple[NDArray[np.int32], int]:
    """Each row's place among the sorted groups, and their number. Absent rows come after all."""
    labels = np.asarray(groups)
    if labels.shape != present.shape:
        raise ValueError(
            f"groups must be a flat list, with one label for each of the {len(present)} rows, "
            f"but has shape {labels.shape}."
        )
    try:
        distinct, places = np.unique(labels[present], return_inverse=True)
        is_known = all(label is not None and label == label for label in distinct.tolist())
    except TypeError:
        is_known = False
    if not is_known:
        raise ValueError(
            "groups has missing labels, or mixes text with numbers. Give every row a label of one "
            "kind; a row that belongs with no other needs its own."
        )
    if len(distinct) < 2:
        raise ValueError(
            "groups holds a single group, so every tree would draw the same rows and none would be "
            "out of bag. Pass at least two groups, or leave groups out."
        )
    numbers = np.full(len(present), len(distinct), np.int32)
    numbers[present] = places
    return numbers, len(distinct)
