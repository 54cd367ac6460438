"""Fitting a table that is not traced, padded to one of a few sizes that share their programs."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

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
    on_host,
    pad_rows,
    place,
    runs_on_host,
)
from jaxml.softmax._design import Dense, Design, sparse_design
from jaxml.softmax._host_table import HostTable
from jaxml.softmax._model import Info, Softmax, outputs_of
from jaxml.softmax._row_span import row_span, steps_as_dear_as_span
from jaxml.softmax._runner import HostRunner, Rehearsal
from jaxml.softmax._sizes import Sizes, padded_sizes, steps_in_a_slice
from jaxml.softmax._solve import Inputs, Plan, solve

_CELLS_AT_ONCE = 2**20
_MOST_NATIVE_CLASSES = 64
_USUAL_STEPS = 20


def _padded(array: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    if isinstance(array, Array):
        margins = [(0, room - used) for room, used in zip(shape, array.shape, strict=True)]
        return jnp.pad(array.astype(dtype), margins)
    padded = aligned_zeros(shape, dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _rounded(inputs: Inputs, n_classes: int, room: Sizes) -> HostTable | None:
    """A large table in float32, whose steps are several times faster, if that is precise enough.

    An L2 penalty bounds the coefficients, and so how far that rounding moves any score.
    """
    X: Any = inputs.X
    penalty = float(inputs.alpha * (1 - inputs.l1_ratio))
    if not (penalty and isinstance(X, np.ndarray) and X.dtype != np.float32):
        return None
    most_coef = math.sqrt(2 * math.log(n_classes) * float(inputs.weight.sum()) / penalty)
    highest = inputs.tol * 2.0**24 / max(most_coef, 100)
    if X.size < _CELLS_AT_ONCE or max(1, np.abs(X[0]).max()) > highest:
        return None
    table = HostTable(X, room[:2], np.float32)
    return table if np.abs(table.extent()).max() <= highest else None


def _table(X: Any, room: Sizes, in_batches: bool, stored: bool) -> Design | HostTable:
    if scipy.sparse.issparse(X):
        single = X.dtype == np.float32 and X.nnz > _CELLS_AT_ONCE // 8
        native = stored and room.classes <= _MOST_NATIVE_CLASSES
        design = sparse_design(X, room[:2], np.float32 if single else np.float64, native)
        return design if in_batches else replace(design, longest_row=0)
    single = X.dtype == np.float32 and not room.is_small
    dtype = np.float32 if single else np.float64
    if stored:
        return HostTable(np.asarray(X), room[:2], dtype)
    return Dense(_padded(X, room[:2], dtype))


def _present_rows(inputs: Inputs) -> Inputs:
    X: Any = inputs.X
    rows, X = np.flatnonzero(inputs.weight), X.tocsr() if scipy.sparse.issparse(X) else X
    return inputs._replace(X=X[rows], y=inputs.y[rows], weight=inputs.weight[rows])


def fit_padded(
    plan: Plan, inputs: Inputs, devices: Devices, report: Callable[[int, float], None]
) -> tuple[Softmax, Info]:
    """`solve`, from and to NumPy arrays. `inputs.X` is an array or a SciPy sparse matrix.

    `report` gets the number of steps and the loss from time to time.
    """
    # Rows of no weight could spoil the scaling. Batches keep them, since they set the order.
    if not (plan.batch_size or inputs.weight.all()):
        inputs = _present_rows(inputs)
    fit = partial(_fit, devices, report)
    n_steps = steps_as_dear_as_span(plan, inputs) if runs_on_host(devices) else None
    if n_steps is None:
        return fit(plan, inputs)
    if n_steps >= _USUAL_STEPS and inputs.tol:  # An easy fit ends before the span would be found.
        most_steps: Any = np.minimum(inputs.max_iter, n_steps)
        model, info = fit(replace(plan, may_use_blocks=False), inputs._replace(max_iter=most_steps))
        if info.converged:
            return model, info
    if span := row_span(plan, inputs):
        model, info = fit(plan, inputs._replace(X=span.coordinates))
        return span.restore(model), info
    return fit(plan, inputs)


def _fit(
    devices: Devices, report: Callable[[int, float], None], plan: Plan, inputs: Inputs
) -> tuple[Softmax, Info]:
    X: Any = inputs.X
    if scipy.sparse.issparse(X) and len(devices) > 1:
        raise ValueError("A sparse X is fitted on one device. Pass a single device, or a dense X.")
    sizes = Sizes(*X.shape, plan.n_classes)  # type: ignore[call-arg]
    room, default = padded_sizes(sizes), plan.optimizer is None and inputs.learning_rate is None
    # An optimiser may look at the shape of the coefficients.
    room = room if default else sizes._replace(rows=room.rows)
    room = room._replace(rows=room.rows + -room.rows % len(devices))
    stored = default and runs_on_host(devices)
    # A step on many coefficients is faster in a program that leaves out the L1 penalty.
    plan = replace(
        plan, n_classes=room.classes, may_have_l1=room.is_narrow or bool(inputs.l1_ratio)
    )
    work = 4 * X.nnz * room.classes if scipy.sparse.issparse(X) else room.work
    run = HostRunner(stored, steps_in_a_slice(work), report)

    def fit(table: Design | HostTable) -> tuple[Softmax, Info]:
        padded = _padded_inputs(inputs, sizes, room)
        placed = _for_host(plan, padded, table) if stored else _for_devices(padded, table, devices)
        model, info = solve(run, plan, placed)
        used = slice(sizes.classes)
        return Softmax(model.coef[used, : sizes.features], model.intercept[used]), info

    if default and (table := _rounded(inputs, sizes.classes, room)):
        model, info = fit(table)
        if info.converged or info.n_iter == inputs.max_iter:
            return model, info
    table = None  # Its memory is freed first.
    return fit(_table(X, room, bool(plan.batch_size), stored))


def _padded_inputs(inputs: Inputs, sizes: Sizes, room: Sizes) -> Inputs:
    """All but the table."""
    shape = room.classes, room.features
    fields: Any = {
        name: pad_rows(np.asarray(getattr(inputs, name)), room.rows) for name in ("y", "weight")
    }
    fields["init"] = jax.tree.map(lambda array: _padded(array, shape[: array.ndim]), inputs.init)
    return inputs._replace(**fields | {"n_classes": np.int32(sizes.classes)})


def _for_devices(inputs: Inputs, table: Design | HostTable, devices: Devices) -> Inputs:
    rows = Dense(table.values) if isinstance(table, HostTable) else table, inputs.y, inputs.weight  # type: ignore[arg-type]
    return Inputs._make([*place(rows, devices, split=True), *place(inputs[3:], devices)])


def _for_host(plan: Plan, inputs: Inputs, table: Design | HostTable) -> Inputs:
    if isinstance(table, HostTable):
        inputs = inputs._replace(scaled=table.standardise(inputs.weight, plan.fit_intercept))  # type: ignore[arg-type]
        table = Dense(table.values)  # type: ignore[arg-type]
    leaves, structure = jax.tree.flatten(inputs := inputs._replace(X=on_host(table)))
    _prepare(plan, structure, *(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in leaves))
    return inputs


@functools.lru_cache(maxsize=64)
def _prepare(plan: Plan, structure: Any, *leaves: jax.ShapeDtypeStruct) -> None:
    solve(Rehearsal(), plan, structure.unflatten(leaves))


def scores_on(device: jax.Device, model: Softmax, X: Any) -> NDArray[np.float64]:
    """Of a model in NumPy arrays. On a CPU so plain a product needs no program."""
    if scipy.sparse.issparse(X):
        return X @ model.coef.T + model.intercept
    if form_for(device) == "gpu":
        scores = partial(outputs_of, place(model, (device,)), dtype="float64", normalise=False)
        out = np.empty((X.shape[0], len(model.coef)))
        return by_blocks(lambda rows: scores(Dense(rows)), X, out, device)
    X, step = np.asarray(X), max(_CELLS_AT_ONCE // X.shape[1], 1)
    blocks = [X[start : start + step] @ model.coef.T for start in range(0, len(X), step)]
    return np.concatenate(blocks) + model.intercept
