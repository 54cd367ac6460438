"""The levels of a categorical column, and finding them again however they are spelled."""

import datetime
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._data.notation import FLAGS, ISO, read_date, seconds_of
from jaxml._data.values import Cells, Values

_SAVED_AS_THEY_ARE = str, bytes, int, float, Decimal, datetime.date, datetime.time, tuple
_LEAST_BATCH = 2
"""One row with a new level is ordinary."""


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, _SAVED_AS_THEY_ARE) else str(value)


def _distinct(name: Any, cells: Cells) -> set[Any]:
    try:
        return set(cells.distinct.tolist()) - {None}
    except TypeError:
        message = f"Column {name!r} holds lists or other containers. Flatten or drop it."
        raise ValueError(message) from None


def levels_of(values: Values) -> tuple[Any, ...]:
    """The distinct values, sorted so that their order does not depend on the rows'."""
    plain = set(map(_plain, _distinct(values.name, values.cells)))
    return tuple(sorted(plain, key=lambda v: (0, v) if isinstance(v, Real) else (1, str(v))))


def _meaning(value: Any) -> Any:
    """The same for 1, 1.0, "1.0" and "True", and for a date, its text and its seconds."""
    value = _plain(value)
    if isinstance(value, str):
        value = unicodedata.normalize("NFC", value.strip())
        if re.fullmatch(r"[-+]?[0-9.]{1,40}([eE][-+]?[0-9]{1,3})?", value):
            with suppress(InvalidOperation):
                return Decimal(value)
        date = re.match(r"\d{4}-\d\d-\d\d", value) and read_date(value, ISO)
        value = date or FLAGS.get(value.lower(), value)
    value = seconds_of(value) if isinstance(value, datetime.date) else value
    return Decimal(repr(value + 0)) if isinstance(value, int | float) else value


def find(distinct: Iterable[Any], known: Sequence[Any]) -> dict[Any, int]:
    """The place in `known` of each value that is there, or that just one of those spells."""
    exact = {level: place for place, level in enumerate(known)}
    found: dict[Any, Any] = {value: exact.get(value) for value in distinct}
    if None in found.values():
        meant: dict[Any, int | None] = {}
        for place, meaning in enumerate(map(_meaning, known)):
            meant[meaning] = None if meaning in meant else place
        found |= {value: meant.get(_meaning(value)) for value, at in found.items() if at is None}
    return {value: place for value, place in found.items() if place is not None}


def codes_of(values: Values, levels: Sequence[Any]) -> NDArray:
    """Each value's place in `levels`, or NaN."""
    distinct = _distinct(values.name, cells := values.cells)
    places = find(distinct, levels)
    if unseen := distinct - places.keys():
        _check_unseen(values, unseen, levels, some_known=bool(places))
    return cells.as_numbers(places)


def _check_unseen(
    values: Values, unseen: set[Any], levels: Sequence[Any], some_known: bool
) -> None:
    if values.kind == "number" and levels and all(isinstance(_meaning(v), str) for v in levels):
        raise ValueError(
            f"Column {values.name!r} held text, such as {levels[0]!r}, when the model was "
            "fitted, but holds numbers now. Read it as text."
        )
    folded = {level.casefold(): level for level in levels if isinstance(level, str)}
    for word in sorted(v for v in unseen if isinstance(v, str) and v.strip().casefold() in folded):
        warnings.warn(
            f"Column {values.name!r} has {word!r}, which counts as missing: the model knows only "
            f"{folded[word.strip().casefold()]!r}. If they are the same, spell them alike.",
            UserWarning,
            stacklevel=2,
        )
        return
    if levels and not some_known and values.cells.counts().total() >= _LEAST_BATCH:
        warnings.warn(
            f"Column {values.name!r} has none of the levels that the model knows, such as "
            f"{levels[0]!r}, so all its values count as missing. Check how they are spelled.",
            UserWarning,
            stacklevel=2,
        )


def with_new_levels(values: Values, levels: tuple[Any, ...]) -> tuple[Any, ...]:
    """The known levels, which keep their places, and then the column's others."""
    own = levels_of(values)
    known = find(own, levels)
    return (*levels, *(level for level in own if level not in known))
