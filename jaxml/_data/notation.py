"""Text that spells numbers or dates."""

import datetime
import functools
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

MISSING = ("?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
FLAGS = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Notation:
    """How a table writes its cells. None is the usual way."""

    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] | None = None

    @property
    def gaps(self) -> frozenset[str]:
        return frozenset(("", *(MISSING if self.missing is None else self.missing)))

    def over(self, other: "Notation") -> "Notation":
        """With `other` filling in whatever this leaves open."""
        return Notation(**vars(other) | {k: v for k, v in vars(self).items() if v is not None})


_CURRENCY = "$¢£¥฿₩₪₫€₱₴₹₺₽"
_UNIT = re.compile(f"[%{_CURRENCY}]")
_DRESSED = re.compile(rf"([-+]?)\s*[{_CURRENCY}]?\s*([-+]?)(.*?)\s*[%{_CURRENCY}]?", re.S)
# Digits with the signs, marks and units that people put around them.
_NUMBER_LIKE = re.compile(
    rf"[-+\u2212\u2013(<>~'\s{_CURRENCY}]*[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?"
    rf"[-+)%\s{_CURRENCY}]*(\s[^\W\d_]{{1,3}})?|[-+]?(?i:inf|infinity)"
)
_VERSION = re.compile(r"(?!\d{1,3}(\.\d{3})+$)\d+(\.\d+){2,}")
_LONGEST = 400


def looks_like_a_number(word: str) -> bool:
    return (
        len(word) <= _LONGEST
        and bool(_NUMBER_LIKE.fullmatch(word))
        and not _VERSION.fullmatch(word)
    )


def unit_of(word: str) -> str:
    return "".join(_UNIT.findall(word))


def number_reader(notation: Notation) -> Callable[[str], float | None]:
    """A function from a word to its number, or to None if it spells none."""
    decimal = notation.decimal or ("," if notation.thousands == "." else ".")
    mark = notation.thousands or ("." if decimal == "," else "")
    grouping = re.compile(r"\s" if mark.isspace() else re.escape(mark) or "(?!)")
    whole = (
        rf"[0-9]{{1,3}}(?:(?:{grouping.pattern}[0-9]{{2,3}})*{grouping.pattern}[0-9]{{3}})|[0-9]*"
    )
    digits = re.compile(rf"({whole})(?:{re.escape(decimal)}([0-9]*))?([eE][-+]?[0-9]+)?")

    def read(word: str) -> float | None:
        text = word.replace("\u2212", "-")
        if (
            text.lower().lstrip("+-") in ("inf", "infinity", "nan")
            and len(text) - len(text.lstrip("+-")) < 2
        ):
            return float(text)
        text = f"-{text[1:-1]}" if text[:1] + text[-1:] == "()" else text
        dressed = _DRESSED.fullmatch(text) if len(text) <= _LONGEST else None
        parts = dressed and not (dressed[1] and dressed[2]) and digits.fullmatch(dressed[3])
        if not (dressed and parts and (parts[1] or parts[2])):
            return FLAGS.get(word.lower())
        sign, before = dressed[1] + dressed[2], grouping.sub("", parts[1])
        return float(f"{sign}{before}.{parts[2] or ''}{parts[3] or ''}")

    return read


ISO = "%Y-%m-%d"
_DAYS = (
    *(ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%Y/%m", "%m/%Y", "%b-%y", ""),
    *(
        f"{a}{mark}{b}{mark}{year}"
        for year in ("%Y", "%y")
        for mark in "/.-"
        for a, b in [("%d", "%m"), ("%m", "%d")]
    ),
    *(
        f"%d{mark}{month}{mark}{year}"
        for year in ("%Y", "%y")
        for month in ("%b", "%B")
        for mark in (" ", "-", "/", "")
    ),
    *(
        form.format(month)
        for month in ("%b", "%B")
        for form in (
            "{} %d, %Y",
            "{} %d %Y",
            "{} %Y",
            "%d. {} %Y",
            "%a, %d {} %Y",
            "%A, {} %d, %Y",
            "%A, %d {} %Y",
        )
    ),
)
_TIMES = tuple(
    f"{hours}{rest}{end}"
    for hours, ends in [("%H", ("", "%z", " %z")), ("%I", (" %p", "%p"))]
    for end in ends
    for rest in (":%M", ":%M:%S", ":%M:%S.%f")
)
_DAY_AND_TIME = re.compile(r"(.*?)(?:(?:^|[ T,]+)(\d\d?:\d\d.*))?", re.S)
_DATE_LIKE = re.compile(
    r"\d{4}[-/.]\d|\d[-/.]\d{4}|\d\d?([-/])\d\d?\1\d\d|\d\d\.\d\d\.\d\d|\d:\d\d|[A-Za-z]{3}[-/ ]?\d"
)
_EPOCH = datetime.datetime(1970, 1, 1)


@functools.lru_cache(maxsize=2**17)
def _parse(text: str, form: str) -> datetime.datetime | None:
    try:
        return datetime.datetime.strptime(text, form) if text or form else _EPOCH
    except (ValueError, re.error):
        return None


def read_date(word: str, form: str) -> datetime.datetime | None:
    """A word in this `strptime` format, to which any usual time of day may be added."""
    if form == ISO and word[4:5] == "-":
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(word)
    parts = _DAY_AND_TIME.fullmatch(word[:_LONGEST])
    assert parts
    day = _parse(parts[1], form)
    if day is None or not parts[2]:
        return day or _parse(word, form)
    clock = re.sub(" ?(UTC|GMT)$", "Z", parts[2])
    time = next(filter(None, (_parse(clock, one) for one in _TIMES)), None)
    return time and datetime.datetime.combine(day, time.timetz())


def date_formats(sample: Collection[str]) -> list[str]:
    """The usual formats that read some of these words."""
    dates = [word for word in sample if len(word) < 50 and _DATE_LIKE.search(word)]
    if 2 * len(dates) <= len(sample):
        return []
    return [form for form in _DAYS if any(read_date(word, form) for word in dates)]


def seconds_of(time: datetime.date) -> float:
    """Since 1970, to the microsecond. A time with no zone counts as UTC."""
    if not isinstance(time, datetime.datetime):
        time = datetime.datetime.combine(time, datetime.time())
    epoch = _EPOCH.replace(tzinfo=time.tzinfo and datetime.UTC)
    return (time - epoch) // datetime.timedelta(microseconds=1) / 1e6
