"""One library's model on one table, inside a process of its own."""

import importlib
import logging
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import log_softmax
from sklearn import metrics
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.tables import Table

MODULES = {
    "jaxml": "jaxml",
    "scikit-learn": "sklearn",
    "intelex": "sklearnex",
    "ydf": "ydf",
    "cuML": "cuml",
}
_HOMES = {"Random": "ensemble", "ExtraT": "ensemble", "Decisi": "tree", "Logist": "linear_model"}
_own: dict[str, Any] = {}


class _Ydf:
    """YDF's exact forest, at full depth with one row a leaf."""

    def __init__(self, n_estimators: int, n_jobs: int, random_state: int) -> None:
        self.settings = {
            "num_trees": n_estimators,
            "num_threads": n_jobs,
            "random_seed": random_state,
        }

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        import ydf

        rules = {"max_depth": -1, "min_examples": 1, "compute_oob_performances": False}
        learner = ydf.RandomForestLearner(
            label="y", winner_take_all=False, **rules, **self.settings
        )
        self.model = learner.train(self._columns(X) | {"y": y}, verbose=0)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict_class(self._columns(X)).astype(int)

    def _columns(self, X: np.ndarray) -> dict[str, np.ndarray]:
        return {f"f{j}": column.copy() for j, column in enumerate(X.T)}


class _Sweep:
    def __init__(self, library: str, model: Any, grid: dict[str, list[Any]]) -> None:
        self.library, self.model, self.grid = library, model, grid

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        if self.library == "jaxml":
            results = importlib.import_module("jaxml.selection").sweep(self.model, X, y, self.grid)
        else:
            jobs, self.model.n_jobs = self.model.n_jobs, 1
            results = (
                GridSearchCV(self.model, self.grid, n_jobs=jobs, refit=False).fit(X, y).cv_results_
            )
        self.best = float(results["mean_test_score"].max())


class _RefuseFallback(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if "fallback" in record.getMessage() and ".fit" in record.getMessage():
            raise RuntimeError(f"intelex did not run its own code: {record.getMessage()}")


def python_gini(shares: Any) -> Any:
    return 1 - (shares**2).sum()


def take_the_gpu_form() -> None:
    """From now on this process's CPU runs the code that is meant for a GPU."""
    from jaxml._runtime import devices

    devices.FORM_BY_PLATFORM["cpu"] = "gpu"


def start(library: str, name: str, parameters: dict[str, Any], table: Table) -> None:
    """Import the library and load the table, before any clock runs."""
    warnings.simplefilter("ignore")
    X_train, X_test, y_train, y_test = table.load()
    grid, dtype = parameters.pop("grid", None), parameters.pop("dtype", "float32")
    if parameters.pop("gpu_form", False):
        take_the_gpu_form()
    threadpool_limits(parameters.pop("blas_threads", None))
    if name == "LogisticRegression" and not scipy.sparse.issparse(X_train):
        scaler = StandardScaler().fit(X_train)
        X_train, X_test = (scaler.transform(X).astype(dtype) for X in (X_train, X_test))
    module = importlib.import_module(MODULES[library])
    if library == "intelex":
        logging.getLogger("sklearnex").setLevel(logging.INFO)
        logging.getLogger("sklearnex").handlers = [_RefuseFallback()]
    if library in ("scikit-learn", "intelex", "cuML"):
        module = importlib.import_module(f"{module.__name__}.{_HOMES[name[:6]]}")
    if parameters.get("criterion") == "python":
        parameters["criterion"] = module.criteria.from_impurity(python_gini, table.n_classes)
    seed = {} if name == "LogisticRegression" else {"random_state": 0}
    model = (_Ydf if library == "ydf" else getattr(module, name))(**seed, **parameters)
    _own.update(model=_Sweep(library, model, grid) if grid else model, table=table)
    _own.update(train=(X_train, y_train), test=(X_test, y_test))


def _timed(function: Any, *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def fit() -> float:
    return _timed(_own["model"].fit, *_own["train"])


def predict(n_rows: int) -> float:
    X = _own["test"][0]
    # In random order: a processor would learn the branches of rows that came round in a cycle.
    return _timed(_own["model"].predict, X[np.random.default_rng(0).integers(len(X), size=n_rows)])


def predict_one_row() -> float:
    model, X = _own["model"], _own["test"][0]
    jobs, model.n_jobs = getattr(model, "n_jobs", None), 1
    seconds = float(np.median([_timed(model.predict, X[i % len(X)][None]) for i in range(50)]))
    model.n_jobs = jobs
    return seconds


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would report the parent's peak on Linux
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3
    if sys.platform == "win32":
        return float("nan")
    return importlib.import_module("resource").getrusage(0).ru_maxrss / 1e6


def peak_device_megabytes() -> float:
    """As JAX's allocator counts it. NaN for other libraries, and on a CPU."""
    stats = "jax" in sys.modules and sys.modules["jax"].local_devices()[0].memory_stats()
    return stats["peak_bytes_in_use"] / 1e6 if stats else float("nan")


def quality() -> dict[str, float]:
    model, (X, y) = _own["model"], _own["test"]
    if isinstance(model, _Sweep):
        return {"score": model.best}
    metric = metrics.accuracy_score if _own["table"].n_classes else metrics.r2_score
    result = {"score": float(metric(y, model.predict(X)))}
    if isinstance(getattr(model, "coef_", None), np.ndarray):
        (X, y), coef = _own["train"], model.coef_.astype(np.float64)
        scores = X @ coef.T + model.intercept_
        scores = np.column_stack([0 * scores, scores]) if len(coef) == 1 else scores
        result["objective"] = float(
            (0.5 * (coef**2).sum() - log_softmax(scores, 1)[np.arange(len(y)), y].sum()) / len(y)
        )
    return result
