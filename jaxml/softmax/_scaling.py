"""Bringing dense columns near [-1, 1], where float32 loses least, and finding huge cells.

The same rules serve a JAX array and a NumPy table.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxml._numerics import namespace
from jaxml.softmax._design import HUGE
from jaxml.softmax._model import Softmax

_SAMPLE = 127


class Scaling(NamedTuple):
    """The solver's columns are `(X - centre) * scale`."""

    centre: Float[Any, " features"]
    scale: Float[Any, " features"]

    def to_model(self, theta: Float[Any, "k features+1"], n_classes: int) -> Softmax:
        if len(theta) < n_classes:
            theta = namespace(theta).concatenate([-theta, theta]) / 2
        coef = theta[:, :-1] * self.scale
        return Softmax(coef, theta[:, -1] - (coef * self.centre).sum(1))


def tameness_of(excess: Float[Any, " rows"], weight: Float[Any, " rows"]) -> Float[Any, " rows"]:
    """See `Objective.tameness`."""
    return 1 / namespace(excess).where(weight * excess > 0, excess.astype("float64"), 1) ** 2


@np.errstate(all="ignore")
def find_scaling(
    table: Any,
    weight: Float[Any, " rows"],
    fit_intercept: bool,
    if_constant: float = 0,
) -> tuple[Scaling, Float[Any, " rows"]]:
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
