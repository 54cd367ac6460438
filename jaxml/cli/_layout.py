"""The rows of a file that are no data: its title, its header and its totals."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._data import Notation, as_numbers, date_formats, looks_like_a_number
from jaxml.cli._console import listing, note
from jaxml.cli._table import Table

_MOST_COLUMNS = 200
_YEARS = range(1700, 2200)
ROWS_TO_JUDGE = 200
_LEAST_TERMS = 4
_MOST_BELOW = 3
_TOLERANCE = 1e-3


def _is_value(word: str) -> bool:
    return looks_like_a_number(word) or bool(date_formats([word]))


def is_data(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether some cell of the first line is like those below it, and none is plainly a name."""
    gaps, numbers = Notation().gaps, list[str]()
    alike = unseen = recurs = False
    for j in {*range(min(len(first), _MOST_COLUMNS)), len(first) - 1} - {-1}:
        below = Counter(word for row in rows if (word := row[j].strip()) not in gaps)
        if first[j] in gaps or not below:
            continue
        recurs |= first[j] in below
        if all(map(_is_value, list(below)[:5])):
            if not _is_value(first[j]):
                return False
            alike, numbers = True, [*numbers, first[j]]
        else:
            alike |= below[first[j]] > 0
            unseen |= first[j] not in below and 3 * len(below) <= below.total()
    # Columns may be named by their numbers, or by years.
    steps = [int(word) for word in numbers[:_MOST_COLUMNS] if word.isascii() and word.isdigit()]
    counts = len(steps) == len(numbers) > 1 and steps[:-1] == [
        *range(steps[0], steps[0] + len(steps) - 1)
    ]
    start = steps[0] if steps and steps[0] in _YEARS and not recurs else 0
    numbered = list(first) == [*map(str, range(start, start + len(first)))] and len(first) > 2
    return alike and not numbered and not (counts and unseen)


def count_title_rows(rows: Sequence[Sequence[Any]]) -> int:
    """Those at the top that are at most half as full as the table's fullest."""
    filled = [sum(cell != "" for cell in row) for row in rows[:ROWS_TO_JUDGE]]
    fullest = max(filled, default=0)

    def is_title(row: Sequence[Any], n_filled: int) -> bool:
        # A table's index often has no name.
        is_header = n_filled == fullest - 1 > 0 and row[0] == ""
        return 2 * n_filled <= fullest and not is_header

    return next((i for i, n in enumerate(filled) if not is_title(rows[i], n)), len(filled))


def _subtotals(terms: NDArray) -> list[int]:
    """The places of those that total the terms since the one before."""
    places, total, start = list[int](), 0.0, 0
    for place, term in enumerate(terms.tolist()):
        if place > start + 1 and term and math.isclose(term, total, rel_tol=_TOLERANCE):
            places.append(place)
            total, start = 0.0, place + 1
        else:
            total += term
    return places


def _totalling(
    table: Table, name: str, row: int, others: NDArray, notation: Notation
) -> tuple[int, ...] | None:
    """The row and any subtotals, if its cell totals the others. None if the column cannot tell."""

    def numbers(rows: NDArray) -> NDArray:
        part = Table(table.path, {name: table.written(name)[np.append(row, rows)]})
        return as_numbers(part.values(name, notation), notation).array.astype(np.float64)

    with suppress(ValueError, TypeError):
        # A glance at some cells rules out nearly every column.
        own, *some = numbers(others[:50])
        if np.isnan(own) or (np.fmin.reduce(some) >= 0 and own <= np.fmax.reduce(some)):
            return None if np.isnan(own) else ()
        own, terms = (column := np.nan_to_num(numbers(others)))[0], column[1:]
        if np.count_nonzero(terms) >= _LEAST_TERMS and np.abs(terms).max() < 1e300:
            is_sum = partial(math.isclose, own, rel_tol=_TOLERANCE)
            parts = _subtotals(terms) if is_sum(terms.sum() / 2) else []
            holds = abs(own) > np.abs(terms).max() and is_sum(np.delete(terms, parts).sum())
            return (row, *others[parts].tolist()) if holds else ()
    return None


def rows_of_totals(table: Table, notation: Notation) -> list[int]:
    """A row at either end that totals a third of the columns of numbers, and those that go with it.

    Its other cells may be means or ratios. With it go subtotals, and a few notes or means below.
    """
    used = np.setdiff1d(np.arange(table.n_rows), table.empty_rows())
    ends = [(used[-n], used[:-n], used[-n:][1:]) for n in range(1, min(_MOST_BELOW + 2, len(used)))]
    for row, others, below in [*ends, (used[0], used[1:], used[:0])] if ends else ():
        if len(others) < _LEAST_TERMS:
            continue
        names = table.names[:_MOST_COLUMNS]
        verdicts = [_totalling(table, name, row, others, notation) for name in names]
        found = [rows for rows in verdicts if rows]
        if 3 * len(found) >= max(len(verdicts) - verdicts.count(None), 1):
            return [*Counter(found).most_common(1)[0][0], *below]
    return []


def without_totals(table: Table, notation: Notation) -> Table:
    """With the `rows_of_totals` emptied."""
    if not (rows := rows_of_totals(table, notation)):
        return table
    cells = (table.written(name)[rows[:1]].tolist()[0] for name in table.names[:_MOST_COLUMNS])
    shown = listing((cell for cell in cells if cell not in ("", None)), 3)
    note(f"Dropped row {rows[0] + 1} below the header, which totals the others: {shown}.")
    if rows[1:]:
        note(f"Dropped its subtotals and the rows below it too: {listing(np.add(rows[1:], 1))}.")
    return table.with_empty_rows(rows)
