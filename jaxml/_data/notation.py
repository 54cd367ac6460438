"""How a table writes its cells, and text that spells dates."""

import datetime
import functools
import re
import unicodedata
from collections.abc import Collection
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


def normalised_text(word: str) -> str:
    """With full-width and other variant letters in their usual forms. A power is left as it is."""
    return word if word.isascii() or _POWER.search(word) else unicodedata.normalize("NFKC", word)


_POWER = re.compile(r"\d[²³¹\u2070-\u2089]")
_LONGEST = 400
ISO = "%Y-%m-%d"
_SHORT_YEAR_FIRST = tuple(f"%y{mark}%m{mark}%d" for mark in "/.-")
_DAYS = (
    *(ISO, "%Y-%m", "%Y/%m", "%m/%Y", "%b-%y", ""),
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
    *_SHORT_YEAR_FIRST,
)
_TIMES = tuple(
    f"{hours}{rest}{end}"
    for hours, ends in [("%H", ("", "%z", " %z")), ("%I", (" %p", "%p"))]
    for end in ends
    for rest in (":%M", ":%M:%S", ":%M:%S.%f")
)
_DAY_AND_TIME = re.compile(r"(.*?)(?:(?:^|[ T,]+)(\d\d?:\d\d.*))?", re.S)
_DATE_LIKE = re.compile(
    r"\d{4}\D{1,3}\d|\d[-/.]\d{4}|\d\d?([-/])\d\d?\1\d\d|"
    r"\d\d\.\d\d\.\d\d|\d:\d\d|[A-Za-z]{3}[-/ ]?\d"
)
# A year and a month alone count only if a letter follows each, or 2020.5 would be a date.
_YEAR_FIRST = re.compile(
    r"([12]\d{3})\D{1,3}(\d\d?)\D{1,3}(\d\d?)\D{0,8}|([12]\d{3})[^\W\d] ?(\d\d?)[^\W\d]"
)
_EPOCH = datetime.datetime(1970, 1, 1)


@functools.lru_cache(maxsize=2**17)
def _parse(text: str, form: str) -> datetime.datetime | None:
    try:
        if form == ISO and (found := _YEAR_FIRST.fullmatch(text)):
            year, month, day = [*map(int, filter(None, found.groups())), 1][:3]
            return datetime.datetime(year, month, day)
        return datetime.datetime.strptime(text, form) if text or form else _EPOCH
    except (ValueError, re.error):
        return None


def read_date(word: str, form: str) -> datetime.datetime | None:
    """A word in this `strptime` format, to which any usual time of day may be added.

    `ISO` takes any date that is written year first, whatever stands between its parts.
    """
    word, form = normalised_text(word), normalised_text(form)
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
    dates = [word for word in sample if len(word) < 50 and _DATE_LIKE.search(normalised_text(word))]
    if 2 * len(dates) <= len(sample):
        return []
    return [form for form in _DAYS if any(read_date(word, form) for word in dates)]


def is_far_fetched(form: str, sample: Collection[str]) -> bool:
    """Whether it takes days for years, which gives many years but a few odd days of the month."""
    times = [
        time for word in sample if form in _SHORT_YEAR_FIRST and (time := read_date(word, form))
    ]
    days, years = {time.day for time in times}, {time.year for time in times}
    return len(years) > 2 * len(days) and any(1 < day < 28 for day in days)


def seconds_of(time: datetime.date) -> float:
    """Since 1970, to the microsecond. A time with no zone counts as UTC."""
    if not isinstance(time, datetime.datetime):
        time = datetime.datetime.combine(time, datetime.time())
    epoch = _EPOCH.replace(tzinfo=time.tzinfo and datetime.UTC)
    return (time - epoch) // datetime.timedelta(microseconds=1) / 1e6
