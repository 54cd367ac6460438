"""A column of text, read as the numbers or the dates that it spells."""

import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxml._data.notation import (
    FLAGS,
    Notation,
    date_formats,
    is_far_fetched,
    read_date,
    seconds_of,
)
from jaxml._data.numbers import USUAL_MARKS, Marks, Written, looks_like_a_number, take_apart
from jaxml._data.values import Cells, Spelling, Values

FEW = 20
_SAMPLE = 40
_MOST_UNITS = 5
_CODE_SUFFIX = re.compile(r"(?!k$|m$|bn$)[a-z][a-z\d]*", re.I)
"""It may well end a code, such as 12A. K and M are thousands and millions."""
_NO_THOUSANDS = re.compile(r"(?m)\.(?!\d{3}$)|^[-+]?(0|\d{4,})?\.")


class Unclear(ValueError):
    """Text that cannot be read without a guess."""

    def __init__(self, values: Values, problem: str, flags: str) -> None:
        fix = (
            f"{flags}, or when fitting pass --categorical {values.name!r}"
            if values.kind == "cells"
            else "Convert it first, for example with pandas.to_numeric or to_datetime. If it holds "
            "categories, give it that dtype or name it in categorical_features"
        )
        super().__init__(f"Column {values.name!r} {problem}. {fix}.")


def may_hide_thousands(lines: str) -> bool:
    """Whether the points in these numbers, one to a line, could stand between thousands.

    Three digits follow each point, and whole numbers beside them are too large or too short to
    have been written with three decimals: 999 beside 1.036, or 5 beside 1.200.
    """
    if "." not in lines or _NO_THOUSANDS.search(lines):
        return False
    whole = re.findall(r"(?m)^[-+]?([1-9]\d*)$", lines)
    longest = max(map(len, whole), default=0)
    return longest == 3 or (0 < longest < 3 and bool(re.search(r"(?m)\.\d\d0$", lines)))


def _first_part(form: str) -> str:
    return {"%d": "day", "%y": "year", "%Y": "year"}.get(form[:2], "month")


