"""The uncertainty of a logistic model's coefficients."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.special

from jaxml._data import class_weights, place_labels, read_labels
from jaxml._grower import densify
from jaxml.estimators import LogisticRegression
from jaxml.softmax import Softmax

_MOST_COEFFICIENTS = 2**13


def standard_errors(model: Any, X: Any, y: Any) -> Softmax:
    """Those of `coef_` and `intercept_`, in their shapes, from the Hessian on the training rows."""
    if not isinstance(model, LogisticRegression):
        raise ValueError(f"model must be a jaxml.LogisticRegression, not {type(model).__name__}.")
    (alpha, l1_ratio), fitted = model._penalty(), model._softmax()
    if alpha and l1_ratio:
        raise ValueError(
            "An L1 penalty has no Hessian at zero. Refit with l1_ratio=0 for standard errors."
        )
    if not 1 < len(fitted.coef) <= _MOST_COEFFICIENTS / (fitted.coef.shape[1] + 1):
        raise ValueError(
            f"standard_errors takes two classes or more, and up to {_MOST_COEFFICIENTS:,} "
            "coefficients."
        )
    X = np.asarray(densify(model._encode(X)), np.float64)
    y = place_labels(read_labels(y, len(X)), model.classes_)
    if (y < 0).any():
        raise ValueError("y has labels that the model never saw. Pass its training rows.")
    weight = class_weights(model.class_weight, model.classes_, y, np.ones(len(y)))[y]
    shares = scipy.special.softmax(X @ fitted.coef.T + fitted.intercept, axis=1)

    # Only differences between classes matter. Columns are standardised to keep precision.
    k, width = len(fitted.coef), X.shape[1] + bool(model.fit_intercept)
    basis = np.array([[0.0], [1.0]]) if k == 2 else scipy.linalg.null_space(np.ones((1, k)))
    centre = X.mean(0) * model.fit_intercept
    scale = np.where(np.ptp(X, axis=0) > 0, X.std(0), 1)
    Z = np.column_stack([(X - centre) / scale, np.ones(len(X))])[:, :width]
    to_raw = np.block([[np.diag(1 / scale), np.zeros((len(scale), 1))], [-centre / scale, 1]])[
        :, :width
    ]

    def block(a: Any, b: Any) -> Any:
        return (Z.T * (weight * (shares @ (a * b) - (shares @ a) * (shares @ b)))) @ Z

    hessian = np.block([[block(a, b) for b in basis.T] for a in basis.T])
    hessian += np.diag(np.tile(np.append(alpha / scale**2, 0)[:width], k - 1))
    bends, directions = np.linalg.eigh(hessian)
    if bends[0] <= 1e-13 * bends[-1]:
        raise ValueError(
            "Some coefficients are not determined: a column is constant or follows from others, "
            "as a full set of flags does. Drop one, or fit with a finite C."
        )
    root = (directions / np.sqrt(bends)).reshape(k - 1, width, -1)
    errors: Any = np.linalg.norm(to_raw @ np.tensordot(basis[int(k == 2) :], root, 1), axis=2)
    return Softmax(errors[:, :-1], errors[:, -1])
