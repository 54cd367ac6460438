"""A criterion's sizes, and trials of its methods before they are buried in the grower."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxml._kernel import VECTOR, can_be_native
from jaxml._numerics import is_traced, x64
from jaxml.criteria._classification import GiniTerms, SeveralOutputs
from jaxml.criteria._fields import Blank, static_and_fields, with_fields
from jaxml.criteria._interface import (
    BUILT_IN,
    ClassCriterion,
    Criterion,
    Summary,
    Traits,
    traits_of,
)
from jaxml.criteria._regression import MeanCriterion

_MOST_NATIVE_OUTPUTS = 256
"""With many more, XLA hands the kernel's reductions to threads and libraries."""


def is_built_in(criterion: Criterion | Blank) -> bool:
    return type(criterion) in (*BUILT_IN, SeveralOutputs)


@dataclass(frozen=True)
class Layout(Traits):
    """The sizes that a criterion works with, beside its traits."""

    n_statistics: int
    n_values: int
    one_hot: bool
    """Whether a row adds only its weight to its class, at a cost that ignores the others."""
    native: bool
    """Whether the methods can run inside the CPU's native loops."""
    n_scored: int
    """How many of the statistics, from the first, `score` and `order` read."""
    symmetric: bool
    """Whether `score` is known not to depend on which side is the left."""
    centred: bool = False
    """Whether it has the statistics of a `MeanCriterion`, for which each node chooses a centre."""

    @property
    def totals(self) -> tuple[int, int]:
        """(groups, width) of a node's integer totals."""
        return (self.n_statistics, 1) if self.one_hot else (1, 1 + self.n_statistics)

    @property
    def scored(self) -> tuple[int, int]:
        """The part of `totals` that the search for a cut needs."""
        return self.totals if self.one_hot else (1, 1 + self.n_scored)


def least_target(criterion: Criterion) -> float:
    """This trait alone holds for subclasses too."""
    return max(BUILT_IN.get(kind, Traits()).least_target for kind in type(criterion).__mro__)


def check_criterion(criterion: Criterion, y: Any, weight: Any) -> None:
    """Raise a ValueError if the criterion is faulty or does not suit these targets."""
    _require_criterion(criterion)
    layout_of(static_and_fields(criterion)[0], y.shape[1:])
    if is_traced(y, weight, criterion):
        return
    y = np.asarray(y)[np.asarray(weight) > 0]
    least = least_target(criterion)
    if y.min() < least or y.max() <= least:
        raise ValueError(
            f"The {type(criterion).__name__} criterion needs y with no negative value and a "
            "positive sum."
        )
    if not is_built_in(criterion):
        _try_on_targets(criterion, y)


@x64
def _try_on_targets(criterion: Criterion, y: NDArray) -> None:
    """A NaN would silently rule out every cut. Try a mixed node and a pure one."""
    distinct = np.unique(y, axis=0)
    sample = distinct[np.linspace(0, len(distinct) - 1, 1024).round().astype(int)]
    for rows in sample, sample[[0] * len(sample)]:
        results = _evaluate(*static_and_fields(criterion), rows)
        if is_traced(results):
            return
        for name in "statistics", "impurity", "value":
            if not np.isfinite(results[name]).all():
                raise ValueError(
                    f"The criterion's method {type(criterion).__name__.lstrip('_')}.{name} "
                    "returned NaN or infinity on these targets. Guard divisions and logarithms of "
                    "zero, for example with jnp.where or jax.scipy.special.xlogy."
                )
        if np.isnan(results["score"]) and rows is sample and len(distinct) > 1:
            raise ValueError(
                f"The criterion's method {type(criterion).__name__}.score returned NaN for two "
                "sides that each hold all the targets. Return -inf to rule a cut out."
            )


@functools.partial(jax.jit, static_argnums=0)
def _evaluate(static: Criterion | Blank, fields: Any, y: Any) -> dict[str, Any]:
    criterion, low, high = with_fields(static, fields), y.min(0), y.max(0)
    statistics = jax.vmap(criterion.statistics, (0, None, None))(y, low, high)
    node = Summary(jnp.float64(len(y)), statistics.sum(0, dtype=jnp.float64), low, high)
    return {
        "statistics": statistics,
        "impurity": criterion.impurity(node),
        "value": criterion.value(node),
        "score": criterion.score(node, node),
    }


