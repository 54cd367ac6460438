"""Choosing a table's target and the columns to learn from, and saying how they were read."""

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxml._data import (
    Frame,
    Notation,
    Spelling,
    Values,
    Words,
    as_numbers,
    decide,
    levels_of,
    looks_like_a_number,
    looks_like_an_id,
    looks_like_free_text,
)
from jaxml.cli._console import listing, note
from jaxml.cli._layout import without_totals
from jaxml.cli._table import HINT, Table

_MOST_INTEGER_CLASSES = 20


class Choices(NamedTuple):
    """What the user has said about the columns."""

    target: str | None
    task: str | None
    categorical: list[str]
    drop: list[str]
    notation: Notation
    groups: str | None = None


class Dataset(NamedTuple):
    X: Frame
    y: NDArray
    target: str
    classification: bool
    spelling: Spelling | None = None
    """Of a target whose numbers were dressed as text."""
    groups: NDArray | None = None

    def take(self, rows: NDArray) -> "Dataset":
        groups = None if self.groups is None else self.groups[rows]
        return self._replace(X=self.X.take(rows), y=self.y[rows], groups=groups)


def rows_with_target(table: Table, target: str, cells: NDArray) -> NDArray:
    known = np.array([cell is not None for cell in cells])
    if not known.any():
        raise ValueError(f"The target {target!r} is empty in every row of {table.path}.")
    if len(dropped := np.setdiff1d(np.flatnonzero(~known), table.empty_rows())):
        marks = {str(cell).strip() for cell in table.written(target)[dropped].tolist()} - {
            "",
            "None",
            "nan",
        }
        hint = (
            f" To keep {min(marks)!r} as a label, name the real gaps with --missing."
            if marks
            else ""
        )
        note(
            f"Dropped {len(dropped)} row(s) with no {target!r}: {listing(dropped + 1)} (counted "
            f"below the header).{hint}"
        )
    return np.flatnonzero(known)


def _numeric_target(values: Values, words: Words, task: str | None) -> Values | None:
    read = partial(as_numbers, values, words.notation, may_have_gap=False)
    if task == "regression":
        return read()
    if not words.are_numbers():
        return None
    if task is None and len(words.counts) > _MOST_INTEGER_CLASSES:
        return read()
    try:
        return read() if words.count(looks_like_a_number) == words.n_known else None
    except ValueError:
        has_marks = words.count(re.compile(r"\d[.,]\d").search) and not words.date_formats()
        if task is None and has_marks:
            raise
        return None


def _read_target(
    table: Table, target: str, task: str | None, notation: Notation
) -> tuple[Any, ...]:
    """The targets, the rows that have one, whether they are classes, and their `Spelling`."""
    values = Values(target, "cells", table.objects(target, notation))
    rows, words = rows_with_target(table, target, values.array), Words(values, notation)
    if (numbers := _numeric_target(values, words, task)) is not None:
        y = numbers.array[rows]
        if not np.isfinite(y).all():
            raise ValueError(f"The target {target!r} holds infinity. Correct or empty those cells.")
        whole, n_values = bool((y % 1 == 0).all()), len(np.unique(y))
        few = n_values <= _MOST_INTEGER_CLASSES and (n_values <= 2 or 2 * n_values <= len(y))
        if task == "regression" or (task is None and not (whole and few)):
            return y, rows, False, numbers.spelling
        # Labels stay text where a number would not give them back as written, as with 007.
        plain = words.count(re.compile(r"[-+]?(0|[1-9]\d*)([.,]0*)?").fullmatch) == words.n_known
        if whole and plain and np.abs(y).max() < 2**53:
            return y.astype(np.int64), rows, True, None
    if task is None and 2 * len(words.counts) > len(rows) and looks_like_free_text(values):
        raise ValueError(
            f"The target {target!r} has {len(words.counts)} different values in {len(rows)} rows. "
            "Choose another with --target, or pass --task classification."
        )
    return words.cells.by_row()[rows], rows, True, None


