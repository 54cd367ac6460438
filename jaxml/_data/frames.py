"""The columns of a dataframe of any library, as `Values`."""

import re
from collections import defaultdict
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from jaxml._data.values import Cells, Values, as_objects, from_array, from_cells, warn_if_merged

_POLARS_NUMBERS = re.compile(r"Boolean|Float(32|64)|U?Int(8|16|32|64)")


def _cells_of(series: nw.Series) -> Cells:
    """pandas finds them several times faster, in a column that holds no Python objects."""
    if series.implementation.is_pandas():
        native = series.to_native()
        in_arrow = series.dtype == nw.String and getattr(native.dtype, "storage", "") == "pyarrow"
        if in_arrow or native.dtype == "category":
            places, distinct = native.factorize(use_na_sentinel=False)
            return Cells(as_objects(distinct.tolist()), places)
    return Cells.of(series.to_list())


def from_series(series: nw.Series) -> Values:
    name, dtype = series.name, series.dtype
    if dtype == nw.Datetime or dtype == nw.Date:
        micro = series.dt.timestamp("us").cast(nw.Float64).to_numpy()
        seconds = np.where(series.is_null().to_numpy(), np.nan, micro / 1e6)
        return Values(name, "date", seconds, bool(getattr(dtype, "time_zone", None)))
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
    cells = _cells_of(series)
    if dtype == nw.Categorical or dtype == nw.Enum:
        return Values(name, "category", cells.by_row(), known_cells=cells)
    values = from_cells(name, cells)
    if values.kind == "text" and any(
        isinstance(v, list | dict | set | np.ndarray) for v in cells.distinct
    ):
        raise ValueError(f"Column {name!r} holds lists or other containers. Flatten or drop it.")
    return values


def _is_plain_in_pandas(dtype: Any) -> bool:
    """A sparse column is too, if its type can hold the value that it fills in."""
    if isinstance(dtype, np.dtype):
        return np.can_cast(dtype, np.float64)
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, Real) and dtype.kind in ("biuf" if fill == 0 else "f")


def _plain_types(frame: nw.DataFrame) -> list[Any]:
    """Each column's own type, if NumPy holds its numbers as they are, and otherwise None."""
    native = frame.to_native()
    if frame.implementation.is_pandas():
        return [t if _is_plain_in_pandas(t) else None for t in native.dtypes]
    if frame.implementation.is_polars():
        types = zip(native.dtypes, native.null_count().row(0), strict=True)
        return [
            t if not n_nulls and _POLARS_NUMBERS.fullmatch(str(t)) else None for t, n_nulls in types
        ]
    return []


def from_frame(frame: nw.DataFrame) -> list[Values]:
    """A library takes long over each column, so plain numbers of one type are read together."""
    names, places_by_type, plain = frame.columns, defaultdict(list), dict[int, Values]()
    for j, kind in enumerate(_plain_types(frame)):
        places_by_type[kind].append(j)
    places_by_type.pop(None, None)
    for places in places_by_type.values():
        block = frame if len(places) == len(names) else frame[:, places]
        for j, array in zip(places, block.to_native().to_numpy().T, strict=True):
            plain[j] = Values(names[j], "number", array)
    return [plain.get(j) or from_series(frame.get_column(name)) for j, name in enumerate(names)]
