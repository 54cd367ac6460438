"""`jaxml fit`."""

import ast
from pathlib import Path
from typing import Any

import numpy as np

import jaxml
from jaxml.cli._console import note
from jaxml.cli._dataset import Choices, read_dataset
from jaxml.cli._judging import fit_and_judge, tune, warn_of_leaks
from jaxml.cli._reading import Table
from jaxml.cli._writing import check_output

_MODELS = {
    ("forest", True): "RandomForestClassifier",
    ("forest", False): "RandomForestRegressor",
    ("tree", True): "DecisionTreeClassifier",
    ("tree", False): "DecisionTreeRegressor",
    ("logistic", True): "LogisticRegression",
}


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
    model._recipe = {"target": data.target, "header": table.has_header}
    jaxml.save(model, output)
    note(f"Saved {output}")
