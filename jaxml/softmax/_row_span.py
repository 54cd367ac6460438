"""Wide tables. Under an L2 penalty the best coefficients are a combination of the rows."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from jaxml.softmax._model import Softmax
from jaxml.softmax._solve import Inputs, Plan

_LEAST_FEATURES = 512
_MOST_ROWS = 1024
"""With more, finding the span costs more than the steps that it makes cheaper."""


class RowSpan(NamedTuple):
    """An orthonormal basis of the span is `to_rows.T @ (X - centre)`."""

    centred: Float[NDArray, "rows features"]
    centre: Float[NDArray, " features"]
    to_rows: Float[NDArray, "rows rank"]
    coordinates: Any
    """Of the rows in that basis."""

    def restore(self, model: Softmax) -> Softmax:
        coef: Any = (model.coef @ self.to_rows.T) @ self.centred
        return Softmax(coef, model.intercept - coef @ self.centre)


@np.errstate(all="ignore")
def row_span(plan: Plan, inputs: Inputs) -> RowSpan | None:
    """None unless the fit is the same in the span, and cheaper."""
    X: Any = inputs.X
    others = plan.optimizer, inputs.learning_rate, inputs.init
    if not isinstance(X, np.ndarray) or inputs.l1_ratio or any(x is not None for x in others):
        return None
    if len(X) > _MOST_ROWS or X.shape[1] < max(2 * len(X), _LEAST_FEATURES):
        return None
    centre = X.mean(0, np.float64) * plan.fit_intercept
    centred = X - centre
    gram = centred @ centred.T
    # Rounding blurs the small eigenvalues. That is harmless while the penalty outweighs it.
    blur = 1e-15 * np.trace(gram)
    if not 0 < 1e6 * blur * inputs.weight.max() < inputs.alpha:
        return None
    squares, vectors = np.linalg.eigh(gram)
    lengths, vectors = np.sqrt(squares[squares > blur]), vectors[:, squares > blur]
    return RowSpan(centred, centre, vectors / lengths, vectors * lengths)
