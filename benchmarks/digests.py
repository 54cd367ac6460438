"""Digests of fitted models, which must be the same on every device and JAX version."""

import hashlib
from typing import Any

import jax
import numpy as np
import scipy.sparse

import jaxml

EXPECTED = {
    "gini": "cf421c87743a6371",
    "entropy": "a00f7710f54f28e3",
    "regression": "c6765ba2f4e8a78e",
    "poisson": "93ef1a85a43bf57a",
    "missing": "68493591409ce4c3",
    "categories": "4821f6417812dd36",
    "smoothing": "92ff933dacb096c5",
    "critical value": "6c12952f4ed3e40d",
    "pruning": "b1ef5bdbfe9f494e",
    "forest": "cf8b7e103d77e8db",
    "extra-trees": "ab7a8953b2343e48",
    "absolute error": "21931f2190aeb7f9",
    "constraints": "1931bb852e7faa84",
    "several outputs": "d1b564afa21d59f3",
    "sparse": "f6eede5e73897074",
    "large classes": "73a53d6f7c48ccdc",
    "large regression": "bb4daed47d8c3784",
}
LARGE = {"large classes": 440_000, "large regression": 270_000}
"""Enough for the GPU form to take large sorts, and to fetch each tree in slices."""


def _table(n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Made with integers and single roundings only, so that it is the same everywhere."""
    draws = np.random.RandomState(0).randint(0, 10**6, (n_rows, 8))
    X = np.column_stack([draws[:, :3] / 997, draws[:, 3] % 9, draws[:, 4] % 40])
    signal = draws[:, 0] + draws[:, 1] // 2 + draws[:, 3] % 9 % 4 * 200_000 + draws[:, 5] // 2
    return X, signal / 9973, (1 + draws[:, 6]) / 331


def _spread_out(X: np.ndarray) -> scipy.sparse.csr_array:
    """Each cell in a column that its value chooses, in a table wide enough to stay sparse."""
    cells = scipy.sparse.coo_array(X[:1500])
    rows, columns = cells.coords
    places = rows, 300 * columns + (cells.data // 4).astype(int)
    return scipy.sparse.csr_array((cells.data, places), (1500, 1500))


def fitted(name: str, device: Any) -> tuple[Any, np.ndarray]:
    X, y, weight = _table(LARGE.get(name, 1500))
    labels, holes = (y // 70).astype(int), np.where((X * 997).round() % 7 == 0, np.nan, X)
    tree, regressor = jaxml.DecisionTreeClassifier, jaxml.DecisionTreeRegressor
    rules = ["reduced_error", "critical_value"]
    model, *data = {
        "gini": (tree(), X, labels),
        "entropy": (tree(criterion="entropy"), X, labels, weight),
        "regression": (regressor(), X, y, weight),
        "poisson": (regressor(criterion="poisson"), X, y, weight),
        "missing": (tree(), holes, labels),
        "categories": (regressor(categorical_features=[3, 4], level_smoothing=0), holes, y),
        "smoothing": (tree(categorical_features=[3, 4]), holes, labels, weight),
        "pruning": (
            regressor(pruning=rules, graft=True, critical_fraction=0.8, ccp_alpha=0.05),
            X,
            y,
            weight,
        ),
        "critical value": (regressor(pruning="critical_value"), X, y, weight),
        "forest": (jaxml.RandomForestClassifier(8, min_samples_leaf=2), X, labels, weight),
        "extra-trees": (jaxml.ExtraTreesRegressor(4, max_features=2), X, y),
        "absolute error": (regressor(criterion="absolute_error"), holes, y, weight),
        "constraints": (regressor(monotonic_cst=[1, 1, 0, 0, -1]), holes, y),
        "several outputs": (tree(), X, np.column_stack([labels, weight > 1500])),
        "sparse": (jaxml.RandomForestClassifier(2, max_depth=12), _spread_out(X), labels),
        "large classes": (
            jaxml.RandomForestClassifier(2),
            X.astype(np.float32),
            np.where(weight > 1500, (weight % 5).astype(int), labels),
        ),
        "large regression": (
            jaxml.RandomForestRegressor(2, max_features=2, bootstrap=False),
            holes,
            y,
            weight,
        ),
    }[name]
    return model.set_params(random_state=0, device=device).fit(*data), data[0]


def digest(name: str, device: Any = None) -> str:
    """Of every node in use, the importances and the predictions."""
    model, X = fitted(name, device)
    predicted = getattr(model, "predict_proba", model.predict)(X)
    arrays = [
        model.feature_importances_,
        *(predicted if isinstance(predicted, list) else [predicted]),
    ]
    for one in getattr(model, "estimators_", [model]):
        nodes = [np.asarray(array) for array in jax.tree.leaves(one.model_) if array.ndim]
        arrays += [array[: one.tree_.node_count] for array in nodes]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
