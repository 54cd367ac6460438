"""The one place that decides what a column of text is, for the library and the command alike."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._data.notation import (
    FLAGS,
    ISO,
    Notation,
    date_formats,
    looks_like_a_number,
    number_reader,
    read_date,
    seconds_of,
    unit_of,
)
from jaxml._data.values import Values
from jaxml._grower import MAX_LEVELS

_FEW = 20
_SAMPLE = 40
_ID_NAME = re.compile(r"^$|^Unnamed: \d+$|(?i:(^|[\W_])(id|index|rowid|rownames)$)|[a-z](Id|ID)$")


class Unclear(ValueError):
    """Text that cannot be read without a guess."""

    def __init__(self, values: Values, problem: str, flags: str) -> None:
        self.problem = f"Column {values.name!r} {problem}."
        fix = f"{flags}, or when fitting pass --categorical {values.name!r}."
        super().__init__(f"{self.problem} {fix if values.kind == 'cells' else 'Convert it first.'}")


class Words:
    """A column's distinct words, and how often each occurs."""

    def __init__(self, values: Values, notation: Notation) -> None:
        self.values, self.notation, gaps = values, notation, notation.gaps
        self.cells = [v if v is None else str(v).strip() for v in values.array.tolist()]
        self.counts = Counter(word for word in self.cells if word is not None and word not in gaps)
        self.n_known = self.counts.total()

    def count(self, test: Callable[[str], Any]) -> int:
        return sum(n for word, n in self.counts.items() if test(word))

    def _mapped(self, numbers: Mapping[str, Any]) -> NDArray:
        return np.array(list(map(numbers.get, self.cells)), np.float64)  # type: ignore[arg-type]

    def _stray(self, what: str, word: str, flags: str) -> Unclear:
        row, in_file = self.cells.index(word) + 1, self.values.kind == "cells"
        place = f"row {row} below the header" if in_file else f"row {row}"
        return Unclear(
            self.values, f"holds text where {what} are needed: {place} has {word[:60]!r}", flags
        )

    def as_numbers(self) -> Values:
        numbers = dict(
            zip(self.counts, map(number_reader(self.notation), self.counts), strict=True)
        )
        for word in (word for word, number in numbers.items() if number is None):
            marks = re.search(r"\d([.,'\u2019\s])\d", word) and looks_like_a_number(word)
            flags = "Pass its --thousands or --decimal mark, correct such cells"
            raise self._stray(
                "numbers",
                word,
                flags if marks else "Correct such cells, name their mark with --missing",
            )
        units = {unit_of(word): word for word, number in numbers.items() if number}
        if len(units) > 1 and ("%" in units or len(units.keys() - {""}) > 1):
            examples = " and ".join(map(repr, list(units.values())[:2]))
            raise Unclear(self.values, f"mixes units, as in {examples}", "Write it in one unit")
        return Values(self.values.name, "number", self._mapped(numbers))

    def as_dates(self, forms: list[str]) -> Values:
        """By the one of these formats that reads every word."""
        times = {form: {word: read_date(word, form) for word in self.counts} for form in forms}
        unread = {form: [w for w, time in times[form].items() if time is None] for form in forms}
        form = min(forms, key=lambda form: len(unread[form]))
        if unread[form]:
            raise self._stray(
                "dates", unread[form][0], "Pass its --date-format, correct such cells"
            )
        for other in forms:
            if not unread[other] and times[other] != times[form]:
                problem = (
                    f"holds dates, such as {next(iter(self.counts))!r}, that could be day first "
                    "or month first"
                )
                raise Unclear(self.values, problem, f"Pass --date-format {form!r} or {other!r}")
        known: dict[str, Any] = times[form]
        seconds = self._mapped({word: seconds_of(time) for word, time in known.items()})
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
        return [form for form in date_formats(sample) if share(form) > (0.8 if form else 0.99)]


def _plain_numbers(values: Values, notation: Notation) -> Values | None:
    """The usual column of a file, in a tenth of the time that `Words` takes."""
    if notation.decimal != "," and notation.thousands != "." and not notation.date_format:
        with suppress(ValueError, TypeError):
            numbers, text = values.array.astype(np.float64), "".join(filter(None, values.array))
            if text.isascii() and "_" not in text and not (np.abs(numbers) >= 2**53).any():
                return Values(values.name, "number", numbers)
    return None


