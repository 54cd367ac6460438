"""Wide tables. Under an L2 penalty the best coefficients are a combination of the rows."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from jaxml.softmax._model import Softmax
from jaxml.softmax._solve import Inputs, Plan

_BLUR = 1e-15
_LEAST_FEATURES = 512
_MOST_ROWS = 1024
"""With more, finding the span costs more than the steps that it makes cheaper."""


class RowSpan(NamedTuple):
    """An orthonormal basis of the span is `to_rows.T @ (X - centre)`."""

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
    if not inputs.alpha or n_rows > _MOST_ROWS or n_features < max(2 * n_rows, _LEAST_FEATURES):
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