class Words:
    """A column's distinct words, and how often each occurs."""

    def __init__(self, values: Values, notation: Notation) -> None:
        self.values, self.notation, (distinct, places) = values, notation, values.cells
        trimmed = (v if v is None else str(v).strip() for v in distinct.tolist())
        self.cells = Cells(np.fromiter(trimmed, object), places)
        self.counts = self.cells.counts()
        for gap in notation.gaps:
            del self.counts[gap]
        self.n_known = self.counts.total()

    def count(self, test: Callable[[str], Any]) -> int:
        return sum(n for word, n in self.counts.items() if test(word))

    def _stray(self, problem: str, word: str, flags: str) -> Unclear:
        row, in_file = self.cells.by_row().tolist().index(word) + 1, self.values.kind == "cells"
        place = f"row {row} below the header" if in_file else f"row {row}"
        return Unclear(self.values, f"{problem}: {place} has {word[:60]!r}", flags)

    @functools.cached_property
    def numbers(self) -> dict[str, Written]:
        """The words that are numbers."""
        return {word: number for word in self.counts if (number := take_apart(word))}

    def _units(self) -> list[tuple[str, int]]:
        """With their rows, the commonest first. Zero needs no unit, and neither does money."""
        units = Counter[str]()
        for word, number in self.numbers.items():
            units[number.unit] += self.counts[word] * bool(number.digits.strip("0.,"))
        if len(+units) == 2 and any(len(u) == 1 and unicodedata.category(u) == "Sc" for u in units):
            units.pop("", None)
        return (+units).most_common()

    def _has_amounts(self) -> bool:
        """Whether what follows the digits is a unit. It is none in 1st, 2LDK or seat 12A."""
        units, is_many = self._units(), len(self.numbers) > FEW
        if len(units) < 2 or not any(c.isalpha() for unit, _ in units for c in unit):
            return True
        if 10 * units[0][1] >= 9 * sum(n for _, n in units):  # The others are slips.
            return is_many or not units[0][0]
        is_measured = any(n.is_spaced or not n.digits.isdigit() for n in self.numbers.values())
        are_codes = any(_CODE_SUFFIX.fullmatch(unit) for unit, _ in units) and not is_measured
        return is_many and len(units) <= _MOST_UNITS and not are_codes

    def gap_mark(self) -> str | None:
        """The one word that is no number, if it has no digits either."""
        others = self.counts.keys() - self.numbers.keys()
        return others.pop() if len(others) == 1 and not re.search(r"\d", min(others)) else None

    def are_numbers(self) -> bool:
        """Whether they are meant as numbers, although some may not be readable as such.

        Not so codes, of which some happen to be digits, nor grades such as 1, 2, 3 and "none".
        """
        others = [w for w in self.counts if w not in self.numbers and not looks_like_a_number(w)]
        n_others, is_few = sum(self.counts[word] for word in others), len(self.counts) <= FEW
        too_long = self.count(lambda word: len(word) > 15 and word.isdigit()) == self.n_known
        if len(others) > FEW or n_others == self.n_known or too_long or not self._has_amounts():
            return False
        if 10 * n_others <= self.n_known:
            return True
        if gap := self.gap_mark():
            return not (is_few and any(map(str.isalpha, gap)))
        recur = 5 * len(self.counts) <= self.n_known and all(map(str.isdigit, self.numbers))
        return 2 * n_others <= self.n_known and not (is_few or (recur and len(others) > 2))

    def _unit(self, known: Spelling | None) -> str:
        units = [unit for unit, _ in self._units()] or [""]
        if known and {*units} == {"", known.unit}:  # A bare number is in the unit of the model.
            return known.unit
        examples = {number.unit: word for word, number in reversed(self.numbers.items())}
        if len(units) > 1:
            problem = f"mixes units, beside {examples[units[0]]!r}"
            raise self._stray(problem, examples[units[1]], "Write it in one unit")
        is_new = known and units[0] not in ("", known.unit)
        if is_new and known and (known.unit or any(c.isalpha() or c in "%‰" for c in units[0])):
            problem = f"had {f'the unit {known.unit!r}' if known.unit else 'no unit'} when fitted"
            raise self._stray(problem, examples[units[0]], "Write it in that way")
        return units[0]

    def _read(self, known: Spelling | None) -> tuple[Marks, list[Any]]:
        """By the marks that are known, or else by any usual ones, if those that fit agree."""
        given, numbers = Marks.of(self.notation), self.numbers.values()
        first = [given] if given else [Marks(*known[:2])] if known else []
        options = first if given else [*first, *USUAL_MARKS]
        is_doubtful = not first and may_hide_thousands("\n".join(n.digits for n in numbers))
        readings = {}
        for marks in options:
            found = list(itertools.takewhile(lambda v: v is not None, map(marks.read, numbers)))
            readings[marks] = found
            is_whole = len(found) == len(numbers)
            if is_whole and (marks in first or (marks == USUAL_MARKS[0] and not is_doubtful)):
                return marks, found
        advice, words = "Pass its --thousands or --decimal mark", list(self.numbers)
        marks = max(options, key=lambda marks: len(readings[marks]))
        if len(found := readings[marks]) < len(words):
            problem = "holds numbers whose marks are unclear"
            raise self._stray(problem, words[len(found)], f"{advice}, correct such cells")
        for other in readings.values():
            for word, a, b in (
                zip(words, found, other, strict=False) if len(other) == len(words) else ()
            ):
                if a != b and a == a:
                    raise self._stray(f"holds a number that could be {a:g} or {b:g}", word, advice)
        return marks, found

    def as_numbers(self, known: Spelling | None = None, may_have_gap: bool = True) -> Values:
        """`known` is how the column was written when a model was fitted."""
        gap = self.gap_mark() if may_have_gap else None
        flags = {word: FLAGS.get(word.lower()) for word in self.counts if word not in self.numbers}
        if known and gap and any(map(str.isalpha, gap)) and gap != known.gap:
            gap = None  # Too few rows may have come to tell a new mark from a wrong column.
        gap = None if flags.get(gap or "") is not None else gap
        for word in (word for word, flag in flags.items() if flag is None and word != gap):
            advice = "Correct such cells, name their mark with --missing"
            raise self._stray("holds text where numbers are needed", word, advice)
        unit, (marks, found) = self._unit(known), self._read(known)
        numbers = self.cells.as_numbers(flags | dict(zip(self.numbers, found, strict=True)))
        spelling = Spelling(*marks, unit, gap)
        return Values(
            self.values.name,
            "number",
            numbers,
            spelling=None if spelling == Spelling() else spelling,
        )

    def as_dates(self, forms: list[str]) -> Values:
        """By the one of these formats that reads every word."""
        times = {form: {word: read_date(word, form) for word in self.counts} for form in forms}
        unread = {form: [w for w, time in times[form].items() if time is None] for form in forms}
        form = min(forms, key=lambda form: len(unread[form]))
        if unread[form]:
            advice = "Pass its --date-format, correct such cells"
            raise self._stray("holds text where dates are needed", unread[form][0], advice)
        for other in forms:
            if not unread[other] and times[other] != times[form]:
                problem = (
                    f"holds dates, such as {next(iter(self.counts))!r}, that could be "
                    f"{_first_part(form)} first or {_first_part(other)} first"
                )
                raise Unclear(self.values, problem, f"Pass --date-format {form!r} or {other!r}")
        known: dict[str, Any] = times[form]
        seconds = self.cells.as_numbers({word: seconds_of(time) for word, time in known.items()})
        zoned = any(time.tzinfo for time in known.values())
        return Values(self.values.name, "date", seconds, zoned, form)

    def date_formats(self) -> list[str]:
        """Those that read nearly all of a sample. The user's own, if it does, stands alone."""
        distinct, given = list(self.counts), self.notation.date_format
        sample = distinct[:: len(distinct) // _SAMPLE + 1]

        def share(form: str) -> float:
            read = sum(self.counts[word] for word in sample if read_date(word, form))
            return read / max(sum(self.counts[word] for word in sample), 1)

        if given and share(given) > 0.5:
            return [given]
        forms = [form for form in date_formats(sample) if share(form) > (0.8 if form else 0.99)]
        return [form for form in forms if not is_far_fetched(form, sample)] or forms
