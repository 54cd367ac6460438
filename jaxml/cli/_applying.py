"""The commands that run a saved model on a table."""

import itertools
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxml
from jaxml._data import (
    Frame,
    Notation,
    Spelling,
    Values,
    as_numbers,
    as_objects,
    find,
    name_among,
    place_labels,
)
from jaxml.cli._console import listing, note
from jaxml.cli._dataset import Dataset, rows_with_target
from jaxml.cli._layout import rows_of_totals, without_totals
from jaxml.cli._parquet import is_parquet
from jaxml.cli._reading import Dialect, is_workbook
from jaxml.cli._recipe import recipe_of, seen_rows
from jaxml.cli._scores import Predictions, check_metric, print_scores
from jaxml.cli._table import Table
from jaxml.cli._writing import Column, check_output, write_columns
from jaxml.estimators import Estimator, record_of


def load_estimator(path: Path) -> Any:
    model = jaxml.load(path)
    if not isinstance(model, Estimator):
        raise ValueError(
            f"{path} holds a bare {type(model).__name__}. The command takes estimators."
        )
    return model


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
        for j, spelling in columns.spellings:
            self._check_percentages(values[j], spelling)
        return Frame(values, self.notation, named=bool(columns.names))

    def _check_percentages(self, values: Values, known: Spelling | None) -> None:
        is_bare = values.kind == "number" and not np.isnan(values.array).all()
        if is_bare and known and known.unit == "%" and is_workbook(self.table.path):
            raise ValueError(
                f"Column {values.name!r} was written with % when the model was fitted, but a "
                "workbook may hold 52% as 0.52. Save the sheet as CSV."
            )

    def rows_to_predict(self) -> Frame:
        """All the `features`. A row of totals counts as empty only if it cannot be read."""
        X = self.features()
        if rows_of_totals(self.table, self.whole_notation):
            try:
                with warnings.catch_warnings(action="ignore"):
                    record_of(self.model).columns.encode(X, "")
            except ValueError:
                return self._replace(
                    table=without_totals(self.table, self.whole_notation)
                ).features()
        return X

    def kept(self, names: list[str], output: Path | None) -> dict[str, str]:
        """For `write_columns`."""
        check_output(output, *self.sources)
        if len(empty := self.table.empty_rows()):
            note(
                f"Empty rows get a prediction too: {listing(empty + 1)} (counted below the header)."
            )
        return {name: name for name in map(self.table.name_of, names)}

    def labelled(self, target: str | None) -> Dataset:
        """The rows that have a target, with the model's columns as they are written."""
        model, recipe, notation = self.model, recipe_of(self.model), self.whole_notation
        table = without_totals(self.table, notation)
        X = self._replace(table=table).features()
        target = table.name_of(target or recipe["target"] or table.names[-1])
        if (
            target in (table.name_of(v.name) for v in X.columns)
            or getattr(model, "n_outputs_", 1) > 1
        ):
            raise ValueError(
                "This needs a single target that is not among the model's columns. Name it with "
                "--target."
            )
        y = table.objects(target, notation)
        rows, has_classes = rows_with_target(table, target, y), hasattr(model, "classes_")
        if not has_classes:
            known = recipe["spelling"] or (Spelling() if recipe["target"] else None)
            self._check_percentages(table.values(target, notation), known)
            y = as_numbers(
                Values(target, "cells", y), notation, self.notation, known=known, may_have_gap=False
            ).array
            if not np.isfinite(y[rows]).all():
                raise ValueError(
                    f"The target {target!r} holds infinity. Correct or empty those cells."
                )
        else:
            classes, labels = model.classes_.tolist(), set(y[rows].tolist())
            places = find(labels, classes)
            if unseen := sorted(labels - places.keys(), key=str):
                note(f"Labels that the model never saw count as errors: {listing(unseen)}.")
            y = as_objects(classes[places[v]] if v in places else v for v in y.tolist())
        has_groups = recipe["groups"] and name_among(recipe["groups"], table.cells)
        groups = table.objects(recipe["groups"], notation)[rows].astype(str) if has_groups else None
        return Dataset(X.take(rows), y[rows], target, has_classes, groups=groups)


def _numbered(name: str, table: Any) -> list[Column]:
    """A column for each output."""
    parts = np.reshape(table, (len(table), -1)).T
    return [(f"{name}_{i + 1}" if i else name, part) for i, part in enumerate(parts)]


def predict(
    job: Job,
    proba: bool,
    quantiles: list[float],
    coverage: float | None,
    keep: list[str],
    output: Path | None,
) -> None:
    model = job.model
    if proba and not isinstance(getattr(model, "classes_", None), np.ndarray):
        raise ValueError("--proba needs a classifier of one target, which this model is not.")
    if quantiles and not (hasattr(model, "predict_quantiles") and model.store_leaves):
        raise ValueError(
            "--quantile needs a regression forest fitted with --set store_leaves=true."
        )
    if not all(0 <= level <= 1 for level in quantiles):
        raise ValueError("--quantile takes a number from 0 to 1, such as 0.9.")
    if coverage is not None and not hasattr(model, "predict_interval"):
        raise ValueError("--interval needs a forest, plain or automatic, of a numeric target.")
    if coverage is not None and not 0 < coverage < 1:
        raise ValueError("--interval takes a share between 0 and 1, such as 0.9.")
    kept, X = job.kept(keep, output), job.rows_to_predict()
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
    if coverage is not None:
        lower, upper = model.predict_interval(X, coverage).swapaxes(0, 1)
        columns += _numbered("lower", lower) + _numbered("upper", upper)
    write_columns(job.table, kept, columns, output)


def explain(job: Job, keep: list[str], output: Path | None) -> None:
    """Of two classes the second is explained, and of more each row's predicted class."""
    model, kept, X = job.model, job.kept(keep, output), job.rows_to_predict()
    if getattr(model, "n_outputs_", 1) > 1:
        raise ValueError("explain takes a model of one target. In Python, use explain.shap_values.")
    values, base = jaxml.explain.shap_values(model, X)
    about = {"base": np.broadcast_to(base, len(X)) if values.ndim == 2 else base}
    if hasattr(model, "classes_"):
        places = np.full(len(X), len(model.classes_) - 1)
        if len(model.classes_) > 2:
            places = place_labels(model.predict(X), model.classes_)
        if values.ndim == 3:
            values, about["base"] = values[np.arange(len(X)), :, places], base[places]
        about = {"class": model.classes_[places]} | about
    names = [column.name for column in X.columns]
    kept = {f"{name}_value" if name in names else name: name for name in kept}
    columns = []
    for name, cells in about.items():
        free = next(n for i in itertools.count() if (n := name + "_" * i) not in (*names, *kept))
        if free != name:
            note(f"The file has a column {name!r}, so the explained {name} is written as {free!r}.")
        columns.append((free, cells))
    write_columns(job.table, kept, [*columns, *zip(names, values.T + 0.0, strict=True)], output)


def evaluate(job: Job, target: str | None, metric: str | None) -> None:
    check_metric(metric)
    data = job.labelled(target)
    print_scores(Predictions.of(job.model, data.X, data.y), metric, 4)
    with warnings.catch_warnings(action="ignore"):
        seen = seen_rows(job.model, record_of(job.model).columns.encode(data.X, ""))
    if seen is not None and seen.any():
        note(
            f"warning: {seen.sum():,} of these {len(seen):,} rows are like rows that the model was "
            "fitted on. A score on its own training rows flatters it."
        )
