"""The commands that run a saved model on a table."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxml
from jaxml._data import Frame, Notation, Values, as_numbers, find
from jaxml.cli._console import listing, note, print_table
from jaxml.cli._dataset import rows_with_target
from jaxml.cli._reading import Dialect, Table, is_parquet
from jaxml.cli._writing import Column, check_output, write_columns
from jaxml.estimators import Estimator, record_of


def load_estimator(path: Path) -> Any:
    model = jaxml.load(path)
    if not isinstance(model, Estimator):
        raise ValueError(
            f"{path} holds a bare {type(model).__name__}. The command takes estimators."
        )
    return model


def recipe_of(model: Any) -> dict[str, Any]:
    """What `jaxml fit` noted about the file: its target, and whether it had a header."""
    return {"target": None, "header": True} | (record_of(model).recipe or {})


class Job(NamedTuple):
    model: Any
    table: Table
    notation: Notation
    """As the user has just given it. The model's own fills in the rest."""
    sources: tuple[Path, Path]

    @classmethod
    def of(cls, path: Path, file: Path, dialect: Dialect, notation: Notation) -> "Job":
        model = load_estimator(path)
        if dialect.header is None and not recipe_of(model)["header"] and not is_parquet(file):
            dialect = replace(dialect, header=False)
        return cls(
            model, dialect.read(file, record_of(model).columns.names or ()), notation, (path, file)
        )

    @property
    def whole_notation(self) -> Notation:
        return self.notation.over(record_of(self.model).columns.notation)

    def features(self) -> Frame:
        """The model's columns, by name. Others are ignored."""
        columns, table = record_of(self.model).columns, self.table
        if not columns.names and len(table.names) - columns.n_features not in (0, 1):
            raise ValueError(
                f"The model has {columns.n_features} columns without names, so {table.path} "
                "must have just those, in order, and at most a target after them."
            )
        names = columns.names or table.names[: columns.n_features]
        values = [table.values(name, self.whole_notation) for name in names]
        return Frame(values, self.notation, named=bool(columns.names))

    def kept(self, names: list[str], output: Path | None) -> list[Column]:
        check_output(output, *self.sources)
        if len(empty := self.table.empty_rows()):
            note(
                f"Empty rows get a prediction too: {listing(empty + 1)} (counted below the header)."
            )
        return [(name, self.table.written(name)) for name in names]


def _numbered(name: str, table: Any) -> list[Column]:
    """A column for each output."""
    parts = np.reshape(table, (len(table), -1)).T
    return [(f"{name}_{i + 1}" if i else name, part) for i, part in enumerate(parts)]


def predict(
    job: Job, proba: bool, quantiles: list[float], keep: list[str], output: Path | None
) -> None:
    model = job.model
    if proba and not isinstance(getattr(model, "classes_", None), np.ndarray):
        raise ValueError("--proba needs a classifier of one target, which this model is not.")
    if quantiles and not getattr(model, "store_leaves", False):
        raise ValueError(
            "--quantile needs a regression forest fitted with --set store_leaves=true."
        )
    if not all(0 <= level <= 1 for level in quantiles):
        raise ValueError("--quantile takes a number from 0 to 1, such as 0.9.")
    kept, X = job.kept(keep, output), job.features()
    columns = _numbered("prediction", model.predict(X))
    if proba:
        columns += zip(
            (f"proba_{label}" for label in model.classes_), model.predict_proba(X).T, strict=True
        )
    if quantiles := list(dict.fromkeys(quantiles)):
        for level, found in zip(
            quantiles, model.predict_quantiles(X, quantiles).swapaxes(0, 1), strict=True
        ):
            columns += _numbered(f"quantile_{level:g}", found)
    write_columns([*kept, *columns], output)


def explain(job: Job, keep: list[str], output: Path | None) -> None:
    model, kept, X = job.model, job.kept(keep, output), job.features()
    if getattr(model, "n_outputs_", 1) > 1:
        raise ValueError("explain takes a model of one target. In Python, use explain.shap_values.")
    values = jaxml.explain.shap_values(model, X).values
    if hasattr(model, "classes_"):
        predicted = (model.predict(X)[:, None] == model.classes_).argmax(1)
        if values.ndim == 2:  # the second class's score over the first's
            values = np.stack([-values, values], axis=2)
        values = values[np.arange(len(values)), :, predicted]
    names = [column.name for column in X.columns]
    kept = [(f"{name}_value" if name in names else name, cells) for name, cells in kept]
    write_columns([*kept, *zip(names, values.T + 0.0, strict=True)], output)


def evaluate(job: Job, target: str | None) -> None:
    from sklearn import metrics  # Slow to import, and predicting does without it.

    model, table, X = job.model, job.table, job.features()
    target = target or recipe_of(model)["target"] or table.names[-1]
    if target in (values.name for values in X.columns) or getattr(model, "n_outputs_", 1) > 1:
        raise ValueError(
            "evaluate needs a single target that is not among the model's columns. Name it "
            "with --target."
        )
    cells = table.objects(target, job.whole_notation)
    rows = rows_with_target(table, target, cells)
    predicted = model.predict(X)[rows]
    if not hasattr(model, "classes_"):
        y = as_numbers(Values(target, "cells", cells), job.whole_notation, job.notation).array[rows]
        scores = {
            "R²": metrics.r2_score(y, predicted),
            "root mean squared error": metrics.root_mean_squared_error(y, predicted),
            "mean absolute error": metrics.mean_absolute_error(y, predicted),
        }
    else:
        labels, classes = cells[rows].tolist(), model.classes_.tolist()
        places = find(set(labels), classes)
        if unseen := sorted(set(labels) - places.keys(), key=str):
            note(f"Labels that the model never saw count as errors: {listing(unseen)}.")
        places |= {label: len(classes) + i for i, label in enumerate(unseen)}
        y, predicted = list(map(places.get, labels)), list(map(classes.index, predicted.tolist()))
        with warnings.catch_warnings(action="ignore"):
            scores = {
                "accuracy": metrics.accuracy_score(y, predicted),
                "balanced accuracy": metrics.balanced_accuracy_score(y, predicted),
            }
    print_table(
        ["rows", str(len(rows))], ([name, f"{score:.4f}"] for name, score in scores.items())
    )
