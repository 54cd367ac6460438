"""Why a model predicts what it does, and how sure its coefficients are."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.special
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from jaxml._data import (
    Columns,
    class_weights,
    flag_owners,
    place_labels,
    read_labels,
    redundant_sums,
)
from jaxml._host import densify
from jaxml._migrations import publish
from jaxml._solver import Softmax
from jaxml.estimators import LinearModel, LogisticRegression, TreeEstimator, TreeModel, penalty_of

__all__ = ["Attribution", "shap_values", "standard_errors"]

_MOST_COEFFICIENTS = 2**13
_ROWS_PER_GAP = 10


class _Parts(NamedTuple):
    values: NDArray
    base: NDArray


class Attribution(_Parts):
    """`base + values.sum(1)` is the model's output. It unpacks to those two.

    Attributes:
        values: Shape (rows, features), then outputs if the model has several.
        base: The mean output over the training rows.
        classes: The class that each output stands for, if they are a single target's.
    """

    classes: tuple[Any, ...] = ()


def _of_trees(model: TreeModel, X: Any) -> Attribution:
    X, trees = model.encode(X), model.trees
    if trees[0].slope is not None:
        raise ValueError(
            "shap_values cannot explain leaf_model='linear'. Refit with constant leaves."
        )
    return Attribution(model.shap_values(X), model.training_mean())


def _of_logistic(model: LinearModel, X: Any) -> Attribution:
    if (means := model.record.means) is None:
        raise ValueError(
            "This model was converted or saved without its training means. Fit it again to "
            "explain it."
        )
    coef, owners = model.coef.astype(np.float64), flag_owners(model.columns)
    offsets = np.asarray(densify(model.encode(X))) - means
    places, shape = (np.arange(len(owners)), owners), (len(owners), model.columns.n_features)
    values = [offsets @ scipy.sparse.csr_array((row, places), shape) for row in coef]
    return Attribution(np.stack(values, axis=2), coef @ means + model.estimator.intercept_)


def shap_values(model: Any, X: Any) -> Attribution:
    """What each column adds to each row's output. A categorical column is one feature.

    Trees and forests explain `predict`, or `predict_proba` for classes, by their training
    weights. An automatic forest explains its class shares before their calibration. A
    logistic model explains `decision_function` against its training means.
    """
    if not isinstance(model, TreeEstimator | LogisticRegression):
        raise ValueError(
            f"model must be one of jaxml's estimators, not {type(model).__name__}. For one of "
            "scikit-learn's, call export.from_sklearn first."
        )
    is_tree = isinstance(model, TreeEstimator)
    values, base = (
        _of_trees(TreeModel(model), X) if is_tree else _of_logistic(LinearModel(model), X)
    )
    has_axis = len(base) > 1 or (is_tree and TreeModel(model).held.classifier)
    found = Attribution(values, base) if has_axis else Attribution(values[:, :, 0], base[0])
    if isinstance(classes := getattr(model, "classes_", None), np.ndarray):
        found.classes = tuple(classes[-len(base) :].tolist())
    return found


def _has_a_rare_gap(X: Float[NDArray, "rows flags"], columns: Columns) -> Bool[NDArray, " rows"]:
    """Measured from a few such rows, all of a column's levels would have the same large error."""
    owners, found = flag_owners(columns), np.zeros(len(X), bool)
    for j, levels in columns.levels.items():
        gaps = ~X[:, owners == j].any(1)
        found |= gaps & (_ROWS_PER_GAP * gaps.sum() * len(levels) < len(X))
    return found


def _free_directions(
    X: Float[NDArray, "rows flags"], columns: Columns, scale: NDArray, has_intercept: bool
) -> Float[NDArray, "flags+1 free"]:
    """A basis for the scaled coefficients and the intercept, less what is fixed by convention."""
    is_unused = np.isin(flag_owners(columns), [*columns.left_out, *columns.levels]) & ~X.any(0)
    free = np.eye(len(scale) + 1)[:, np.append(~is_unused, has_intercept)]
    sums = np.pad(redundant_sums(X, columns, has_intercept) / scale, ((0, 0), (0, 1))) @ free
    return free @ scipy.linalg.null_space(sums) if len(sums) else free


def standard_errors(model: Any, X: Any, y: Any) -> Softmax:
    """Those of `coef_` and `intercept_`, in their shapes, from the Hessian on the training rows.

    Only the differences between a column's levels are determined. A level's error is that of its
    distance from the mean of its column's levels. If the column's gaps number a tenth of an
    average level or more, it is that of the distance from those rows.
    A coefficient that is zero whatever the data, as for a column that is left out, gets NaN.
    """
    if not isinstance(model, LogisticRegression):
        raise ValueError(f"model must be a jaxml.LogisticRegression, not {type(model).__name__}.")
    linear = LinearModel(model)
    (alpha, l1_ratio), fitted = penalty_of(model), linear.softmax()
    if alpha and l1_ratio:
        raise ValueError(
            "An L1 penalty has no Hessian at zero. Refit with l1_ratio=0 for standard errors."
        )
    if not 1 < len(fitted.coef) <= _MOST_COEFFICIENTS / (fitted.coef.shape[1] + 1):
        raise ValueError(
            f"standard_errors takes two classes or more, and up to {_MOST_COEFFICIENTS:,} "
            "coefficients."
        )
    X = np.asarray(densify(linear.encode(X)), np.float64)
    y = place_labels(read_labels(y, len(X)), model.classes_)
    if (y < 0).any():
        raise ValueError("y has labels that the model never saw. Pass its training rows.")
    weight = class_weights(model.class_weight, model.classes_, y, np.ones(len(y)))[y]
    kept = ~_has_a_rare_gap(X, linear.columns)
    X, weight = X[kept], weight[kept]
    shares = scipy.special.softmax(X @ fitted.coef.T + fitted.intercept, axis=1)

    # Only differences between classes matter. Columns are standardised to keep precision.
    k, has_intercept = len(fitted.coef), bool(model.fit_intercept)
    basis = np.array([[0.0], [1.0]]) if k == 2 else scipy.linalg.null_space(np.ones((1, k)))
    centre = X.mean(0) * model.fit_intercept
    scale = np.where(np.ptp(X, axis=0) > 0, X.std(0), 1)
    free = _free_directions(X, linear.columns, scale, has_intercept)
    Z = np.column_stack([(X - centre) / scale, np.ones(len(X))]) @ free
    to_raw = (
        np.block([[np.diag(1 / scale), np.zeros((len(scale), 1))], [-centre / scale, 1]]) @ free
    )

    def block(a: Any, b: Any) -> Any:
        return (Z.T * (weight * (shares @ (a * b) - (shares @ a) * (shares @ b)))) @ Z

    hessian = np.block([[block(a, b) for b in basis.T] for a in basis.T])
    hessian += np.kron(np.eye(k - 1), alpha * to_raw[:-1].T @ to_raw[:-1])
    bends, directions = np.linalg.eigh(hessian)
    if bends[0] <= 1e-13 * bends[-1]:
        raise ValueError(
            "Some coefficients are not determined: a column is constant or follows from others. "
            "Drop one, pass a set of flags as one column of text, or fit with a finite C."
        )
    root = (directions / np.sqrt(bends)).reshape(k - 1, free.shape[1], -1)
    errors: Any = np.linalg.norm(to_raw @ np.tensordot(basis[int(k == 2) :], root, 1), axis=2)
    errors[:, :-1][:, np.linalg.norm(free[:-1], axis=1) < 1e-9] = np.nan
    return Softmax(errors[:, :-1], errors[:, -1])


publish(__name__, *map(globals().get, __all__))
