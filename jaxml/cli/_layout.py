"""The rows of a file that are no data: its title, its header and its totals."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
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


def _is_total(table: Table, name: str, row: int, notation: Notation) -> bool | None:
    """Whether a column's cell in this row totals the others. None if the column cannot tell."""

    def numbers(rows: Any) -> NDArray:
        part = Table(table.path, {name: table.written(name)[rows]})
        return as_numbers(part.values(name, notation), notation).array.astype(np.float64)

    with suppress(ValueError, TypeError):
        # A glance at some cells rules out nearly every column.
        own, *some = numbers([row, *(i for i in range(min(table.n_rows, 50)) if i != row)])
        if np.isnan(own) or (np.fmin.reduce(some) >= 0 and own <= np.fmax.reduce(some)):
            return None if np.isnan(own) else False
        others = np.nan_to_num(np.delete(column := numbers(slice(None)), row))
        if np.count_nonzero(others) >= _LEAST_TERMS and np.abs(others).max() < 1e300:
            is_largest = abs(column[row]) > np.abs(others).max()
            return bool(is_largest and abs(column[row] - others.sum()) <= 1e-3 * abs(column[row]))
    return None


def without_totals(table: Table, notation: Notation) -> Table:
    """A first or last row is emptied if it totals a third of the columns of numbers.

    The others may hold its means or ratios.
    """
    used = np.setdiff1d(np.arange(table.n_rows), table.empty_rows())
    names = table.names[:_MOST_COLUMNS]
    for row in used[[-1, 0]].tolist() if len(used) > _LEAST_TERMS else ():
        verdicts = [_is_total(table, name, row, notation) for name in names]
        if 3 * verdicts.count(True) >= max(len(verdicts) - verdicts.count(None), 1):
            cells = (table.written(name)[[row]].tolist()[0] for name in names)
            shown = listing((cell for cell in cells if cell not in ("", None)), 3)
            note(f"Dropped row {row + 1} below the header, which totals the others: {shown}.")
            return table.with_empty_row(row)
    return table
