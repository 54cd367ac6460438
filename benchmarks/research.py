"""The functional core and SHAP values, on one thread: python -m benchmarks.research

Run it under `taskset -c 0`, which also holds XLA to one thread.
"""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import shap
from sklearn import datasets, ensemble

import jaxml
from jaxml import criteria, forest


def timed(function: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return time.perf_counter() - start, result


def warm(function: Callable[..., Any], *args: Any) -> float:
    return min(timed(function, *args)[0] for _ in range(4))


def recipes() -> dict[str, Any]:
    """What the manual's recipes define, so that the very code that it shows is timed."""
    text = (Path(__file__).parents[1] / "docs/recipes.md").read_text("utf-8")
    names = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        if re.search(r"^(import jax$|def boost|class Newton)", block, re.M):
            exec(block, names)
    return names


def boosting() -> None:
    X, y = (
        a.astype(np.float32) for a in datasets.make_friedman1(120_000, 28, noise=1, random_state=0)
    )
    (X, X_test), (y, y_test), manual = np.split(X, [100_000]), np.split(y, [100_000]), recipes()
    print("| 100 rounds of depth 6 | compile, s | fit, s | test RMSE |\n" + "| --- " * 4 + "|")

    def report(name: str, compiling: float, seconds: float, predicted: Any) -> None:
        error = np.sqrt(np.mean((predicted - y_test) ** 2))
        print(f"| {name} | {compiling:.1f} | {seconds:.1f} | {error:.3f} |", flush=True)

    for name, criterion in [
        ("recipe", criteria.SquaredError()),
        ("recipe with `Newton`", manual["Newton"](jnp.array(1.0))),
    ]:
        fit = jax.jit(
            lambda X, y, criterion: manual["boost"](
                X, y, lambda f, y: (f - y) ** 2 / 2, criterion, 100, 6
            )
        )
        compiling, program = timed(lambda f=fit, c=criterion: f.lower(X, y - y.mean(), c).compile())
        seconds, model = timed(program, X, y - y.mean(), criterion)
        report(
            name,
            compiling,
            seconds,
            y.mean() + 0.1 * forest.predict_trees(model, X_test).sum(0)[:, 0],
        )
    for model in (
        ensemble.HistGradientBoostingRegressor(
            max_depth=6, max_leaf_nodes=None, early_stopping=False
        ),
        ensemble.GradientBoostingRegressor(max_depth=6, random_state=0),
    ):
        report(f"`{type(model).__name__}`", 0, timed(model.fit, X, y)[0], model.predict(X_test))


def under_jit() -> None:
    print("| forest | fit, s | under `jit` | predict, s | under `jit` |\n" + "| --- " * 5 + "|")
    for n_rows, n_trees in (5000, 100), (100_000, 20):
        X, y = datasets.make_classification(n_rows, 28, n_informative=14, random_state=0)
        X = X.astype(np.float32)
        model = jaxml.RandomForestClassifier(n_trees, n_jobs=1, random_state=0)
        fit = jax.jit(
            lambda X, y, n=n_trees: forest.fit(
                X, y, criteria.Gini(2), key=jax.random.key(0), n_trees=n
            )
        )
        times = (
            warm(model.fit, X, y),
            warm(fit, X, y),
            warm(model.predict_proba, X),
            warm(jax.jit(forest.predict), fit(X, y), X),
        )
        print(f"| {n_rows:,} x 28, {n_trees} trees |", *map("{:.3f} |".format, times), flush=True)


def explaining() -> None:
    print(
        "| 100 trees, 200 rows | `shap.TreeExplainer`, s | jaxml, s | largest difference |\n"
        + "| --- " * 4
        + "|"
    )
    for name, kind, (X, y) in [
        ("digits", jaxml.RandomForestClassifier, datasets.load_digits(return_X_y=True)),
        (
            "regression, 3,000 x 10",
            jaxml.RandomForestRegressor,
            datasets.make_friedman1(3000, noise=1, random_state=0),
        ),
    ]:
        X = X.astype(np.float32)
        model = kind(n_jobs=1, random_state=0).fit(X, y)
        theirs, expected = timed(
            shap.TreeExplainer(jaxml.export.to_sklearn(model)).shap_values, X[:200]
        )
        difference = np.abs(jaxml.explain.shap_values(model, X[:200]).values - expected).max()
        ours = warm(jaxml.explain.shap_values, model, X[:200])
        print(f"| {name} | {theirs:.2f} | {ours:.2f} | {difference:.0e} |", flush=True)


if __name__ == "__main__":
    for part in explaining, under_jit, boosting:
        part()
        print()
