"""Fitting a table that is not traced, padded to one of a few sizes that share their programs."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from numpy.typing import NDArray

from jaxml._runtime import (
    Devices,
    aligned_zeros,
    by_blocks,
    form_for,
    pad_rows,
    place,
    round_up,
    runs_on_host,
    to_host,
)
from jaxml.softmax._design import Dense, Design, sparse_design
from jaxml.softmax._model import Info, Softmax, outputs_of
from jaxml.softmax._row_span import row_span
from jaxml.softmax._runner import HostRunner, Rehearsal
from jaxml.softmax._solve import Inputs, Plan, solve

_SPARE_WORK = 2**21
"""About a millisecond of each step, which padding may waste on a small table."""
_WORK_AT_ONCE = 2**28
_CELLS_AT_ONCE = 2**20
_CELLS_IN_CACHE = 2**16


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


_SMALLEST = Sizes(1024, 32, 4)


def _power_of_four(n: int, least: int) -> int:
    return least if n <= least else _power_of_four(n, 4 * least)


def padded_sizes(sizes: Sizes) -> Sizes:
    """From the coarsest scale that wastes little.

    Two classes have a program of their own, except at the smallest size.
    """
    if all(map(operator.le, sizes, _SMALLEST)):
        return _SMALLEST
    scales: list[Any] = [(_power_of_four, _SMALLEST)]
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


def _padded(array: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    if isinstance(array, Array):
        margins = [(0, room - used) for room, used in zip(shape, array.shape, strict=True)]
        return jnp.pad(array.astype(dtype), margins)
    padded = aligned_zeros(shape, dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _single_is_enough(inputs: Inputs, n_classes: int) -> bool:
    """Whether a large table can be rounded to float32, whose steps are several times faster.

    An L2 penalty bounds the coefficients, and so how far that rounding moves any score.
    """
    X: Any = inputs.X
    penalty = float(inputs.alpha * (1 - inputs.l1_ratio))
    if not isinstance(X, np.ndarray) or X.size < _CELLS_AT_ONCE or not penalty:
        return False
    most_coef = math.sqrt(2 * math.log(n_classes) * float(inputs.weight.sum()) / penalty)
    blocks = np.array_split(X, min(1 + X.size // _CELLS_IN_CACHE, len(X)))
    peak = max(1, *(max(float(block.max()), -float(block.min())) for block in blocks))
    return bool(2.0**-24 * peak * max(most_coef, 100) <= inputs.tol)


def _design(X: Any, room: Sizes, in_batches: bool, stored: bool, single: bool) -> Design:
    if scipy.sparse.issparse(X):
        single = X.dtype == np.float32 and X.nnz > _CELLS_AT_ONCE // 8
        design = sparse_design(X, room[:2], np.float32 if single else np.float64)
        return design if in_batches else replace(design, longest_row=0, native=stored)
    single |= X.dtype == np.float32 and room.work_with_blocks > _SPARE_WORK
    return Dense(_padded(X, room[:2], np.float32 if single else np.float64))


def fit_padded(
    plan: Plan, inputs: Inputs, devices: Devices, report: Callable[[int, float], None]
) -> tuple[Softmax, Info]:
    """`solve`, from and to NumPy arrays. `inputs.X` is an array or a SciPy sparse matrix.

    `report` gets the number of steps and the loss from time to time.
    """
    X: Any = inputs.X
    if runs_on_host(devices) and (span := row_span(plan, inputs)):
        model, info = fit_padded(plan, inputs._replace(X=span.coordinates), devices, report)
        return span.restore(model), info
    if scipy.sparse.issparse(X) and len(devices) > 1:
        raise ValueError("A sparse X is fitted on one device. Pass a single device, or a dense X.")
    if (
        X.dtype != np.float32
        and _is_default(plan, inputs)
        and _single_is_enough(inputs, plan.n_classes)
    ):
        model, info = _fit(plan, inputs, devices, report, single=True)
        if info.converged or info.n_iter == inputs.max_iter:
            return model, info
    return _fit(plan, inputs, devices, report, single=False)


def _is_default(plan: Plan, inputs: Inputs) -> bool:
    return plan.optimizer is None and inputs.learning_rate is None


@functools.lru_cache(maxsize=64)
def _prepare(plan: Plan, structure: Any, *leaves: jax.ShapeDtypeStruct) -> None:
    solve(Rehearsal(), plan, structure.unflatten(leaves))


def _fit(
    plan: Plan, inputs: Inputs, devices: Devices, report: Callable[[int, float], None], single: bool
) -> tuple[Softmax, Info]:
    X: Any = inputs.X
    sizes = Sizes(*X.shape, plan.n_classes)  # type: ignore[call-arg]
    room, default = padded_sizes(sizes), _is_default(plan, inputs)
    # An optimiser may look at the shape of the coefficients.
    room = room if default else sizes._replace(rows=room.rows)
    room = room._replace(rows=room.rows + -room.rows % len(devices))
    stored = default and runs_on_host(devices)
    X = np.asarray(X) if stored and isinstance(X, Array) else X

    rows = (
        _design(X, room, bool(plan.batch_size), stored, single),
        *(pad_rows(np.asarray(a), room.rows) for a in inputs[1:3]),
    )
    shape = room.classes, room.features
    init = jax.tree.map(lambda array: _padded(array, shape[: array.ndim]), inputs.init)
    rest = inputs._replace(init=init, n_classes=np.int32(sizes.classes))[3:]  # type: ignore[arg-type]
    plan = replace(plan, n_classes=room.classes)
    placed = (
        (*rows, *rest) if stored else (*place(rows, devices, split=True), *place(rest, devices))
    )
    work = 4 * X.nnz * room.classes if scipy.sparse.issparse(X) else room.work
    run = HostRunner(stored, max(_WORK_AT_ONCE // max(work, _SPARE_WORK), 1), report)
    if stored:
        leaves, structure = jax.tree.flatten(Inputs._make(placed))
        _prepare(plan, structure, *(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves))
    model, info = to_host(solve(run, plan, Inputs._make(placed)))
    used = slice(sizes.classes)
    return Softmax(model.coef[used, : sizes.features], model.intercept[used]), info


def scores_on(device: jax.Device, model: Softmax, X: Any) -> NDArray[np.float64]:
    """Of a model in NumPy arrays. On a CPU so plain a product needs no program."""
    if scipy.sparse.issparse(X):
        return X @ model.coef.T + model.intercept
    if form_for(device) == "gpu":
        model = place(model, (device,))
        return by_blocks(lambda rows: outputs_of(model, Dense(rows), "float64", False), X, device)
    X, step = np.asarray(X), max(_CELLS_AT_ONCE // X.shape[1], 1)
    blocks = [X[start : start + step] @ model.coef.T for start in range(0, len(X), step)]
    return np.concatenate(blocks) + model.intercept
