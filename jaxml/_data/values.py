"""One column of a user's table, whatever library it came from."""

import datetime
import itertools
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.typing import NDArray

from jaxml._data.notation import Notation, seconds_of

Kind = Literal["number", "date", "category", "text", "cells", "free text"]
"""A frame's text and a file's cells have yet to be given one of the other kinds."""
_PLAIN_NUMBERS = frozenset({float, int, bool})


class Spelling(NamedTuple):
    """How a column of text wrote its numbers. Later tables are read in the same way."""

    decimal: str = "."
    thousands: str = ""
    unit: str = ""
    gap: str | None = None
    """The word without digits that stood among them."""


class Cells(NamedTuple):
    """A column as its distinct cells, so that Python reads each of them only once."""

    distinct: NDArray
    """In the order of their first rows. Whatever is missing is None, which may then recur."""
    places: Int[NDArray, " rows"]

    @classmethod
    def of(cls, cells: list[Any]) -> "Cells":
        seen = defaultdict[Any, int](itertools.count().__next__)
        try:
            places = np.fromiter(map(seen.__getitem__, cells), np.intp, len(cells))
        except TypeError:  # Containers, which whoever reads them will refuse.
            return cls(as_objects(cells), np.arange(len(cells)))
        return cls(as_objects(seen), places)

    def counts(self) -> Counter[Any]:
        """The rows of each cell that is not missing."""
        counts = Counter[Any]()
        for cell, n in zip(self.distinct.tolist(), np.bincount(self.places).tolist(), strict=True):
            counts[cell] = counts.get(cell, 0) + n
        del counts[None]
        return counts

    def as_numbers(self, numbers: Mapping[Any, Any]) -> NDArray[np.float64]:
        """Each row's, or NaN."""
        return np.array(list(map(numbers.get, self.distinct.tolist())), np.float64)[self.places]

    def by_row(self) -> NDArray:
        return self.distinct[self.places]


class Values(NamedTuple):
    """Numbers and dates are numeric, with NaN for missing; the rest are objects, with None."""

    name: Any
    kind: Kind
    array: NDArray
    zoned: bool = False
    """Whether dates name their time zone."""
    form: str | None = None
    """The format of dates that were text."""
    spelling: Spelling | None = None
    """Of numbers that were text, unless they were plain ones."""
    known_cells: Cells | None = None

    @property
    def cells(self) -> Cells:
        return self.known_cells or Cells.of(self.array.tolist())

    def with_array(self, array: NDArray) -> "Values":
        return self._replace(array=array, known_cells=None)

    def example(self) -> str:
        """Its first cell that is not missing, for a message."""
        cell = next((v for v in self.array if not is_missing(v)), "")
        return repr(cell[:40]) if isinstance(cell, str) else str(cell).removesuffix(".0")


@dataclass(frozen=True)
class Frame:
    """A table of columns, for callers that have no dataframe library."""

    columns: list[Values]
    notation: Notation = Notation()  # noqa: RUF009
    named: bool = True
    unused: tuple[str, ...] = ()
    """The file's other columns, which a model then allows beside its own."""

    def __len__(self) -> int:
        return len(self.columns[0].array)

    def take(self, rows: NDArray) -> "Frame":
        return replace(self, columns=[v.with_array(v.array[rows]) for v in self.columns])


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def warn_if_merged(name: Any, exact: NDArray) -> None:
    """Say so if float64 cannot tell apart some of these integers."""
    if exact.dtype.kind in "iu" and exact.size and max(-int(exact.min()), int(exact.max())) > 2**53:
        distinct = np.unique(exact)
        if len(np.unique(distinct.astype(np.float64))) < len(distinct):
            warnings.warn(
                f"Column {name!r} holds integers beyond 2**53, and some that differ are equal as "
                "float64. Subtract an offset from them to keep them apart.",
                UserWarning,
                stacklevel=2,
            )


def _seconds(times: NDArray) -> NDArray:
    """Seconds, since 1970 for dates, to the microsecond."""
    micro = times.astype(f"{times.dtype.kind}8[us]").astype(np.int64)
    return np.where(np.isnat(times), np.nan, micro / 1e6)


def from_array(name: Any, array: NDArray) -> Values:
    if array.dtype.kind in "mM":
        return Values(name, "date", _seconds(array))
    if array.dtype.kind in "biuf":
        return Values(name, "number", array)
    cells = array.tolist()
    if _PLAIN_NUMBERS.issuperset(map(type, cells)) and (plain := np.array(cells)).dtype != object:
        return Values(name, "number", plain if plain.dtype.kind in "iu" else plain.astype(float))
    return from_cells(name, Cells.of(cells))


def from_cells(name: Any, cells: Cells) -> Values:
    values = _from_objects(name, cells.distinct)
    known = cells if values.kind == "text" else None
    return values._replace(array=values.array[cells.places], known_cells=known)


def _from_objects(name: Any, objects: NDArray) -> Values:
    types = set(map(type, objects)) - {type(None)}

    def all_are(*kinds: type) -> bool:
        return bool(types) and all(issubclass(one, kinds) for one in types)

    def numbers(function: Callable[[Any], float]) -> NDArray:
        return np.array([np.nan if v is None else function(v) for v in objects], np.float64)

    if all_are(Real, Decimal, np.bool_) and not all_are(np.timedelta64):
        whole = (
            all_are(int) and None not in objects and np.array(objects.tolist()).dtype.kind in "iu"
        )
        return Values(name, "number", np.array(objects.tolist()) if whole else numbers(float))
    if all_are(datetime.date):
        zoned = any(getattr(value, "tzinfo", None) for value in objects)
        return Values(name, "date", numbers(seconds_of), zoned)
    if all_are(datetime.time):
        return from_array(
            name,
            as_objects(
                v and datetime.datetime.combine(datetime.date(1970, 1, 1), v) for v in objects
            ),
        )
    if all_are(datetime.timedelta):
        return Values(name, "date", numbers(datetime.timedelta.total_seconds))
    if all_are(np.datetime64) or all_are(np.timedelta64):
        return from_array(
            name, np.array(objects.tolist(), "M8[us]" if all_are(np.datetime64) else "m8[us]")
        )
    if types and all(hasattr(one, "start_time") for one in types):  # pandas' periods
        return Values(name, "date", numbers(lambda period: seconds_of(period.start_time)))
    return Values(name, "text", objects)


def as_objects(values: Iterable[Any]) -> NDArray:
    """With None for whatever is missing."""
    return np.fromiter((v if type(v) is str or not is_missing(v) else None for v in values), object)


def name_among(name: str, names: Collection[str]) -> str | None:
    """The name itself, or else the only one that differs from it in letter case alone."""
    if name in names:
        return name
    alike = [other for other in names if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None
