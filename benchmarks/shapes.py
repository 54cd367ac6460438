"""A grid of shapes on which tree and linear libraries tend to slow down or swell."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from benchmarks.race import Entry, Race
from benchmarks.tables import Tables


class Shape(NamedTuple):
    title: str
    estimator: str
    parameters: dict[str, Any]
    n_rows: int
    n_columns: int
    n_classes: int = 2
    """Zero for regression."""
    cells_per_row: int = 0
    """If not zero, the table is sparse."""
    n_levels: int = 0
    """If not zero, the first column is categorical. scikit-learn gets its codes as numbers."""
    dtype: Any = np.float32


FOREST, TEN = "RandomForestClassifier", {"n_estimators": 10}
SHAPES = [
    Shape("extra-trees", "ExtraTreesClassifier", TEN, 20_000, 28),
    Shape("extra-trees, float64", "ExtraTreesClassifier", TEN, 20_000, 28, dtype=np.float64),
    Shape("extra-trees, narrow", "ExtraTreesClassifier", TEN, 20_000, 6),
    Shape("extra-trees, regression", "ExtraTreesRegressor", TEN, 10_000, 10, 0),
    Shape("1,000 draws a tree", FOREST, {"max_samples": 1000}, 100_000, 20),
    Shape("31 leaves", FOREST, TEN | {"max_leaf_nodes": 31}, 20_000, 28),
    Shape("wide", FOREST, {"n_estimators": 30}, 120, 10_000),
    Shape("sparse", FOREST, {"n_estimators": 4}, 2000, 10_000, cells_per_row=20),
    Shape("200 classes", FOREST, {"n_estimators": 4}, 5000, 10, 200),
    Shape(
        "2,000 levels", "RandomForestRegressor", {"n_estimators": 4}, 10_000, 6, 0, n_levels=2000
    ),
    Shape("absolute error", "DecisionTreeRegressor", {"criterion": "absolute_error"}, 4000, 10, 0),
    Shape("monotonic", "DecisionTreeRegressor", {"monotonic_cst": [1] + [0] * 9}, 10_000, 10, 0),
    Shape("logistic, 20 classes", "LogisticRegression", {}, 2000, 768, 20),
    Shape("logistic", "LogisticRegression", {}, 3000, 1000),
    Shape("logistic, small", "LogisticRegression", {}, 200, 10),
    Shape("logistic, wide", "LogisticRegression", {}, 120, 10_000),
    Shape("logistic, sparse", "LogisticRegression", {}, 10_000, 50_000, cells_per_row=50),
]


def _table(shape: Shape, n_rows: int) -> tuple[Any, np.ndarray]:
    random, size = np.random.default_rng(0), (n_rows, shape.n_columns)
    if shape.cells_per_row:
        density = shape.cells_per_row / shape.n_columns
        X = scipy.sparse.random(*size, density, "csr", np.float32, random)
        signal = X @ random.normal(size=shape.n_columns)
    else:
        X = random.standard_normal(size, shape.dtype)
        signal = (
            X[:, :5] @ np.array([2, -1, 1, -2, 1])
            + np.sin(3 * X[:, 1])
            + random.normal(size=n_rows)
        )
    if shape.n_levels:
        X[:, 0] = levels = random.integers(shape.n_levels, size=n_rows)
        signal += 2 * random.normal(size=shape.n_levels)[levels]
    return X, signal.argsort().argsort() * shape.n_classes // n_rows if shape.n_classes else signal


def races(tables: Tables, threads: int) -> Iterator[Race]:
    """Each shape at its usual number of rows, and at ten times that."""
    for shape in SHAPES:
        theirs = shape.parameters | ({} if shape.estimator[0] in "DL" else {"n_jobs": threads})
        ours = theirs | ({"categorical_features": [0]} if shape.n_levels else {})
        entries = [Entry("scikit-learn", "scikit-learn", theirs), Entry("jaxml", "jaxml", ours)]
        for n_rows in shape.n_rows, 10 * shape.n_rows:
            title = f"{shape.title}: {n_rows:,} x {shape.n_columns:,}"
            table = tables.store(title, *_table(shape, n_rows * 6 // 5), shape.dtype)
            yield Race("shapes", title, table, shape.estimator, entries, repeats=2)
