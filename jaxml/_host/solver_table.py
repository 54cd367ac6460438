"""A table as the solver's programs take it: padded to one of a few sizes, scaled, or narrowed."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jaxtyping import Float
from numpy.typing import DTypeLike, NDArray

from jaxml._numerics import round_up
from jaxml._runtime import aligned_zeros, count_cores, in_threads, pad_rows
from jaxml._solver import (
    CHUNK,
    Dense,
    Design,
    Inputs,
    Plan,
    Scaling,
    Softmax,
    Sparse,
    find_scaling,
    if_huge,
)

_SPARE_WORK = 2**21
"""About a millisecond of each step, which padding may waste on a small table."""
_WORK_AT_ONCE = 2**28
_CELLS_IN_CACHE = 2**16
_CELLS_PER_TASK = 2**21
_LONG_RUN = 2**10
_NEAR_CENTRE, _MODERATE = 1 / 4, 2**10
_LARGE_TABLE = 2**20
_MOST_NATIVE_CLASSES = 64
_SHORT_FIT, _LEAST_PENALTY = 2**32, 1e-100
_BLUR = 1e-15
_SPAN_FROM_FEATURES = 512
_SPAN_UP_TO_ROWS = 1024
"""With more, finding the span costs more than the steps that it makes cheaper."""


class Sizes(NamedTuple):
    rows: int
    features: int
    classes: int

    @property
    def work(self) -> int:
        """Multiplications in a step, with its exponentials."""
        return self.rows * (self.features + 16) * (1 if self.classes == 2 else self.classes)

    @property
    def work_with_blocks(self) -> int:
        """And with its share of the preconditioner."""
        cells = min(self.rows, 2048) * self.features**2 // 32
        return self.work + cells * (1 if self.classes == 2 else self.classes)

    @property
    def is_small(self) -> bool:
        return self.work_with_blocks <= _SPARE_WORK

    @property
    def is_narrow(self) -> bool:
        return self.features <= _SMALLEST.features


_SMALLEST = Sizes(512, 32, 4)
_SMALL = _SMALLEST._replace(rows=1024)


def _power_of_four(n: int, least: int) -> int:
    return least if n <= least else _power_of_four(n, 4 * least)


def padded_sizes(sizes: Sizes) -> Sizes:
    """From the coarsest scale that wastes little.

    Two classes have a program of their own, except at the two smallest sizes.
    """
    for padded in _SMALLEST, _SMALL:
        if all(map(operator.le, sizes, padded)):
            return padded
    scales: list[Any] = [(_power_of_four, _SMALL)]
    scales += [(partial(round_up, steps=steps), (64, 8, 3)) for steps in (1, 2, 4, 8, 16)]
    for scale, least in scales:
        padded = Sizes(*map(scale, sizes, least))
        padded = padded._replace(classes=2) if sizes.classes == 2 else padded
        costs = (sizes.work, padded.work), (sizes.work_with_blocks, padded.work_with_blocks)
        if all(
            more - needed <= max(_SPARE_WORK - needed // 4, needed // 8) for needed, more in costs
        ):
            break
    return padded


def steps_in_a_slice(work: int) -> int:
    return max(_WORK_AT_ONCE // max(work, _SPARE_WORK), 1)


def is_short(room: Sizes, inputs: Inputs) -> bool:
    """Whether the fit has an optimum, and is sure to end within about a second."""
    is_brief = room.is_small and room.work_with_blocks * int(inputs.max_iter) <= _SHORT_FIT
    return bool(is_brief and inputs.alpha > _LEAST_PENALTY)


class HostTable:
    """A padded copy of a NumPy table, which is worked on in blocks that stay in the cache."""

    @np.errstate(all="ignore")
    def __init__(self, X: NDArray, shape: tuple[int, int], dtype: DTypeLike) -> None:
        self.values = aligned_zeros(shape, dtype)
        # NumPy is slow along a short row, so several rows are taken as one.
        self.fold = math.gcd(shape[0], max(_LONG_RUN >> shape[1].bit_length(), 1))
        self.n_rows = len(X) + -len(X) % self.fold
        self.values[len(X) : self.n_rows, : X.shape[1]] = X[-1].astype(dtype)

        def fill(rows: slice) -> tuple[NDArray, NDArray]:
            self.values[rows][: len(X[rows]), : X.shape[1]] = X[rows]
            return self._folded(rows).min(0), self._folded(rows).max(0)

        lows, highs = (
            np.reshape(ends, (-1, shape[1])) for ends in zip(*self._map(fill), strict=True)
        )
        self.ends = lows.min(0), highs.max(0)

    def _folded(self, rows: slice) -> NDArray:
        return self.values[rows].reshape(-1, self.fold * self.values.shape[1])

    def _map(self, function: Callable[[slice], Any]) -> list[Any]:
        width = self.values.shape[1]
        step = max(_CELLS_IN_CACHE // (width * self.fold), 32) * self.fold
        blocks = [slice(top, min(top + step, self.n_rows)) for top in range(0, self.n_rows, step)]
        size = -(-len(blocks) // (1 + self.n_rows * width // _CELLS_PER_TASK))

        @np.errstate(all="ignore")
        def task(first: int) -> list[Any]:
            return [function(rows) for rows in blocks[first : first + size]]

        done = in_threads(count_cores(), task, range(0, len(blocks), size))
        return [result for results in done for result in results]

    def extent(self) -> tuple[Float[NDArray, " features"], Float[NDArray, " features"]]:
        return self.ends

    def excess(self, middle: NDArray, unit: NDArray, suspect: NDArray) -> Float[NDArray, " rows"]:
        """As `Dense.excess`."""
        excess, at = np.zeros(len(self.values)), np.flatnonzero(suspect)

        def note(rows: slice) -> None:
            excess[rows] = if_huge((np.abs(self.values[rows, at] - middle[at]) * unit[at]).max(1))

        if len(at):
            self._map(note)
        return excess

    def standardise(self, weight: NDArray, fit_intercept: bool) -> tuple[Scaling, NDArray]:
        """Find the scaling and apply it, unless the columns are as good without."""
        scaling, tameness = find_scaling(self, weight, fit_intercept)
        is_zero = ~np.any(self.ends, axis=0)
        is_centred = np.abs(scaling.centre * scaling.scale) <= _NEAR_CENTRE
        is_moderate = (scaling.scale > 1 / _MODERATE) & (scaling.scale < _MODERATE)
        # A huge cell says nothing about its column's spread.
        if tameness.min() == 1 and (is_zero | (is_centred & is_moderate)).all():
            return Scaling(0 * scaling.centre, 1.0 * ~is_zero), tameness
        centre, scale = (np.tile(a.astype(self.values.dtype), self.fold) for a in scaling)

        def scale_rows(rows: slice) -> None:
            block = self._folded(rows)
            block -= centre
            block *= scale

        self._map(scale_rows)
        return scaling, tameness


def sparse_design(
    X: Any, shape: tuple[int, int], dtype: Any = np.float64, native: bool = False
) -> Sparse:
    """A SciPy sparse matrix in NumPy arrays, with empty rows and columns up to `shape`."""
    X = scipy.sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    lengths, size = np.diff(X.indptr), round_up(X.nnz, CHUNK, steps=4 if X.nnz > 8 * CHUNK else 1)
    row: Any = (
        None if native else pad_rows(np.arange(X.shape[0], dtype=np.int32).repeat(lengths), size)
    )
    arrays: Any = (
        pad_rows(X.data, size, dtype),
        pad_rows(X.indices, size, np.int32),
        np.pad(X.indptr.astype(np.int64), (0, shape[0] - X.shape[0]), mode="edge"),
    )
    return Sparse(*arrays, shape=shape, longest_row=round_up(lengths.max(), 16), row=row)  # type: ignore[misc]


def padded_array(array: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    if isinstance(array, Array):
        margins = [(0, room - used) for room, used in zip(shape, array.shape, strict=True)]
        return jnp.pad(array.astype(dtype), margins)
    padded = aligned_zeros(shape, dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def rounded_table(inputs: Inputs, n_classes: int, room: Sizes) -> HostTable | None:
    """A large table in float32, whose steps are several times faster, if that is precise enough.

    An L2 penalty bounds the coefficients, and so how far that rounding moves any score.
    """
    X: Any = inputs.X
    penalty = float(inputs.alpha * (1 - inputs.l1_ratio))
    if not (penalty and isinstance(X, np.ndarray) and X.dtype != np.float32):
        return None
    most_coef = math.sqrt(2 * math.log(n_classes) * float(inputs.weight.sum()) / penalty)
    highest = inputs.tol * 2.0**24 / max(most_coef, 100)
    if X.size < _LARGE_TABLE or max(1, np.abs(X[0]).max()) > highest:
        return None
    table = HostTable(X, room[:2], np.float32)
    return table if np.abs(table.extent()).max() <= highest else None


def exact_table(X: Any, room: Sizes, in_batches: bool, stored: bool) -> Design | HostTable:
    if scipy.sparse.issparse(X):
        single = X.dtype == np.float32 and X.nnz > _LARGE_TABLE // 8
        native = stored and room.classes <= _MOST_NATIVE_CLASSES
        design = sparse_design(X, room[:2], np.float32 if single else np.float64, native)
        return design if in_batches else replace(design, longest_row=0)
    single = X.dtype == np.float32 and not room.is_small
    dtype = np.float32 if single else np.float64
    if stored:
        return HostTable(np.asarray(X), room[:2], dtype)
    return Dense(padded_array(X, room[:2], dtype))


class RowSpan(NamedTuple):
    """For a wide table. Under an L2 penalty the best coefficients are a combination of its rows.

    An orthonormal basis of their span is `to_rows.T @ (X - centre)`.
    """

    centred: Float[NDArray, "rows features"]
    """With a centre of zero, this may be `X` itself."""
    centre: Float[NDArray, " features"]
    to_rows: Float[NDArray, "rows rank"]
    coordinates: Any
    """Of the rows in that basis."""

    def restore(self, model: Softmax) -> Softmax:
        coef: Any = (model.coef @ self.to_rows.T) @ self.centred
        return Softmax(coef, model.intercept - coef @ self.centre)


def steps_as_dear_as_span(plan: Plan, inputs: Inputs) -> int | None:
    """None unless the fit is the same in the span, and its steps are cheaper there."""
    X: Any = inputs.X
    others = plan.optimizer, inputs.learning_rate, inputs.init
    if not isinstance(X, np.ndarray) or inputs.l1_ratio or any(x is not None for x in others):
        return None
    n_rows, n_features = X.shape
    if (
        not inputs.alpha
        or n_rows > _SPAN_UP_TO_ROWS
        or n_features < max(2 * n_rows, _SPAN_FROM_FEATURES)
    ):
        return None
    # The rows' products, and their eigenvectors.
    return (n_rows // 20 + n_rows**2 // (2 * n_features)) // max(plan.n_classes // 2, 1)


@np.errstate(all="ignore")
def row_span(plan: Plan, inputs: Inputs) -> RowSpan | None:
    """None if rounding would show."""
    X: Any = inputs.X
    # Rounding blurs the small eigenvalues. That is harmless while the penalty outweighs it.
    most_blur = inputs.alpha / (1e6 * inputs.weight.max())
    # Centring copies the table, so it is only for rows that lie far from zero.
    if (
        4 * _BLUR * len(X) * np.square(X[:: 1 + len(X) // 8], dtype=np.float64).sum(1).max()
        < most_blur
    ):
        centre, centred = np.zeros(X.shape[1]), np.asarray(X, np.float64)
    else:
        centre = X.mean(0, np.float64) * plan.fit_intercept
        centred = X - centre
    gram = centred @ centred.T
    if not 0 < (blur := _BLUR * np.trace(gram)) < most_blur:
        return None
    squares, vectors = np.linalg.eigh(gram)
    lengths, vectors = np.sqrt(squares[squares > blur]), vectors[:, squares > blur]
    return RowSpan(centred, centre, vectors / lengths, vectors * lengths)
