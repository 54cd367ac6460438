"""Exact SHAP values."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._data import flag_owners
from jaxml._grower import densify
from jaxml._runtime import count_cores, local_device
from jaxml.estimators import LogisticRegression, TreeBased


class Attribution(NamedTuple):
    """`base + values.sum(1)` is the model's output.

    Attributes:
        values: Shape (rows, features), then outputs if the model has several.
        base: The mean output over the training rows.
    """

    values: NDArray
    base: NDArray


def _of_trees(model: Any, X: Any) -> Attribution:
    X, trees = model._encode(X), model._model.compact
    if trees[0].slope is not None:
        raise ValueError(
            "shap_values cannot explain leaf_model='linear'. Refit with constant leaves."
        )
    means = [
        (tree.weight * (tree.left == 0) / tree.weight[0]) @ value
        for tree, value in zip(trees, model._averaged_values(), strict=True)
    ]
    n_threads = model._n_threads if hasattr(model, "n_jobs") else count_cores()
    return Attribution(
        model._model.shap_values(X, local_device(model.device, X), n_threads, model._votes_hard()),
        np.mean(means, 0),
    )


def _of_logistic(model: Any, X: Any) -> Attribution:
    if model._means is None:
        raise ValueError(
            "This model was converted or saved without its training means. Fit it again to "
            "explain it."
        )
    coef, owners = model._dense_coef().astype(np.float64), flag_owners(model._columns)
    offsets = np.asarray(densify(model._encode(X))) - model._means
    places, shape = (np.arange(len(owners)), owners), (len(owners), model.n_features_in_)
    values = [offsets @ scipy.sparse.csr_array((row, places), shape) for row in coef]
    return Attribution(np.stack(values, axis=2), coef @ model._means + model.intercept_)


def shap_values(model: Any, X: Any) -> Attribution:
    """What each column adds to each row's output. A categorical column is one feature.

    Trees and forests explain `predict`, or `predict_proba` for classes, by their training
    weights. A logistic model explains `decision_function` against its training means.
    """
    if not isinstance(model, TreeBased | LogisticRegression):
        raise ValueError(
            f"model must be one of jaxml's estimators, not {type(model).__name__}. For one of "
            "scikit-learn's, call export.from_sklearn first."
        )
    model._require_fitted()
    values, base = (_of_trees if isinstance(model, TreeBased) else _of_logistic)(model, X)
    has_axis = len(base) > 1 or (isinstance(model, TreeBased) and model._model.classifier)
    return Attribution(values, base) if has_axis else Attribution(values[:, :, 0], base[0])
