"""`jaxml fit`: fitting a model, and saying how it does on rows that it has not seen."""

import ast
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import jaxml
from jaxml.cli._console import note
from jaxml.cli._dataset import Choices, Dataset, read_dataset
from jaxml.cli._judging import FEWEST_ROWS, fit_on, guess_of, tune, unseen_predictions
from jaxml.cli._leaks import warn_of_leaks
from jaxml.cli._recipe import with_recipe
from jaxml.cli._scores import Predictions, check_metric, print_scores
from jaxml.cli._table import Table
from jaxml.cli._writing import check_output
from jaxml.estimators import AutoForest, BaseForest, learnt_attributes

_MODELS = {
    ("forest", True): "RandomForestClassifier",
    ("forest", False): "RandomForestRegressor",
    ("auto", True): "AutoForestClassifier",
    ("auto", False): "AutoForestRegressor",
    ("tree", True): "DecisionTreeClassifier",
    ("tree", False): "DecisionTreeRegressor",
    ("logistic", True): "LogisticRegression",
}


def _fit_and_predict(model: Any, data: Dataset) -> tuple[Predictions, str] | None:
    """Fit on all the rows. Returns the `unseen_predictions`, if there are enough rows."""
    asked, is_enough = model.get_params(), len(data.y) >= FEWEST_ROWS
    changes = {"verbose": 1} if isinstance(model, BaseForest | AutoForest) else {}
    if is_enough and getattr(model, "bootstrap", False) is True:
        changes["oob_score"] = True
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*never out of bag")
        fit_on(model.set_params(**changes), data)
    model.set_params(**asked)
    unseen = unseen_predictions(model, data) if is_enough else None
    if asked.get("oob_score") is False:
        for name in [name for name in learnt_attributes(model) if name.startswith("oob_")]:
            delattr(model, name)
    return unseen


def _print_judgement(found: Predictions, how: str, metric: str | None) -> None:
    measure = found.title_of(metric) if metric else "Accuracy" if found.classes else "R²"
    score, guess = (round(one.score(metric), 3) + 0.0 for one in (found, found.constant()))
    print(f"{measure} on unseen rows ({how}): {score:.3f}. A constant guess scores {guess:.3f}.")
    if found.classes:
        print()
        print_scores(found, None, 3)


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
    table: Table,
    choices: Choices,
    kind: str,
    settings: list[str],
    tuned: bool,
    metric: str | None,
    output: Path,
) -> None:
    check_output(output, table.path)
    check_metric(metric)
    data = read_dataset(table, choices)
    if (kind, data.classification) not in _MODELS:
        raise ValueError(
            "--model logistic needs classes. Pass --task classification, or choose forest or tree."
        )
    if metric:  # Whether it suits the target is better known before the fit.
        guess_of(data).score(metric)
    model = getattr(jaxml, _MODELS[kind, data.classification])(random_state=0)
    given = dict(_parse_setting(setting, model) for setting in settings)
    model.set_params(**given)
    warn_of_leaks(data)
    if tuned:
        tune(model, kind, data, set(given), metric)
    note(f"Fitting {model!r}")
    unseen = _fit_and_predict(model, data)
    jaxml.save(with_recipe(model, table, choices, data, unseen), output)
    if isinstance(model, AutoForest):
        from jaxml.cli._showing import choices_of  # It brings the metrics, which are slow to load.

        note(f"Chose {'; '.join(choices_of(model))}.")
    if unseen:
        _print_judgement(*unseen, metric)
    else:
        note(f"With under {FEWEST_ROWS} rows there are too few to score the model on.")
    note(f"Saved {output}")
