"""Fitting softmax regression on a table that is not traced, in slices that can be interrupted."""

import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import scipy.sparse
from jax import Array
from jaxtyping import Bool

from jaxml._host.solver_table import (
    HostTable,
    Sizes,
    exact_table,
    is_short,
    padded_array,
    padded_sizes,
    rounded_table,
    row_span,
    steps_as_dear_as_span,
    steps_in_a_slice,
)
from jaxml._runtime import Devices, Program, on_host, pad_rows, place, runs_on_host, to_host
from jaxml._solver import Dense, Design, Info, Inputs, Plan, Progress, Runner, Softmax, solve

_USUAL_STEPS = 20
S = TypeVar("S", bound=Any)


def _stored(function: Callable[..., Any], static: tuple[Hashable, ...], consumes: bool) -> Program:
    return Program(function, static, "softmax regression", consumes=consumes)


class HostRunner(Runner):
    """Between slices an interrupt can land, and `report(n_iter, loss)` is called."""

    def __init__(self, stored: bool, n_steps: int, report: Callable[[int, float], None]) -> None:
        self.stored, self.n_steps, self.report = stored, np.int32(n_steps), report
        self.fetched: tuple[Progress, Progress] | None = None

    def __call__(
        self, function: Callable[..., Any], *static: Hashable, consumes: bool = False
    ) -> Callable[..., Any]:
        if self.stored:
            return _stored(function, static, consumes)  # type: ignore[return-value]
        return partial(jax.jit(function, static_argnums=range(len(static))), *static)

    def _fetch(self, progress: Progress) -> Progress:
        """Nested loops end on the same state, which is fetched once."""
        if self.fetched is None or self.fetched[0] is not progress:
            self.fetched = progress, jax.tree.map(np.copy, to_host(progress))
        return self.fetched[1]

    def loop(self, condition: Callable[[Progress], Any], body: Callable[[S], S], state: S) -> S:
        while condition(progress := self._fetch(state.progress)):
            self.report(int(progress.n_iter), float(progress.loss))
            state = body(state)
        return state

    def until_pause(self, take_steps: Callable[[S, Any], S], state: S) -> S:
        def one_slice(state: S) -> S:
            return take_steps(state, self.n_steps)

        return self.loop(lambda p: p.is_before(p.pause), one_slice, one_slice(state))

    def only_if(self, flag: Array, test: Callable[[], Array]) -> Bool[Array, ""]:
        return test() if to_host(flag) else flag

    @np.errstate(all="ignore")
    def lightly(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*to_host(args))


class Rehearsal(Runner):
    """Goes through a fit with shapes alone, so that its stored pieces compile side by side."""

    def __init__(self) -> None:
        self.has_looped = False

    def __call__(
        self, function: Callable[..., Any], *static: Hashable, consumes: bool = False
    ) -> Callable[..., Any]:
        return lambda *args: _stored(function, static, consumes).prepare(*args).results()

    def loop(self, condition: Callable[[Progress], Any], body: Callable[[S], S], state: S) -> S:
        """A fit may well end before a second loop."""
        is_first, self.has_looped = not self.has_looped, True
        return body(state) if is_first else state

    def only_if(self, flag: Array, test: Callable[[], Array]) -> Bool[Array, ""]:
        return flag

    def lightly(self, function: Callable[..., Any], *args: Any) -> Any:
        return jax.eval_shape(function, *args)


class _Penalised(Runner):
    """Under a trace, without the test for separable classes, which a penalty makes needless."""

    def only_if(self, flag: Array, test: Callable[[], Array]) -> Bool[Array, ""]:
        return flag & False


def _solve_at_once(plan: Plan, inputs: Inputs) -> tuple[Softmax, Info]:
    """For a fit that is too short to need slices, whose calls would cost more than its steps."""
    return solve(_Penalised(), plan, inputs)


def _present_rows(inputs: Inputs) -> Inputs:
    X: Any = inputs.X
    rows, X = np.flatnonzero(inputs.weight), X.tocsr() if scipy.sparse.issparse(X) else X
    return inputs._replace(X=X[rows], y=inputs.y[rows], weight=inputs.weight[rows])


class _Attempt(NamedTuple):
    plan: Plan
    inputs: Inputs
    is_trial: bool = False
    """Whether it has fewer steps than the user allows, so that using them all settles nothing."""
    may_round: bool = False
    """Whether the table is to be taken in float32, if that is precise enough."""
    restore: Callable[[Softmax], Softmax] = lambda model: model


