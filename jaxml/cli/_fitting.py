"""`jaxml fit`: choosing settings, fitting, and judging the model on rows that it has not seen."""

import ast
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import jaxml
from jaxml._data import learn_columns
from jaxml.cli._console import note
from jaxml.cli._dataset import Choices, Dataset, read_dataset
from jaxml.cli._reading import Table
from jaxml.cli._writing import check_output
from jaxml.estimators import with_record

_FEWEST_ROWS = 10
_ROWS_FOR_FOLDS = 5_000
_ROWS_FOR_LEAKS = 3_000
_LEAK = 0.06
"""A column is suspect if it leaves this share of the target's spread, or less."""

_GRIDS: dict[str, dict[str, list[Any]]] = {
    "forest": {"max_features": ["sqrt", 0.5, 1.0], "min_samples_leaf": [1, 3, 10]},
    "tree": {"max_depth": [2, 3, 4, 6, 8, 12, None], "min_samples_leaf": [1, 3, 10, 30]},
    "logistic": {"C": [0.001, 0.01, 0.1, 1.0, 10.0, 100.0]},
}
_MODELS = {
    ("forest", True): "RandomForestClassifier",
    ("forest", False): "RandomForestRegressor",
    ("tree", True): "DecisionTreeClassifier",
    ("tree", False): "DecisionTreeRegressor",
    ("logistic", True): "LogisticRegression",
}


def _cross_validate(
    model: Any, data: Dataset, grid: dict[str, list[Any]]
) -> tuple[Any, float, str]:
    """The best settings, their score, and how it was found."""
    # These take most of a second to import, and a forest is judged without them.
    from sklearn.model_selection import KFold, ShuffleSplit

    from jaxml.selection import sweep

    few = len(data.y) <= _ROWS_FOR_FOLDS
    folds = (
        KFold(5, shuffle=True, random_state=0)
        if few
        else ShuffleSplit(1, test_size=0.2, random_state=0)
    )
    with warnings.catch_warnings(action="ignore"):
        results = sweep(model, data.X, data.y, grid, cv=folds)
    best = results["rank_test_score"].argmin()
    how = "5-fold cross-validation" if few else "a held-out fifth"
    return results["params"][best], results["mean_test_score"][best], how


def tune(model: Any, kind: str, data: Dataset, fixed: set[str]) -> None:
    """Set the best of a few settings, but for those that the user has `fixed`."""
    fixed = fixed | ({"C"} if "alpha" in fixed else set())
    grid = {name: values for name, values in _GRIDS[kind].items() if name not in fixed}
    if not grid or len(data.y) < _FEWEST_ROWS:
        raise ValueError(
            f"--tune needs {_FEWEST_ROWS} rows, and one of {', '.join(_GRIDS[kind])} left unset."
        )
    note(f"Tuning {', '.join(grid)}")
    best, _, how = _cross_validate(model, data, grid)
    model.set_params(**best)
    print(f"Chosen by {how}: {', '.join(f'{name}={value}' for name, value in best.items())}")


def fit_and_judge(model: Any, data: Dataset) -> None:
    """Fit on all the rows, and print the score on unseen ones beside that of a constant guess."""
    draws = getattr(model, "bootstrap", False) is True and len(data.y) >= _FEWEST_ROWS
    asked = model.get_params()
    shown = {"verbose": 1} if hasattr(model, "n_estimators") else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*never out of bag")
        model.set_params(**shown, **({"oob_score": True} if draws else {})).fit(data.X, data.y)
    model.set_params(**asked)
    if len(data.y) < _FEWEST_ROWS:
        note(f"With under {_FEWEST_ROWS} rows there are too few to score the model on.")
        return
    score, how = getattr(model, "oob_score_", np.nan), "out of bag"
    if np.isnan(score):
        score, how = _cross_validate(model, data, {})[1:]
    for name in [name for name in vars(model) if name.startswith("oob_") and name.endswith("_")]:
        if not model.oob_score:
            delattr(model, name)
    measure, guess = "R²", 0.0
    if data.classification:
        measure, guess = "Accuracy", np.unique(data.y, return_counts=True)[1].max() / len(data.y)
    print(f"{measure} on unseen rows ({how}): {score:.3f}. A constant guess scores {guess:.3f}.")


def warn_of_leaks(data: Dataset) -> None:
    """Name each column in whose order neighbouring rows have nearly the same target."""
    rows = np.random.default_rng(0).permutation(len(data.y))[:_ROWS_FOR_LEAKS]
    y = np.unique(data.y[rows], return_inverse=True)[1] if data.classification else data.y[rows]

    def roughness(targets: NDArray) -> NDArray:
        steps = np.diff(targets, axis=0)
        return (steps != 0 if data.classification else steps**2).sum(0)

    if len(rows) < 3 * _FEWEST_ROWS or roughness(y) < (
        _FEWEST_ROWS if data.classification else 1e-300
    ):
        return
    with warnings.catch_warnings(action="ignore"):
        columns, X = learn_columns(data.X.take(rows), "from_dtype")
    unavoidable = y.max() if data.classification else 0
    left = (roughness(y[X.argsort(0, kind="stable")]) - unavoidable) / roughness(y)
    for j in [j for j in np.argsort(left) if left[j] <= _LEAK][:3]:
        note(
            f"warning: {columns.label(j)} alone predicts {data.target!r} almost perfectly. If it "
            f"is not known in advance, it is a leak: pass --drop {columns.label(j)}."
        )


def _parse_setting(setting: str, model: Any) -> tuple[str, Any]:
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or name not in model.get_params():
        raise ValueError(
            f"--set takes NAME=VALUE, not {setting!r}. The names are: "
            f"{', '.join(model.get_params())}."
        )
    words = {"true": True, "false": False, "none": None, "inf": np.inf}
    try:
        return name, words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return name, text


def fit(
    table: Table, choices: Choices, kind: str, settings: list[str], tuned: bool, output: Path
) -> None:
    check_output(output, table.path)
    data = read_dataset(table, choices)
    if (kind, data.classification) not in _MODELS:
        raise ValueError(
            "--model logistic needs classes. Pass --task classification, or choose forest or tree."
        )
    model = getattr(jaxml, _MODELS[kind, data.classification])(random_state=0)
    given = dict(_parse_setting(setting, model) for setting in settings)
    model.set_params(**given)
    warn_of_leaks(data)
    if tuned:
        tune(model, kind, data, set(given))
    note(f"Fitting {model!r}")
    fit_and_judge(model, data)
    recipe = {"target": data.target, "header": table.has_header}
    jaxml.save(with_record(model, recipe=recipe), output)
    note(f"Saved {output}")
