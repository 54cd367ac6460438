"""Telling a first line of names from one of data."""

from collections import Counter
from collections.abc import Sequence

from jaxml._data import Notation, date_formats, looks_like_a_number

_MOST_COLUMNS = 200
_YEARS = range(1700, 2200)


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
