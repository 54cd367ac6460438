"""What the commands do."""

import ast
import csv
import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import metrics

import jaxml
from jaxml.cli._compare import compare, print_importances
from jaxml.cli._console import note, print_table
from jaxml.cli._dataset import read_dataset, rows_with_target
from jaxml.cli._reading import Table
from jaxml.cli._recipe import Recipe, as_known
from jaxml.display import names_of, printable
from jaxml.estimators import Estimator
from jaxml.export import fill_missing

__all__ = ["compare", "evaluate", "export", "fit", "predict", "show"]

_MODELS = {
    ("forest", True): "RandomForestClassifier",
    ("forest", False): "RandomForestRegressor",
    ("tree", True): "DecisionTreeClassifier",
    ("tree", False): "DecisionTreeRegressor",
    ("logistic", True): "LogisticRegression",
}
_FORMULA = ("=", "+", "-", "@")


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


def _check_output(output: Path, source: Path) -> None:
    if output.is_dir() or not output.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {output}: give a file's name in a folder that exists.")
    if output.exists() and output.samefile(source):
        raise ValueError(f"{output} is the input. Choose another name for the output.")


def fit(
    table: Table,
    target: str | None,
    task: str | None,
    categorical: list[str],
    kind: str,
    settings: list[str],
    output: Path,
) -> None:
    _check_output(output, table.path)
    data = read_dataset(table, target, task, categorical)
    if (kind, data.classification) not in _MODELS:
        raise ValueError(
            "--model logistic needs classes. Pass --task classification, or choose forest or tree."
        )
    model = getattr(jaxml, _MODELS[kind, data.classification])(random_state=0)
    model.set_params(**dict(_parse_setting(setting, model) for setting in settings))
    recipe = Recipe.learn(data.X, data.target, fill=kind == "logistic")
    verbose = getattr(model, "verbose", 0)
    note(f"Fitting {model!r}")
    if kind == "forest":
        model.verbose = 1
    model.fit(recipe.prepare(data.X), data.y)
    if kind == "forest":
        model.verbose = verbose
    recipe.attach_to(model)
    jaxml.save(model, output)
    note(f"Saved {output}")


def _load(path: Path) -> Any:
    model = jaxml.load(path)
    if not isinstance(model, Estimator):
        raise ValueError(
            f"{path} holds a bare {type(model).__name__}. The command takes estimators."
        )
    return model


def _as_cell(value: Any) -> Any:
    """Keep a spreadsheet from running a label as a formula."""
    if not (isinstance(value, str) and len(value) > 1 and value.lstrip().startswith(_FORMULA)):
        return value
    try:
        float(value)
    except ValueError:
        return f"'{value}"
    return value


def predict(path: Path, table: Table, proba: bool) -> None:
    model = _load(path)
    if proba and not hasattr(model, "classes_"):
        raise ValueError("--proba needs a classifier, but this model predicts numbers.")
    X = Recipe.of(model, table).read(table)
    columns = model.predict(X).reshape(table.n_rows, -1).T.tolist()
    header = ["prediction", *(f"prediction_{i + 1}" for i in range(1, len(columns)))]
    if proba:
        header += [f"proba_{label}" for label in model.classes_]
        columns += model.predict_proba(X).T.tolist()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([header, *zip(map(_as_cell, columns[0]), *columns[1:], strict=True)])


def evaluate(path: Path, table: Table, target: str | None) -> None:
    model = _load(path)
    recipe, classes = Recipe.of(model, table), getattr(model, "classes_", None)
    target = target or recipe.target or table.names[-1]
    if target in recipe.kinds or getattr(model, "n_outputs_", 1) > 1:
        raise ValueError(
            "evaluate needs a single target that is not among the model's columns. Name it "
            "with --target."
        )
    y = (
        table.numbers(target)
        if classes is None
        else as_known(table.words(target), classes.tolist())
    )
    rows = rows_with_target(table, target, y)
    y, predicted = y[rows], model.predict(recipe.read(table).take(rows))
    if classes is None:
        scores = {
            "R²": metrics.r2_score(y, predicted),
            "root mean squared error": metrics.root_mean_squared_error(y, predicted),
            "mean absolute error": metrics.mean_absolute_error(y, predicted),
        }
    else:
        right = y == predicted.astype(object)
        if unseen := sorted(map(str, set(y) - set(classes.tolist()))):
            note(f"Labels that the model never saw count as errors: {', '.join(unseen[:10])}.")
        scores = {
            "accuracy": right.mean(),
            "balanced accuracy": np.mean([right[y == c].mean() for c in set(y)]),
        }
    print_table(
        ["rows", str(len(rows))], ([name, f"{score:.4f}"] for name, score in scores.items())
    )


def show(path: Path) -> None:
    model = _load(path)
    recipe = Recipe.of(model)
    print(model)
    if recipe.target is not None:
        print(f"target: {printable(recipe.target)}")
    if hasattr(model, "classes_"):
        print(f"classes: {', '.join(map(printable, model.classes_))}")
    if isinstance(model, jaxml.LogisticRegression):
        names = ["(intercept)", *names_of(model, None, model.n_features_in_)]
        weights = np.vstack([model.intercept_, model.coef_.T])
        header = ["weight", *map(printable, model.classes_[-len(model.coef_) :])]
        print()
        print_table(
            header,
            ([name, *(f"{w:.4g}" for w in row)] for name, row in zip(names, weights, strict=True)),
        )
        return
    trees = model._model.compact
    n_leaves, depth = sum(t.n_nodes // 2 + 1 for t in trees), max(t.depth.max() for t in trees)
    print(f"trees: {len(trees)}, leaves: {n_leaves:,}, depth: {depth}\n")
    print_importances(model)
    if not hasattr(model, "n_estimators"):
        print(f"\n{jaxml.display.format_tree(model)}")


def export(path: Path, output: Path) -> None:
    model = _load(path)
    _check_output(output, path)
    proto, recipe = jaxml.export.to_onnx(model), Recipe.of(model)
    if recipe.fill is not None:
        if other := [name for name, kind in recipe.kinds.items() if kind != "number"]:
            raise ValueError(
                f"ONNX cannot express the categorical or date columns {other}. Encode them as "
                "numbers and refit."
            )
        fill_missing(proto, list(recipe.fill.values()))
    output.write_bytes(proto.SerializeToString())
    note(
        f"Saved {output}. Its input X holds float32 columns: "
        f"{', '.join(names_of(model, None, model.n_features_in_))}."
    )
