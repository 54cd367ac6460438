"""Choosing a table's target and the columns to learn from, and saying how they were read."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxml._data import (
    Frame,
    Notation,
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
from jaxml.cli._reading import HINT, Table

_MOST_INTEGER_CLASSES = 20


class Choices(NamedTuple):
    """What the user has said about the columns."""

    target: str | None
    task: str | None
    categorical: list[str]
    drop: list[str]
    notation: Notation


class Dataset(NamedTuple):
    X: Frame
    y: NDArray
    target: str
    classification: bool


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


def _numeric_target(values: Values, words: Words, task: str | None) -> NDArray | None:
    if task == "regression":
        return as_numbers(values, words.notation).array
    n_like = words.count(looks_like_a_number)
    if task is None and 2 * n_like > words.n_known and len(words.counts) > _MOST_INTEGER_CLASSES:
        return as_numbers(values, words.notation).array
    try:
        return as_numbers(values, words.notation).array if n_like == words.n_known else None
    except ValueError:
        if (
            task is None
            and words.count(re.compile(r"\d[.,]\d").search)
            and not words.date_formats()
        ):
            raise
        return None


def _read_target(
    table: Table, target: str, task: str | None, notation: Notation
) -> tuple[Any, ...]:
    """The targets, the rows that have one, and whether they are classes."""
    values = Values(target, "cells", table.objects(target, notation))
    rows, words = rows_with_target(table, target, values.array), Words(values, notation)
    if (numbers := _numeric_target(values, words, task)) is not None:
        y = numbers[rows]
        if not np.isfinite(y).all():
            raise ValueError(f"The target {target!r} holds infinity. Correct or empty those cells.")
        whole, n_values = bool((y % 1 == 0).all()), len(np.unique(y))
        few = n_values <= _MOST_INTEGER_CLASSES and (n_values <= 2 or 2 * n_values <= len(y))
        if task == "regression" or (task is None and not (whole and few)):
            return y, rows, False
        # Labels stay text where a number would not give them back as written, as with 007.
        plain = words.count(re.compile(r"[-+]?(0|[1-9]\d*)([.,]0*)?").fullmatch) == words.n_known
        if whole and plain and np.abs(y).max() < 2**53:
            return y.astype(np.int64), rows, True
    if task is None and 2 * len(words.counts) > len(rows) and looks_like_free_text(values):
        raise ValueError(
            f"The target {target!r} has {len(words.counts)} different values in {len(rows)} rows. "
            "Choose another with --target, or pass --task classification."
        )
    return np.array(words.cells, object)[rows], rows, True


def _read_column(table: Table, name: str, choices: Choices) -> Values:
    if name in choices.categorical:
        return Values(name, "category", table.objects(name, choices.notation))
    return decide(table.values(name, choices.notation), choices.notation)


def _describe(columns: list[Values]) -> None:
    details = {
        "number": ("Numbers", lambda values: ""),
        "date": ("Dates", lambda values: f" ({values.form})" if values.form else ""),
        "category": ("Categories", lambda values: f" ({len(levels_of(values))} levels)"),
    }
    for kind, (title, detail) in details.items():
        if chosen := [f"{v.name!r}{detail(v)}" for v in columns if v.kind == kind]:
            note(f"{title}: {listing(chosen, 30)}.")


def read_dataset(table: Table, choices: Choices) -> Dataset:
    if len(table.names) < 2:
        raise ValueError(f"{table.path} reads as one column, {table.names[0][:60]!r}. {HINT}")
    for name in *choices.categorical, *choices.drop:
        table.written(name)
    names = [name for name in table.names if name not in choices.drop]
    target = table.names[-1] if choices.target is None else choices.target
    if target in choices.drop:
        raise ValueError(f"--drop leaves out the target, {target!r}. Name another with --target.")
    task = "classification" if target in choices.categorical else choices.task
    y, rows, classification = _read_target(table, target, task, choices.notation)
    read = Frame([_read_column(table, name, choices) for name in names if name != target]).take(
        rows
    )

    first = table.names[0] if len(read.columns) > 1 else None
    ids = [
        v.name
        for v in read.columns
        if v.kind == "free text" or looks_like_an_id(v, v.name == first)
    ]
    if ids := [*ids, *(name for name in table.index if name != target)]:
        note(f"Left out as ids or free text: {listing(map(repr, ids), 30)}.")
    kept = [values for values in read.columns if values.name not in ids]
    if not kept:
        raise ValueError(
            f"{table.path} has no column to learn from. To keep one, pass --categorical."
        )
    what = f"classification, {len(set(y.tolist()))} classes" if classification else "regression"
    note(f"Task: {what}{'' if task else ' (inferred; --task overrides)'}. Target: {target!r}.")
    note(f"Read {len(rows):,} rows and {len(kept)} columns to learn from.")
    _describe(kept)
    X = Frame(kept, choices.notation, unused=(target, *choices.drop, *ids))
    return Dataset(X, y, target, classification)
