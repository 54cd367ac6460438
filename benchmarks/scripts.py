"""Whole scripts beside scikit-learn, each in a fresh process: python -m benchmarks.scripts"""

import importlib
import os
import subprocess
import sys
import tempfile
import time
import warnings
from typing import Any

import numpy as np


def three_models(library: Any, trim: int) -> None:
    from sklearn.datasets import load_wine
    from sklearn.model_selection import cross_val_score
    from sklearn.preprocessing import scale

    X, y = load_wine(return_X_y=True)
    for name in "DecisionTreeClassifier", "RandomForestClassifier", "LogisticRegression":
        cross_val_score(library(name)(), scale(X)[trim:, trim:], y[trim:])


def grid_search(library: Any, trim: int) -> None:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import GridSearchCV

    X, y = load_digits(return_X_y=True)
    forest = library("RandomForestClassifier")(n_jobs=-1)
    grid = {"max_depth": [6, None], "min_samples_leaf": [1, 4]}
    GridSearchCV(forest, grid, cv=3).fit(X[trim:, trim:], y[trim:])


def fit_and_serve(library: Any, trim: int) -> None:
    from sklearn.datasets import make_friedman1

    X, y = make_friedman1(10_000 - trim, 10 + trim, noise=1, random_state=0)
    forest = library("RandomForestRegressor")(n_jobs=-1).fit(X, y).set_params(n_jobs=1)
    for size in np.geomspace(1, 1000, 100).astype(int):
        forest.predict(X[:size])


SCRIPTS = {script.__name__: script for script in (three_models, grid_search, fit_and_serve)}


def _run_here(name: str, package: str, trim: int) -> None:
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    homes = [f"sklearn.{part}" for part in ("tree", "ensemble", "linear_model")]
    modules = list(
        map(importlib.import_module, ["jaxml.estimators"] if package == "jaxml" else homes)
    )
    for part in "datasets", "model_selection", "preprocessing":  # The scripts' own imports.
        importlib.import_module(f"sklearn.{part}")
    imported = time.perf_counter()
    SCRIPTS[name](lambda kind: next(getattr(m, kind) for m in modules if hasattr(m, kind)), trim)
    print(imported - start, time.perf_counter() - imported)


def _run_apart(name: str, package: str, trim: int, store: str) -> list[float]:
    line = [sys.executable, "-m", "benchmarks.scripts", name, package, str(trim)]
    output = subprocess.check_output(line, env=os.environ | {"JAXML_CACHE_DIR": store})
    return list(map(float, output.split()))


def main() -> None:
    print("| script | scikit-learn | filled store | empty store | import: scikit-learn, jaxml |")
    print("| --- " * 5 + "|")
    for name in SCRIPTS:
        # The store is filled by a table of another shape than the one that is then timed.
        with tempfile.TemporaryDirectory() as store:
            runs = [("jaxml", 1), ("jaxml", 0), ("sklearn", 0)]
            empty, filled, theirs = (_run_apart(name, *run, store) for run in runs)
        times = f"{theirs[1]:.1f} | {filled[1]:.1f} | {empty[1]:.1f}"
        print(f"| {name} | {times} | {theirs[0]:.1f}, {filled[0]:.1f} |", flush=True)


if __name__ == "__main__":
    _run_here(*sys.argv[1:3], int(sys.argv[3])) if sys.argv[1:] else main()  # type: ignore[call-arg]