def _attempts(plan: Plan, inputs: Inputs, devices: Devices) -> Iterator[_Attempt]:
    """Ways to solve, from the cheapest. The last one's result stands."""
    n_steps = steps_as_dear_as_span(plan, inputs) if runs_on_host(devices) else None
    if n_steps is not None and n_steps >= _USUAL_STEPS and inputs.tol:
        # Finding the span of a wide table's rows is costly, and an easy fit ends sooner without.
        few: Any = np.minimum(inputs.max_iter, n_steps)
        plain = replace(plan, may_use_blocks=False)
        yield _Attempt(plain, inputs._replace(max_iter=few), is_trial=True, may_round=True)
    if n_steps is not None and (span := row_span(plan, inputs)):
        yield _Attempt(plan, inputs._replace(X=span.coordinates), restore=span.restore)
    else:
        yield _Attempt(plan, inputs, may_round=True)
        yield _Attempt(plan, inputs)


def fit_padded(
    plan: Plan, inputs: Inputs, devices: Devices, report: Callable[[int, float], None]
) -> tuple[Softmax, Info]:
    """`solve`, from and to NumPy arrays. `inputs.X` is an array or a SciPy sparse matrix.

    `report` gets the number of steps and the loss from time to time.
    """
    if scipy.sparse.issparse(inputs.X) and len(devices) > 1:
        raise ValueError("A sparse X is fitted on one device. Pass a single device, or a dense X.")
    # Rows of no weight could spoil the scaling. Batches keep them, since they set the order.
    if not (plan.batch_size or inputs.weight.all()):
        inputs = _present_rows(inputs)
    for attempt in _attempts(plan, inputs, devices):
        model, info, was_rounded = _fit(attempt, devices, report)
        # Only rounding can end a fit early that another attempt would carry on.
        is_final = not attempt.is_trial and (info.n_iter == inputs.max_iter or not was_rounded)
        if info.converged or is_final:
            break
    return attempt.restore(model), info


def _fit(
    attempt: _Attempt, devices: Devices, report: Callable[[int, float], None]
) -> tuple[Softmax, Info, bool]:
    """The last result says whether the table was rounded."""
    plan, inputs = attempt.plan, attempt.inputs
    X: Any = inputs.X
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

    rounded = rounded_table(inputs, sizes.classes, room) if default and attempt.may_round else None
    table = rounded or exact_table(X, room, bool(plan.batch_size), stored)
    padded = _padded_inputs(inputs, sizes, room)
    if not stored:
        model, info = solve(run, plan, _for_devices(padded, table, devices))
    elif isinstance(table, HostTable) and is_short(room, inputs):
        at_once = _stored(_solve_at_once, (plan,), consumes=False)
        model, info = to_host(at_once(_for_host(plan, padded, table)))
    else:
        leaves, structure = jax.tree.flatten(placed := _for_host(plan, padded, table))
        _prepare(plan, structure, *((a.shape, a.dtype) for a in leaves))
        model, info = solve(run, plan, placed)
    used = slice(sizes.classes)
    return Softmax(model.coef[used, : sizes.features], model.intercept[used]), info, bool(rounded)


def _padded_inputs(inputs: Inputs, sizes: Sizes, room: Sizes) -> Inputs:
    """All but the table."""
    shape = room.classes, room.features
    fields: Any = {
        name: pad_rows(np.asarray(getattr(inputs, name)), room.rows) for name in ("y", "weight")
    }
    fields["init"] = jax.tree.map(
        lambda array: padded_array(array, shape[: array.ndim]), inputs.init
    )
    return inputs._replace(**fields | {"n_classes": np.int32(sizes.classes)})


def _for_devices(inputs: Inputs, table: Design | HostTable, devices: Devices) -> Inputs:
    rows = Dense(table.values) if isinstance(table, HostTable) else table, inputs.y, inputs.weight  # type: ignore[arg-type]
    return Inputs._make([*place(rows, devices, split=True), *place(inputs[3:], devices)])


def _for_host(plan: Plan, inputs: Inputs, table: Design | HostTable) -> Inputs:
    if isinstance(table, HostTable):
        inputs = inputs._replace(scaled=table.standardise(inputs.weight, plan.fit_intercept))  # type: ignore[arg-type]
        table = Dense(table.values)  # type: ignore[arg-type]
    return inputs._replace(X=on_host(table))


@functools.lru_cache(maxsize=64)
def _prepare(plan: Plan, structure: Any, *leaves: tuple[Any, np.dtype]) -> None:
    solve(Rehearsal(), plan, structure.unflatten(jax.ShapeDtypeStruct(*leaf) for leaf in leaves))
