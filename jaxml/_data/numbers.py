"""Text that spells a number, with the signs, marks and units that people put around it."""

import functools
import re
import unicodedata
from typing import NamedTuple

from jaxml._data.notation import Notation, normalised_text

_PARTS = re.compile(
    r"([-+]?)\s*(\D{0,4}?)\s*([-+]?)([.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][-+]?\d+)?)(\s*)(.{0,16})"
)
_IN_BRACKETS = re.compile(r"^(\D{0,4}?)\s*\((.*)\)$")
_NO_CENTS = re.compile(r"(?<=\d)[.,][-\u2013]$")
_SPECIAL = re.compile(r"[-+]?(?:inf|infinity|nan)", re.I)
_VERSION = re.compile(r"(?!\d{1,3}(\.\d{3})+$)\d+(\.\d+){2,}")
_VARIANTS = str.maketrans({"\u2212": "-", "\u2019": "'"})
_LONGEST = 400


class Written(NamedTuple):
    """A number, taken apart."""

    sign: str
    digits: str
    """With whatever marks stand among them."""
    unit: str = ""
    """A currency sign before it, a unit after it, or both."""
    is_spaced: bool = False
    """Whether a space stands before the unit, as it does in no code."""


class Marks(NamedTuple):
    decimal: str
    thousands: str = ""

    @classmethod
    def of(cls, notation: Notation) -> "Marks | None":
        """Those that the user has named, if any."""
        if not (notation.decimal or notation.thousands):
            return None
        decimal = notation.decimal or ("," if notation.thousands == "." else ".")
        thousands = normalised_text(notation.thousands or "." * (decimal == ","))
        return cls(decimal, thousands.translate(_VARIANTS))

    def read(self, number: Written) -> float | None:
        """None if it is not written with these marks."""
        if number.digits.isalpha():
            return float(number.sign + number.digits)
        if not (parts := _digits(self).fullmatch(number.digits)):
            return None
        whole = parts[1].replace(self.thousands, "")
        return float(f"{number.sign}{whole}.{parts[2] or ''}{parts[3] or ''}")


USUAL_MARKS = [Marks(*pair) for pair in (".", ".,", ". ", ".'", ",", ",.", ", ")]


@functools.cache
def _digits(marks: Marks) -> re.Pattern[str]:
    mark = re.escape(marks.thousands) or "(?!)"
    whole = rf"[1-9]\d{{0,2}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}|\d*"
    return re.compile(rf"({whole})(?:{re.escape(marks.decimal)}(\d*))?([eE][-+]?\d+)?")


def _is_currency(text: str) -> bool:
    """Such as € or US$. The encoding cp932 saves the yen sign as a backslash."""
    is_sign = text[-1] == "\\" or unicodedata.category(text[-1]) == "Sc"
    return is_sign and (len(text) == 1 or text[:-1].isalpha())


def _is_unit(text: str) -> bool:
    return text[0].isalpha() or text[0] in '%‰"' or unicodedata.category(text[0]) in ("Sc", "So")


def take_apart(word: str) -> Written | None:
    """None if the word is no number. Brackets around it make it negative."""
    text = normalised_text(word).translate(_VARIANTS).strip()
    text = _NO_CENTS.sub("", _IN_BRACKETS.sub(r"-\1\2", text))
    if _SPECIAL.fullmatch(text):
        return Written(text[0] * (text[0] in "+-"), text.lstrip("+-"))
    if len(text) > _LONGEST or _VERSION.fullmatch(text) or not (parts := _PARTS.fullmatch(text)):
        return None
    sign, before, late_sign, digits, space, after = parts.groups()
    if (
        (sign and late_sign)
        or (before and not _is_currency(before))
        or (after and not _is_unit(after))
    ):
        return None
    after = after.casefold().removesuffix("s") if len(after) > 3 else after  # "1 year", "2 years"
    return Written(sign + late_sign, digits, before.replace("\\", "¥") + after, bool(space))


def looks_like_a_number(word: str) -> bool:
    """Also a bound, such as <5 or 60+, or ▲5, which is a rise or a loss. None can be read."""
    return take_apart(word.lstrip("<>~'\u2013▲△▼▽").rstrip("+-")) is not None