def _is_mostly_numbers(words: Words) -> bool:
    """Not so codes, of which some happen to be digits, nor grades such as 1, 2, 3 and "none"."""
    others = [word for word in words.counts if not looks_like_a_number(word)]
    n_others = sum(words.counts[word] for word in others)
    grades = len(words.counts) <= _FEW and 10 * n_others > words.n_known
    too_long = words.count(lambda word: len(word) > 15 and word.isdigit()) == words.n_known > 0
    return 2 * n_others <= words.n_known and len(others) <= _FEW and not grades and not too_long


def _read_text(values: Values, notation: Notation) -> Values:
    in_file = values.kind == "cells"
    if in_file and (plain := _plain_numbers(values, notation)):
        return plain
    words = Words(values, notation)
    if forms := words.date_formats():
        return words.as_dates(forms)
    if in_file and words.count(lambda word: word.lower() in FLAGS) == words.n_known:
        return words.as_numbers()
    if not words.n_known or not _is_mostly_numbers(words):
        return values._replace(kind="text")
    # Whoever keeps whole numbers in a frame as text may mean them as codes.
    if in_file or 2 * words.count(str.isdigit) < words.n_known:
        return words.as_numbers()
    if len(words.counts) > _FEW and not words.count(re.compile(r"0\d").match):
        raise Unclear(values, "holds whole numbers as text", "")
    return values


def looks_like_free_text(values: Values) -> bool:
    """Splits on names and ids fit the training rows and nothing else.

    The share of rows whose level occurs once is the chance that a new row's level is unseen.
    """
    sizes = np.array([n for v, n in Counter(values.array.tolist()).items() if v is not None])
    unseen = 3 * np.count_nonzero(sizes == 1) > sizes.sum() or len(sizes) > MAX_LEVELS
    return bool(len(sizes) > _FEW and sizes.sum() < 5 * len(sizes) and unseen)


def looks_like_an_id(values: Values, is_first: bool) -> bool:
    """Distinct whole numbers that are named like an id, or that count the rows of a file."""
    array = values.array
    if values.kind != "number" or not (is_first or _ID_NAME.search(values.name)):
        return False
    if len(np.unique(array)) < len(array) or (array != array.round()).any():
        return False
    counts_rows = len(array) > _FEW and array[0] in (0, 1) and (np.diff(array) == 1).all()
    return bool(counts_rows or _ID_NAME.search(values.name))


def decide(values: Values, notation: Notation) -> Values:
    """The column as numbers, dates, categories or free text.

    A file's cells that are unclear raise an error. A frame's stay text, with a warning.
    """
    if values.kind not in ("text", "cells"):
        return values
    try:
        values = _read_text(values, notation)
    except Unclear as error:
        if values.kind == "cells":
            raise
        advice = (
            "Convert it, for example with pandas.to_numeric or to_datetime, or name it in "
            "categorical_features."
        )
        warnings.warn(f"{error.problem} It is taken as text. {advice}", UserWarning, stacklevel=2)
    if values.kind != "text":
        return values
    return values._replace(kind="free text" if looks_like_free_text(values) else "category")


def as_numbers(values: Values, *notations: Notation) -> Values:
    """A column that must be numbers, in the first of these notations that reads it."""
    if values.kind == "date":
        raise ValueError(f"Column {values.name!r} holds dates, where numbers are needed.")
    if values.kind == "number":
        return values
    if not any(isinstance(value, str | bytes) for value in values.array):
        return Values(values.name, "number", values.array.astype(np.float64))
    if values.kind == "cells" and (plain := _plain_numbers(values, notations[0])):
        return plain
    try:
        return Words(values, notations[0]).as_numbers()
    except Unclear:
        for notation in notations[1:]:
            with suppress(Unclear):
                return Words(values, notation).as_numbers()
        raise


def as_dates(values: Values, notation: Notation, form: str | None) -> Values:
    """A column that must be dates. `form` is how it was written when a model was fitted."""
    if values.kind in ("number", "date"):
        return values
    words = Words(values, notation)
    for known in notation.date_format, form:
        with suppress(Unclear):
            if known is not None:
                return words.as_dates([known])
    # The other order of day and month is never tried: it would misread a file with one typo.
    others = [one for one in words.date_formats() if form is None or one[:5] != _swapped(form)[:5]]
    return words.as_dates(others or [notation.date_format or form or ISO])


def _swapped(form: str) -> str:
    return re.sub(r"^(%[dm])(.)(%[dm])", r"\3\2\1", form)
