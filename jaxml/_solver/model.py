"""The model, and the scaling of the columns that it is found in.

Dense columns are brought near [-1, 1], where float32 loses least, and huge cells are found. The
same rules serve a JAX array and a NumPy table.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxml._numerics import AnyArray, KeepsPrecision, namespace
from jaxml._solver.design import HUGE, Design

_SAMPLE = 127


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Softmax(KeepsPrecision):
    """A row's scores are `coef @ x + intercept`. Two classes have two rows of `coef` too."""

    coef: Float[Array, "classes features"]
    intercept: Float[Array, " classes"]


class Info(NamedTuple):
    """How a fit went.

    Attributes:
        n_iter: The number of steps taken, or of passes over the rows with mini-batches.
        converged: Whether the stopping test was met.
        separable: Whether the fit has no penalty and was found to have no optimum.
        loss: The final objective: the weighted mean log loss plus penalty / total weight.
        loss_curve: The objective before each step. Entries from `n_iter` on are `loss`.
    """

    n_iter: Int[Array, ""]
    converged: Bool[Array, ""]
    separable: Bool[Array, ""]
    loss: Float[Array, ""]
    loss_curve: Float[Array, " max_iter"]


class Scaling(NamedTuple):
    """The solver's columns are `(X - centre) * scale`."""

    centre: Float[AnyArray, " features"]
    scale: Float[AnyArray, " features"]

    def to_model(self, theta: Float[AnyArray, "k features+1"], n_classes: int) -> Softmax:
        if len(theta) < n_classes:
            theta = namespace(theta).concatenate([-theta, theta]) / 2
        coef = theta[:, :-1] * self.scale
        return Softmax(coef, theta[:, -1] - (coef * self.centre).sum(1))


def tameness_of(
    excess: Float[AnyArray, " rows"], weight: Float[AnyArray, " rows"]
) -> Float[AnyArray, " rows"]:
    """See `Objective.tameness`."""
    return 1 / namespace(excess).where(weight * excess > 0, excess.astype("float64"), 1) ** 2


@np.errstate(all="ignore")
def find_scaling(
    table: Any,
    weight: Float[AnyArray, " rows"],
    fit_intercept: bool,
    if_constant: float = 0,
) -> tuple[Scaling, Float[AnyArray, " rows"]]:
    """Of a `Dense` or a `HostTable`, with each row's tameness.

    A constant column gets the scale `if_constant`. The preconditioner centres the columns exactly,
    so a sample of the rows will do here.
    """
    xp: Any = namespace(weight)
    ends = xp.cumsum(weight > 0, dtype="int64")
    index = xp.searchsorted(ends, xp.arange(_SAMPLE) * ends[-1] // _SAMPLE, side="right")
    sample, (low, high) = table.values[index], table.extent()
    a, b, c = sample[0], sample[_SAMPLE // 2], sample[-1]
    middle = xp.clip(a, xp.minimum(b, c), xp.maximum(b, c))
    gap = xp.abs(sample - middle)
    usual = xp.exp(xp.log(gap + (gap == 0)).sum(0) / (gap > 0).sum(0, dtype=gap.dtype))
    unit = xp.nan_to_num(1 / usual)
    suspect = xp.maximum(high - middle, middle - low) * unit > HUGE
    tameness = tameness_of(table.excess(middle, unit, suspect), weight)

    # Measured from a row's own value, a constant column's centre is exact.
    shares = weight[index] * tameness[index]
    shares = (shares / shares.sum()).astype(sample.dtype)
    centre = (middle + (shares[:, None] * (sample - middle)).sum(0)) * fit_intercept
    reach = xp.maximum(high - centre, centre - low)
    scale = xp.where(reach > np.finfo(sample.dtype).tiny ** 0.45, 1 / reach, if_constant)
    return Scaling(centre.astype("float64"), scale.astype("float64")), tameness


@partial(jax.jit, static_argnames=("dtype", "normalise"))
def outputs_of(
    model: Softmax, X: Design, dtype: Any, normalise: bool
) -> Float[Array, "rows classes"]:
    # In float64, because a large intercept may have to cancel a column such as a timestamp.
    scores = X.astype(jnp.float64).times(model.coef).T + model.intercept
    return (jax.nn.softmax(scores) if normalise else scores).astype(dtype)