def _require_criterion(criterion: object) -> None:
    if not isinstance(criterion, Criterion):
        raise ValueError(
            "criterion must be an instance of jaxml.criteria.Criterion, such as Gini(n_classes) "
            f"or SquaredError(), not {criterion!r}."
        )


@functools.lru_cache(maxsize=256)
@x64
def layout_of(criterion: Criterion | Blank, target_shape: tuple[int, ...]) -> Layout:
    traits = traits_of(criterion)
    if traits.terms:
        n = int(criterion.n_classes)  # type: ignore[union-attr]
        return Layout(n, n, one_hot=True, native=True, n_scored=n, symmetric=True, **vars(traits))
    if isinstance(criterion, SeveralOutputs):
        traits = Traits(gain=criterion.gain, quadratic=isinstance(criterion.terms, GiniTerms))
    elif not (isinstance(criterion, MeanCriterion) and is_built_in(criterion)):
        return replace(_traced_layout(criterion, target_shape), **vars(traits))
    (n,), is_mean = target_shape, isinstance(criterion, MeanCriterion)
    if traits.medians and n > _MOST_NATIVE_OUTPUTS:
        raise ValueError(
            f"criterion={traits.names[0]!r} takes up to {_MOST_NATIVE_OUTPUTS} targets, not {n}. "
            "Fit them in groups."
        )
    native, centred = n <= _MOST_NATIVE_OUTPUTS, is_mean and not traits.medians
    return Layout(2 * n if is_mean else n, n, False, native, n, True, centred, **vars(traits))


def _traced_layout(criterion: Criterion | Blank, target_shape: tuple[int, ...]) -> Layout:
    """Trace every method, raising an error that names the one at fault."""
    jaxprs, shapes = [], criterion.shapes if isinstance(criterion, Blank) else ()
    kind = type(with_fields(criterion, shapes))

    def shape_of(name: str, ndim: int, *args: Any) -> tuple[int, ...]:
        def method(fields: Any, *args: Any) -> Any:
            return getattr(with_fields(criterion, fields), name)(*args)

        owner = f"{kind.__name__.lstrip('_')}.{name}"
        try:
            traced, result = jax.make_jaxpr(method, return_shape=True)(shapes, *args)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise ValueError(
                f"The criterion's method {owner} failed under JAX tracing ({cause}). Write it with "
                "jax.numpy, and jnp.where in place of `if`."
            ) from error
        shape = getattr(result, "shape", None)
        if shape is None or len(shape) != ndim or 0 in shape:
            got = f"shape {shape}" if shape is not None else f"a {type(result).__name__}"
            wanted = "a vector" if ndim else "a scalar"
            raise ValueError(f"The criterion's method {owner} must return {wanted}, not {got}.")
        jaxprs.append(traced.jaxpr)
        return shape

    classes = issubclass(kind, ClassCriterion)
    y = jax.ShapeDtypeStruct(target_shape, jnp.int32 if classes else jnp.float64)
    (n_statistics,) = shape_of("statistics", 1, y, y, y)
    weight, sums = (jax.ShapeDtypeStruct(shape, jnp.float64) for shape in [(), (n_statistics,)])
    node = Summary._make([weight, sums, y, y, weight, None])
    shape_of("impurity", 0, node)
    (n_values,) = shape_of("value", 1, node)
    shape_of("score", 0, node, node)
    shape_of("order", 0, node, node)
    one_hot = kind.statistics is ClassCriterion.statistics
    # A kernel finds the statistics of a vector of rows at once.
    native = can_be_native(jaxprs[0], 1 if one_hot else VECTOR)
    native &= all(map(can_be_native, jaxprs[1:]))
    centred = kind.statistics is MeanCriterion.statistics
    return Layout(n_statistics, n_values, one_hot, native, n_statistics, False, centred=centred)
