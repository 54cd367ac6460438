"""One column of a user's table, whatever library it came from, as numbers or as levels."""

import datetime
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

Kind = Literal["number", "date", "text", "category"]


class Values(NamedTuple):
    """Numbers and dates are numeric, with NaN for missing; the rest are objects, with None."""

    name: Any
    kind: Kind
    array: NDArray

    @property
    def n_known(self) -> int:
        return sum(not is_missing(value) for value in self.array.tolist())

    def numbers(self) -> NDArray:
        if self.kind in ("number", "date"):
            return self.array
        for value in self.array:
            if isinstance(value, str | bytes):
                raise ValueError(
                    f"Column {self.name!r} holds text, such as {value!r}, where numbers are "
                    "needed. Convert it to numbers, encode it (for example with OneHotEncoder) or "
                    "drop it."
                )
        return self.array.astype(np.float64)

    def levels(self) -> tuple[Any, ...]:
        """The distinct values, sorted so that their order does not depend on the rows'."""
        try:
            distinct = {
                v.item() if isinstance(v, np.generic) else v for v in set(self.array.tolist())
            }
        except TypeError:
            raise ValueError(
                f"Column {self.name!r} holds lists or other containers. Flatten or drop it."
            ) from None
        known = (value for value in distinct if not is_missing(value))
        return tuple(sorted(known, key=lambda v: (0, v) if isinstance(v, Real) else (1, str(v))))

    def codes(self, levels: Sequence[Any]) -> NDArray:
        """Each value's place in `levels`, or NaN."""
        place = {level: i for i, level in enumerate(levels)}
        words = levels and all(isinstance(level, str) for level in levels)
        if words and self.kind == "number" and not np.isnan(self.array).all():
            raise ValueError(
                f"Column {self.name!r} held text, such as {levels[0]!r}, when the model was "
                "fitted, but holds numbers now. Read it as text."
            )
        return np.array([place.get(value, np.nan) for value in self.array.tolist()], np.float64)


@dataclass(frozen=True)
class Frame:
    """A table of named columns, for callers that have no dataframe library."""

    columns: list[Values]

    def take(self, rows: NDArray) -> "Frame":
        return Frame([values._replace(array=values.array[rows]) for values in self.columns])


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
    objects = np.fromiter(
        (None if is_missing(v) else v for v in array.tolist()), object, len(array)
    )
    types = set(map(type, objects)) - {type(None)}
    if types == {datetime.date}:
        return from_array(name, objects.astype("datetime64[D]"))
    return Values(name, "text", objects)


def from_series(series: nw.Series) -> Values:
    name, dtype = series.name, series.dtype
    if dtype == nw.Datetime or dtype == nw.Date:
        micro = series.dt.timestamp("us").cast(nw.Float64).to_numpy()
        return Values(name, "date", np.where(series.is_null().to_numpy(), np.nan, micro / 1e6))
    if dtype.is_numeric() or dtype == nw.Boolean:
        has_nulls = dtype.is_float() or series.null_count() or dtype == nw.Decimal
        array = (
            series.cast(nw.Float64) if has_nulls and dtype != nw.Float32 else series
        ).to_numpy()
        if has_nulls and dtype.is_integer():
            warn_if_merged(name, series.drop_nulls().to_numpy())
        return Values(
            name, "number", array if array.dtype.kind in "biuf" else array.astype(np.float64)
        )
    if dtype == nw.Duration:
        return from_array(name, series.to_numpy())
    values = from_array(name, np.fromiter(series.to_list(), object, len(series)))
    return (
        values._replace(kind="category") if dtype == nw.Categorical or dtype == nw.Enum else values
    )
