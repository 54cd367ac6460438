"""Deciding what a table's columns are, and saying so."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxml._data import Frame, Values, is_missing, looks_like_free_text
from jaxml.cli._console import note
from jaxml.cli._reading import Table

_MOST_INTEGER_CLASSES = 20
_FEW_VALUES = 20
_ID_NAME = re.compile(r"^$|^Unnamed: \d+$|(?i:(^|[\W_])(id|index|rowid|rownames)$)|[a-z](Id|ID)$")


class Dataset(NamedTuple):
    X: Frame
    y: NDArray
    target: str
    classification: bool


def _read_column(table: Table, name: str) -> Values:
    """Numbers if most cells look like numbers; then a cell that is not one is an error."""
    survey = table.survey(name)
    if survey.n_numbers < survey.n_filled < 2 * survey.n_dates:
        return Values(name, "date", table.numbers(name, "date"))
    if 2 * survey.n_number_like >= survey.n_filled:
        n_words = survey.n_filled - survey.n_number_like
        codes = survey.n_distinct_words > _FEW_VALUES
        grades = survey.n_distinct <= _FEW_VALUES and 10 * n_words > survey.n_filled
        if not codes and not grades:
            return Values(name, "number", table.numbers(name))
        if not looks_like_free_text(survey.n_distinct, survey.n_filled):
            note(f"Column {name!r} mixes numbers with words, and is read as categories.")
    return Values(name, "text", table.words(name))


def _is_id(values: Values, first: bool) -> bool:
    array = values.array
    if values.kind == "text":
        return looks_like_free_text(len(values.levels()), values.n_known)
    if (
        values.kind != "number"
        or len(np.unique(array)) < len(array)
        or (array != array.round()).any()
    ):
        return False
    counts_rows = (
        first and len(array) > _FEW_VALUES and array[0] in (0, 1) and (np.diff(array) == 1).all()
    )
    return bool(counts_rows or _ID_NAME.search(values.name))


def has_value(array: NDArray) -> NDArray[np.bool_]:
    return ~np.fromiter(map(is_missing, array.tolist()), bool, len(array))


def rows_with_target(table: Table, target: str, y: NDArray) -> NDArray:
    known = has_value(y)
    if not known.any():
        raise ValueError(f"The target {target!r} is empty in every row of {table.path}.")
    if not known.all():
        dropped = np.flatnonzero(~known) + 1
        listed = ", ".join(map(str, dropped[:10])) + ", ..." * (len(dropped) > 10)
        note(
            f"Dropped {len(dropped)} row(s) with no {target!r}: {listed} (counted below the "
            "header)."
        )
    return np.flatnonzero(known)


def _read_target(table: Table, target: str, task: str | None) -> tuple[NDArray, NDArray, bool]:
    """The targets, the rows that have one, and whether they are classes."""
    survey, words = table.survey(target), table.words(target)
    rows = rows_with_target(table, target, words)
    mostly_numbers = 2 * survey.n_number_like > survey.n_filled and survey.n_distinct > _FEW_VALUES
    numeric = survey.n_numbers == survey.n_filled or (mostly_numbers and task is None)
    if numeric or task == "regression":
        y = table.numbers(target)[rows]
        if not np.isfinite(y).all():
            raise ValueError(f"The target {target!r} holds infinity. Correct or empty those cells.")
        whole, n_values = bool((y % 1 == 0).all()), len(np.unique(y))
        few = n_values <= _MOST_INTEGER_CLASSES and (n_values <= 2 or 2 * n_values <= len(y))
        if task == "regression" or (task is None and not (whole and few)):
            return y, rows, False
        # Labels stay text where a number would not give them back as written, as with 007.
        padded = any(re.match(r"0\d", word) for word in words[rows])
        if whole and np.abs(y).max() < 2**53 and not padded:
            return y.astype(np.int64), rows, True
    varied = 2 * survey.n_distinct > len(rows)
    if task is None and varied and looks_like_free_text(survey.n_distinct, len(rows)):
        raise ValueError(
            f"The target {target!r} has {survey.n_distinct} different values in {len(rows)} rows. "
            "Choose another with --target, or pass --task classification."
        )
    return words[rows], rows, True


def read_dataset(
    table: Table, target: str | None, task: str | None, categorical: list[str]
) -> Dataset:
    if len(table.names) < 2:
        raise ValueError(
            f"{table.path} reads as one column, {table.names[0][:60]!r}. If lines stand above "
            "the header, pass --skip-rows. To name the separator, pass --sep. Otherwise give "
            "every row the same number of cells."
        )
    target = table.names[-1] if target is None else target
    named = {name: Values(name, "category", table.words(name)) for name in categorical}
    y, rows, classification = _read_target(
        table, target, "classification" if target in named else task
    )
    features = [
        named.get(name) or _read_column(table, name) for name in table.names if name != target
    ]
    ids = [
        v.name for v in features if _is_id(v, first=v.name == table.names[0] and len(features) > 1)
    ]
    if ids:
        note(f"Left out as ids or free text: {', '.join(map(repr, ids))}.")
    kept = [v for v in features if v.name not in ids]
    X = Frame([v._replace(kind="category") if v.kind == "text" else v for v in kept])
    if not X.columns:
        raise ValueError(
            f"{table.path} has no column to learn from. To keep one, pass --categorical."
        )
    what = f"classification, {len(set(y.tolist()))} classes" if classification else "regression"
    note(f"Task: {what}{'' if task else ' (inferred; --task overrides)'}. Target: {target!r}.")
    note(f"Read {len(rows):,} rows and {len(X.columns)} columns to learn from.")
    return Dataset(X.take(rows), y, target, classification)
