"""Timing one library's forest in a fresh process, which has compiled nothing and stored nothing."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import NDArray

LIBRARIES = "jaxml", "jaxml jit", "scikit-learn"
_MOST_RUNS = 5
_ENOUGH_SECONDS = 1.0


class Problem(NamedTuple):
    file: Path | None
    """None for a generated table."""
    X_train: Float[NDArray, "train features"]
    X_test: Float[NDArray, "test features"]
    y_train: Shaped[NDArray, " train"]
    y_test: Shaped[NDArray, " test"]
    n_classes: int
    """Zero for regression. Otherwise the labels count from zero."""


class Trial(NamedTuple):
    library: str
    n_trees: int
    device: str | None
    n_threads: int


class Timing(NamedTuple):
    compile_seconds: float
    fit_seconds: float
    predict_seconds: float
    predicted: Shaped[NDArray, " test"]
    device: str


def time_apart(problem: Problem, trial: Trial) -> Timing:
    """Raises a MemoryError if the forest does not fit, or the system ends its process."""
    with tempfile.TemporaryDirectory() as folder:
        message = Path(folder) / "message"
        message.write_bytes(pickle.dumps((problem, trial)))
        variables = {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "JAXML_CACHE_DIR": os.path.join(folder, "programs"),
            "JAX_ENABLE_COMPILATION_CACHE": "false",
            "CUDA_CACHE_DISABLE": "1",
        }
        line = [sys.executable, "-P", "-c", f"import {__name__} as t; t.answer()", str(message)]
        done = subprocess.run(line, env=os.environ | variables, capture_output=True)
        if done.returncode == -9:
            raise MemoryError("The system ended its process, most likely for lack of memory.")
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ChildProcessError(f"Timing {trial.library} failed. {cause}")
        result = pickle.loads(message.read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def answer() -> None:
    """The other side of `time_apart`."""
    message = Path(sys.argv[1])
    problem, trial = pickle.loads(message.read_bytes())
    result: Timing | Exception
    try:
        result = (_time_jit if trial.library == "jaxml jit" else _time_estimator)(problem, trial)
    except MemoryError as error:
        result = MemoryError(str(error))
    except ValueError as error:
        result = ValueError(str(error))
    message.write_bytes(pickle.dumps(result))


def _seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _warm_seconds(function: Callable[[], Any], *so_far: float) -> float:
    """The median of a few runs, or one long run."""
    times = list(so_far)
    while len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS:
        times.append(_seconds(function))
    return float(np.median(times))


def _started(device: str | None) -> Any:
    """The device, whose start is no part of compiling."""
    import jax

    from jaxml._runtime import local_device

    chosen = local_device(device)
    jax.device_put(np.zeros(1), chosen).block_until_ready()
    return chosen


def _time_estimator(problem: Problem, trial: Trial) -> Timing:
    name = "RandomForestClassifier" if problem.n_classes else "RandomForestRegressor"
    settings = {"n_estimators": trial.n_trees, "n_jobs": trial.n_threads, "random_state": 0}
    if trial.library == "jaxml":
        from jaxml import estimators

        device = _started(trial.device)
        model = getattr(estimators, name)(**settings, device=device)
    else:
        from sklearn import ensemble

        device, model = None, getattr(ensemble, name)(**settings)
    fit = partial(model.fit, problem.X_train, problem.y_train)
    predict = partial(model.predict, problem.X_test)
    first_fit, first_predict = _seconds(fit), _seconds(predict)
    if device is None:  # Nothing is compiled, so the first runs count as warm ones.
        warm = _warm_seconds(fit, first_fit), _warm_seconds(predict, first_predict)
        return Timing(0.0, *warm, predict(), "cpu")
    fit_seconds = _warm_seconds(fit)
    # A new forest's first prediction packs its trees, which is no compiling.
    compiling = first_fit + first_predict - fit_seconds - _seconds(predict)
    warm = fit_seconds, _warm_seconds(predict)
    return Timing(max(compiling, 0.0), *warm, predict(), device.device_kind)


def _time_jit(problem: Problem, trial: Trial) -> Timing:
    import jax

    from jaxml import criteria, forest
    from jaxml._runtime import memory_errors, usable_bytes

    jax.config.update("jax_enable_x64", True)  # or `jit` would round the table to float32
    device, n_classes = _started(trial.device), problem.n_classes
    criterion = criteria.Gini(n_classes) if n_classes else criteria.SquaredError()
    table = problem.X_train, problem.y_train, problem.X_test, jax.random.key(0)
    X, y, X_test, key = jax.device_put(table, device)

    start = time.perf_counter()
    jitted = jax.jit(partial(forest.fit, criterion=criterion, n_trees=trial.n_trees))
    fit = jitted.lower(X, y, key=key).compile()
    compiling = time.perf_counter() - start
    memory: Any = fit.memory_analysis()
    needed, free = memory.temp_size_in_bytes + memory.output_size_in_bytes, usable_bytes(device)
    if needed > free:
        raise MemoryError(
            f"Every tree has all its slots under jit, which takes {needed / 1e9:.1f} GB of the "
            f"{free / 1e9:.1f} GB that are free."
        )
    models: list[forest.Forest] = []

    def fit_once() -> None:
        models.clear()
        models.append(jax.block_until_ready(fit(X, y, key=key)))

    with memory_errors("Use fewer trees."):
        fit_seconds, start = _warm_seconds(fit_once), time.perf_counter()
        predict = jax.jit(forest.predict).lower(models[0], X_test).compile()
        compiling += time.perf_counter() - start
        values = np.asarray(predict(models[0], X_test))
        predict_seconds = _warm_seconds(lambda: predict(models[0], X_test).block_until_ready())
    predicted = values.argmax(1) if n_classes else values[:, 0]
    return Timing(compiling, fit_seconds, predict_seconds, predicted, device.device_kind)
