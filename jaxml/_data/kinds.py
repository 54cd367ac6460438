"""The one place that decides what a column of text is, for the library and the command alike."""

import re
import warnings
from contextlib import suppress

import numpy as np

from jaxml._data.notation import FLAGS, ISO, Notation
from jaxml._data.values import Spelling, Values
from jaxml._data.words import FEW, Unclear, Words, may_hide_thousands
from jaxml._grower import MAX_LEVELS

_ID_NAME = re.compile(
    r"^$|^Unnamed: \d+$|(?i:(^|[\W_])(id|index|rowid|rownames)$)|[^\W\d_A-Z](Id|ID)$"
)
_LONGEST_SPAN = 90 * 365 * 86_400


def _plain_numbers(values: Values, notation: Notation, is_known: bool = False) -> Values | None:
    """The usual column of a file, in a tenth of the time that `Words` takes."""
    if notation.decimal != "," and notation.thousands != "." and not notation.date_format:
        with suppress(ValueError, TypeError):
            numbers, text = values.array.astype(np.float64), "\n".join(filter(None, values.array))
            is_clear = is_known or notation.decimal or not may_hide_thousands(text)
            if (
                text.isascii()
                and "_" not in text
                and is_clear
                and not (np.abs(numbers) >= 2**53).any()
            ):
                return Values(values.name, "number", numbers)
    return None


def _of_one_century(dates: Values, text: Values) -> Values:
    """Years of two digits are read as 1969 to 2068, so those on both sides of 69 are torn apart."""
    if (
        "%y" in (dates.form or "")
        and np.nanmax(dates.array) - np.nanmin(dates.array) > _LONGEST_SPAN
    ):
        raise Unclear(text, "holds dates whose century is unclear", "Write the years in full")
    return dates


def _read_text(values: Values, notation: Notation) -> Values:
    in_file = values.kind == "cells"
    if in_file and (plain := _plain_numbers(values, notation)):
        return plain
    words = Words(values, notation)
    if forms := words.date_formats():
        return _of_one_century(words.as_dates(forms), values)
    if in_file and words.count(lambda word: word.lower() in FLAGS) == words.n_known:
        return words.as_numbers()
    if not words.are_numbers():
        return values._replace(kind="text")
    # Whoever keeps a few whole numbers in a frame as text, or writes 007, means them as codes.
    are_codes = len(words.counts) <= FEW or words.count(re.compile(r"0\d").match)
    if not in_file and are_codes and 2 * words.count(_is_digits) >= words.n_known:
        return values
    return words.as_numbers()


def _is_digits(word: str) -> bool:
    return word.isascii() and word.isdigit()


def looks_like_free_text(values: Values) -> bool:
    """Splits on names and ids fit the training rows and nothing else.

    The share of rows whose level occurs once is the chance that a new row's level is unseen.
    """
    sizes = np.array(list(values.cells.counts().values()))
    unseen = 3 * np.count_nonzero(sizes == 1) > sizes.sum() or len(sizes) > MAX_LEVELS
    return bool(len(sizes) > FEW and sizes.sum() < 5 * len(sizes) and unseen)


def looks_like_an_id(values: Values, is_first: bool) -> bool:
    """Distinct whole numbers that are named like an id, or that count the rows of a file."""
    array = values.array
    if values.kind != "number" or not (is_first or _ID_NAME.search(values.name)):
        return False
    if len(np.unique(array)) < len(array) or (array != array.round()).any():
        return False
    counts_rows = len(array) > FEW and array[0] in (0, 1) and (np.diff(array) == 1).all()
    return bool(counts_rows or _ID_NAME.search(values.name))


def decide(values: Values, notation: Notation) -> Values:
    """The column as numbers, dates, categories or free text. What is unclear raises an error."""
    if values.kind not in ("text", "cells"):
        return values
    in_file, values = values.kind == "cells", _read_text(values, notation)
    if values.spelling and values.spelling.gap and not in_file:  # The command lists its readings.
        message = (
            f"Column {values.name!r} holds numbers, and {values.spelling.gap!r} is read as a gap."
        )
        warnings.warn(message, UserWarning, stacklevel=2)
    if values.kind != "text":
        return values
    return values._replace(kind="free text" if looks_like_free_text(values) else "category")


def as_numbers(
    values: Values, *notations: Notation, known: Spelling | None = None, may_have_gap: bool = True
) -> Values:
    """A column that must be numbers, in the first of these notations that reads it.

    `known` is how it was written when a model was fitted.
    """
    if values.kind == "date":
        raise ValueError(f"Column {values.name!r} holds dates, where numbers are needed.")
    if values.kind == "number":
        return values
    if not any(isinstance(value, str | bytes) for value in values.array):
        return Values(values.name, "number", values.array.astype(np.float64))
    may_be_plain = values.kind == "cells" and (known is None or known.decimal == ".")
    if may_be_plain and (plain := _plain_numbers(values, notations[0], known is not None)):
        return plain
    try:
        return Words(values, notations[0]).as_numbers(known, may_have_gap)
    except Unclear:
        for notation in notations[1:]:
            with suppress(Unclear):
                return Words(values, notation).as_numbers(known, may_have_gap)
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
    # Another order of the same parts is never tried: it would misread a file with one typo.
    others = [one for one in words.date_formats() if form is None or not _is_rival(one, form)]
    return words.as_dates(others or [notation.date_format or form or ISO])


def _is_rival(one: str, form: str) -> bool:
    swapped = re.sub(r"^(%[dm])(.)(%[dm])", r"\3\2\1", form)
    return one[:5] == swapped[:5] or sorted(one) == sorted(form)