def _read_column(table: Table, name: str, choices: Choices) -> Values:
    if name in choices.categorical:
        return Values(name, "category", table.objects(name, choices.notation))
    return decide(table.values(name, choices.notation), choices.notation)


def reading_of(values: Values) -> str:
    """How a column's text was read, in words."""
    if values.spelling is None:
        return values.form or ""
    decimal, thousands, unit, gap = values.spelling
    parts = {
        f"in {unit}": unit,
        "a decimal comma": decimal == ",",
        f"{thousands!r} between thousands": thousands,
        f"{gap!r} is a gap": gap,
    }
    return ", ".join(part for part, applies in parts.items() if applies)


def _describe(columns: list[Values]) -> None:
    def detail(values: Values) -> str:
        text = (
            f"{len(levels_of(values))} levels" if values.kind == "category" else reading_of(values)
        )
        return f"{values.name!r}{f' ({text})' * bool(text)}"

    for kind, title in ("number", "Numbers"), ("date", "Dates"), ("category", "Categories"):
        if chosen := [detail(values) for values in columns if values.kind == kind]:
            note(f"{title}: {listing(chosen, 30)}.")


def read_groups(table: Table, name: str, rows: NDArray, notation: Notation) -> NDArray:
    """Each of these rows' group, as text."""
    labels = table.objects(name, notation)[rows].tolist()
    if None in labels:
        raise ValueError(
            f"Row {rows[labels.index(None)] + 1} below the header has no {name!r}. With --groups, "
            "every row needs one."
        )
    if len(set(labels)) < 2:
        raise ValueError(
            f"{name!r} holds a single group, so none is left to score on. Leave out --groups."
        )
    return np.array(list(map(str, labels)), object)


def read_dataset(table: Table, choices: Choices) -> Dataset:
    if len(table.names) < 2:
        raise ValueError(f"{table.path} reads as one column, {table.names[0][:60]!r}. {HINT}")
    table = without_totals(table, choices.notation)
    target = table.names[-1] if choices.target is None else table.name_of(choices.target)
    grouped = [] if choices.groups is None else [table.name_of(choices.groups)]
    if target in grouped:
        raise ValueError(f"--groups names the target, {target!r}. Name another with --target.")
    choices = choices._replace(
        categorical=list(map(table.name_of, choices.categorical)),
        drop=[*map(table.name_of, choices.drop), *grouped],
    )
    names = [name for name in table.names if name not in choices.drop]
    if target in choices.drop:
        raise ValueError(f"--drop leaves out the target, {target!r}. Name another with --target.")
    task = "classification" if target in choices.categorical else choices.task
    y, rows, classification, spelling = _read_target(table, target, task, choices.notation)
    read = Frame([_read_column(table, name, choices) for name in names if name != target]).take(
        rows
    )

    first = table.names[0] if len(read.columns) > 1 else None
    ids = {
        v.name: f"{v.name!r} (such as {v.example()})"
        for v in read.columns
        if v.kind == "free text" or looks_like_an_id(v, v.name == first)
    }
    if ids := ids | {name: repr(name) for name in table.index if name != target}:
        note(f"Left out as ids or free text: {listing(ids.values(), 30)}.")
    kept = [values for values in read.columns if values.name not in ids]
    if not kept:
        raise ValueError(
            f"{table.path} has no column to learn from. To keep one, pass --categorical."
        )
    how = reading_of(Values(target, "number", y, spelling=spelling))
    what = f"classification, {len(set(y.tolist()))} classes" if classification else "regression"
    inferred, how = " (inferred; --task overrides)" * (not task), f" ({how})" * bool(how)
    note(f"Task: {what}{inferred}. Target: {target!r}{how}.")
    note(f"Read {len(rows):,} rows and {len(kept)} columns to learn from.")
    _describe(kept)
    X = Frame(kept, choices.notation, unused=(target, *choices.drop, *ids))
    groups = read_groups(table, grouped[0], rows, choices.notation) if grouped else None
    return Dataset(X, y, target, classification, spelling, groups)
