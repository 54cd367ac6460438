"""Turning a user's table into numbers, the same way at prediction as at fitting."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import narwhals as nw
import numpy as np
import scipy.sparse
from narwhals.dependencies import is_into_dataframe
from numpy.typing import NDArray
from sklearn.utils import check_array

from jaxml._compact import Rounding
from jaxml._data.frames import from_frame
from jaxml._data.kinds import as_dates, as_numbers, decide
from jaxml._data.levels import codes_of, levels_of, with_new_levels
from jaxml._data.notation import Notation
from jaxml._data.values import (
    Frame,
    Spelling,
    Values,
    from_array,
    name_among,
    warn_if_merged,
)
from jaxml._grower import MAX_LEVELS
from jaxml._nodes import Categories
from jaxml._runtime import form_for, local_device, on_own_devices
from jaxml._validation import unmasked

Table = Any
"""A 2-D NumPy array, a SciPy CSR matrix, or beside an accelerator a JAX array."""

_RECENT_SECONDS = 2e9
_OTHER_UNIT = 100
"""A number this many times the largest in training is taken to count something else."""


@dataclass(frozen=True)
class Columns:
    """What a model remembers of the table that it was fitted on."""

    n_features: int
    names: tuple[str, ...] | None = None
    levels: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    """Each categorical column's values, in the order of their codes."""
    dates: tuple[int, ...] = ()
    left_out: tuple[int, ...] = ()
    date_forms: tuple[tuple[int, bool, str | None], ...] = ()
    """For each date column, whether it named a time zone, and its format if it was text."""
    notation: Notation = Notation()  # noqa: RUF009
    unused: tuple[str, ...] = ()
    """Columns that the command left out, or took as the target. A table may still hold them."""
    date_sizes: tuple[tuple[int, float], ...] = ()
    """For each date column, the greatest size of its seconds."""
    single: bool = False
    """Whether the table was float32."""
    rounding: Rounding | None = field(default=None, compare=False)
    """None if it is not known."""
    spellings: tuple[tuple[int, Spelling], ...] = ()
    """Of the columns whose numbers were text with marks, a unit or a word for gaps."""

    @property
    def categories(self) -> Categories:
        return tuple(
            (column, max(len(levels), 1)) for column, levels in sorted(self.levels.items())
        )

    @property
    def usable(self) -> NDArray[np.intp]:
        return np.delete(np.arange(self.n_features), list(self.left_out))

    def label(self, column: int) -> str:
        return repr(self.names[column]) if self.names else str(column)

    def by_place(self, parameter: str, given: Any) -> dict[int, Any] | None:
        """A dict or a Series whose keys are columns, by their numbers. None for anything else."""
        if not goes_by_keys(given):
            return None
        places = {j: j for j in range(self.n_features)}
        places |= {name: j for j, name in enumerate(self.names or ())}  # type: ignore[misc]
        if unknown := [key for key in given.keys() if key not in places]:  # noqa: SIM118
            raise ValueError(
                f"{parameter} goes by column, but X has no column {unknown[0]!r}. Use the names or "
                "the numbers of its columns."
            )
        return {places[key]: value for key, value in given.items()}

    def encode(self, X: Any, owner: str, warn: bool = True) -> Table:
        """With `warn`, say so if columns are matched by place although one side has names."""
        return self._encode(*self._source(X, owner, warn))

    def extended(self, X: Any, owner: str) -> tuple["Columns", Table]:
        """`encode` for a warm start, which also learns the levels that are new."""
        source, notation = self._source(X, owner, warn=True)
        levels = {}
        for j, known in self.levels.items():
            values = _column_of(source, j)
            if values.kind == "number":
                codes_of(values, known)  # It refuses numbers in the place of text.
            levels[j] = _checked_levels(values, with_new_levels(values, known))
        columns = replace(self, levels=levels)
        table = columns._encode(source, notation)
        return columns._noting(table), table

    def _noting(self, table: Table, is_first: bool = False) -> "Columns":
        """With the sizes and the precision of one more training table."""
        earlier = dict(self.date_sizes)
        sizes = tuple((j, max(earlier.get(j, 0.0), _size_of(table[:, j]))) for j in self.dates)
        single = table.dtype == np.float32 and (is_first or self.single)
        return replace(self, date_sizes=sizes, single=single)

    def _source(self, X: Any, owner: str, warn: bool) -> tuple[Any, Notation]:
        names, source = _open(X)
        if names is not None and self.names is not None:
            source = source if names == self.names else self._matched(names, source)
        elif names != self.names and warn:
            now, then = ("has", "without") if names else ("does not have valid", "with")
            message = f"X {now} feature names, but {owner} was fitted {then} feature names"
            warnings.warn(message, UserWarning, stacklevel=2)
        width = len(source) if isinstance(source, list) else source.shape[1]
        if width != self.n_features:
            raise ValueError(
                f"X has {width} features, but {owner} is expecting {self.n_features} features "
                "as input."
            )
        return source, X.notation if isinstance(X, Frame) else Notation()

    def _matched(self, names: tuple[str, ...], source: list[Values]) -> list[Values]:
        assert self.names is not None
        known, given = {*self.names, *self.unused}, set(names)
        spelt = [
            name_among(name, known - given) or name if name not in known else name for name in names
        ]
        names = tuple(spelt) if len(set(spelt)) == len(names) else names
        absent, extra = set(self.names) - set(names), set(names) - {*self.names, *self.unused}
        if absent or extra:
            faults = {"lacks": absent, "has no use for": extra}
            problems = [f"{verb} {sorted(which)}" for verb, which in faults.items() if which]
            raise ValueError(
                "X must have the columns that the model was fitted on, but it "
                f"{' and '.join(problems)}."
            )
        return list(map(dict(zip(names, source, strict=True)).__getitem__, self.names))

    def _encode(self, source: Any, notation: Notation) -> Table:
        if not isinstance(source, list) and not (self.levels or self.left_out or self.dates):
            return source
        if isinstance(source, jax.Array) and not self.left_out and not self.dates:
            return self._encode_on_device(source)
        columns = _as_columns(source)
        narrow = all(np.can_cast(kind, np.float32) for kind in {v.array.dtype for v in columns})
        table = np.zeros(
            (len(columns[0].array), len(columns)), np.float32 if narrow else np.float64, "F"
        )
        notations = (
            notation.over(self.notation),
            notation.over(Notation(missing=self.notation.missing)),
        )
        spellings = dict(self.spellings)
        for j in self.usable.tolist():
            if j in self.levels:
                table[:, j] = codes_of(columns[j], self.levels[j])
            elif j in self.dates:
                table[:, j] = self._dates(j, columns[j], notations[0])
            else:
                known = spellings.get(j, Spelling())
                table[:, j] = as_numbers(columns[j], *notations, known=known).array
        return table

    @on_own_devices
    def _encode_on_device(self, X: jax.Array) -> jax.Array:
        """Only the categorical columns visit the host, where their levels are."""
        places = list(self.levels)
        codes = [codes_of(_column_of(X, j), self.levels[j]) for j in places]
        X = X if X.dtype == np.float32 else X.astype(np.float64)
        return X.at[:, np.array(places)].set(np.stack(codes, axis=1).astype(X.dtype))

    def _dates(self, column: int, values: Values, notation: Notation) -> NDArray:
        zoned, form = next((rest for j, *rest in self.date_forms if j == column), (None, None))
        values = as_dates(values, notation, form)  # type: ignore[arg-type]
        if values.kind == "number":
            self._check_seconds(column, values)
        if (
            values.kind == "date"
            and zoned == (not values.zoned)
            and not np.isnan(values.array).all()
        ):
            then, now = ("a time zone", "none") if zoned else ("no time zone", "one")
            warnings.warn(
                f"Column {values.name!r} had {then} when the model was fitted, but has {now} now. "
                "Times without a zone are taken as UTC.",
                UserWarning,
                stacklevel=2,
            )
        return values.array

    def _check_seconds(self, column: int, values: Values) -> None:
        """Numbers may stand for dates, but in any other unit they would all lie at one end."""
        known, size = dict(self.date_sizes).get(column), _size_of(values.array)
        most = known or _RECENT_SECONDS
        # Dates all have much the same size, but a duration may well be a short one.
        least = most / (20 if most > _RECENT_SECONDS / 20 else 10_000) * bool(known)
        if size > _OTHER_UNIT * most or 0 < size < least:
            raise ValueError(
                f"Column {self.label(column)} held dates or times when the model was fitted, but "
                f"now holds numbers such as {size:.0f}, which do not look like their seconds. "
                "Convert it back, for example with pandas.to_datetime and its unit."
            )


def goes_by_keys(given: Any) -> bool:
    """A dict, or a Series that is indexed by names. Any other Series is a list."""
    keys = given.keys() if hasattr(given, "keys") else [0]
    return isinstance(given, Mapping) or all(isinstance(key, str) for key in keys)


def _size_of(array: NDArray) -> float:
    return float(np.abs(array[np.isfinite(array)].astype(np.float64)).max(initial=0))


def _open(X: Any) -> tuple[tuple[str, ...] | None, Any]:
    """The column names if they are all text, and a numeric `Table` or a list of `Values`."""
    X = unmasked(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in (np.float32, np.float64):
        return None, X
    if isinstance(X, jax.Array) and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        # Beside an accelerator, the array's place says where to compute.
        stays = any(form_for(device) == "gpu" for device in (*X.devices(), local_device(None)))
        X = X if stays else np.asarray(X)
        return None, X.astype(np.float32) if X.dtype == np.bool_ else X
    if isinstance(X, Frame):
        return tuple(values.name for values in X.columns) if X.named else None, X.columns
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        if 0 in frame.shape:
            raise ValueError(
                f"X is empty: it has {frame.shape[0]} rows and {frame.shape[1]} columns."
            )
        named = all(isinstance(name, str) for name in frame.columns)
        return tuple(frame.columns) if named else None, from_frame(frame)
    try:
        if isinstance(X, list | tuple):  # Objects keep the numbers beside any text as numbers.
            X = np.array(X, object) if (array := np.asarray(X)).dtype.kind in "US" else array
        array = check_array(
            X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X"
        )
    except ValueError as error:
        raise ValueError(f"X is not a table of rows and columns. {error}") from None
    if array.dtype.kind not in "biuf":
        return None, _as_columns(array)
    if scipy.sparse.issparse(array) and array.dtype == np.bool_ and not array.has_canonical_format:
        (array := array.copy()).sum_duplicates()  # As floats, two True would make 2.
    dtype = array.dtype.newbyteorder("=")
    return None, array.astype(np.float32 if dtype in (np.bool_, np.float16) else dtype, copy=False)


def _as_columns(source: Any) -> list[Values]:
    if isinstance(source, list):
        return source
    if scipy.sparse.issparse(source):
        raise ValueError("X is sparse, so it cannot have categorical_features. Pass a dense table.")
    return [from_array(j, column) for j, column in enumerate(np.asarray(source).T)]


def _column_of(source: Any, j: int) -> Values:
    if isinstance(source, np.ndarray | jax.Array):
        return from_array(j, np.asarray(source[:, j]))
    return _as_columns(source)[j]


def _named_columns(wanted: Any, names: tuple[str, ...] | None, n_features: int) -> set[int]:
    if wanted is None or (isinstance(wanted, str) and wanted == "from_dtype"):
        return set()
    advice = "categorical_features must be 'from_dtype', None, or a list of names, numbers or flags"
    if isinstance(wanted, str) or not hasattr(wanted, "__iter__"):
        raise ValueError(f"{advice}, not {wanted!r}.")
    items: Sequence[Any] = list(wanted.values() if isinstance(wanted, Mapping) else wanted)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        flags = Columns(n_features, names).by_place("categorical_features", wanted)
        if flags or len(items) == n_features:
            return {j for j, flag in (flags or dict(enumerate(items))).items() if flag}
    for item in items:
        numbered = (
            isinstance(item, int | np.integer)
            and not isinstance(item, bool)
            and 0 <= item < n_features
        )
        if not numbered and item not in (names or ()):
            raise ValueError(f"{advice}, but X has no column {item!r}.")
    return {names.index(item) if names and isinstance(item, str) else int(item) for item in items}


def is_frame(X: Any) -> bool:
    return type(X) is not np.ndarray and (isinstance(X, Frame) or is_into_dataframe(X))


def _learn_levels(values: Values) -> tuple[Any, ...]:
    return _checked_levels(values, levels_of(values))


def _checked_levels(values: Values, levels: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {values.name!r} has {len(levels):,} levels, and the limit is "
            f"{MAX_LEVELS:,}. Merge its rare levels, encode it as numbers or drop it."
        )
    return levels


def learn_columns(X: Any, categorical_features: Any) -> tuple[Columns, Table]:
    """Decide how to read each column, and read them."""
    columns, table = _learn(X, categorical_features)
    return columns._noting(table, is_first=True), table


def _learn(X: Any, categorical_features: Any) -> tuple[Columns, Table]:
    names, source = _open(X)
    n_features = len(source) if isinstance(source, list) else source.shape[1]
    named = _named_columns(categorical_features, names, n_features)
    if not isinstance(source, list) and not named:
        if isinstance(source, np.ndarray) and source.dtype.kind in "iu" and source.itemsize == 8:
            for j, column in enumerate(source.T):
                warn_if_merged(j, column)
        return Columns(n_features, names), source

    if isinstance(source, jax.Array):
        levels = {j: _learn_levels(_column_of(source, j)) for j in sorted(named)}
        columns = Columns(n_features, names, levels)
        return columns, columns._encode(source, Notation())
    by_dtype = categorical_features is not None and is_frame(X)
    notation, unused = (X.notation, X.unused) if isinstance(X, Frame) else (Notation(), ())
    source, levels = list(_as_columns(source)), {}
    for j, values in enumerate(source):
        values = source[j] = decide(values, notation) if by_dtype and j not in named else values
        if j in named or (by_dtype and values.kind == "category"):
            levels[j] = _learn_levels(values)
        elif values.kind == "number":
            warn_if_merged(values.name, values.array)
    dates = {
        j: (j, v.zoned, v.form) for j, v in enumerate(source) if v.kind == "date" and j not in named
    }
    left_out = tuple(j for j, values in enumerate(source) if values.kind == "free text")
    columns = Columns(
        n_features,
        names,
        levels,
        tuple(dates),
        left_out,
        tuple(dates.values()),
        notation,
        unused,
        spellings=tuple(
            (j, v.spelling) for j, v in enumerate(source) if v.spelling and j not in named
        ),
    )
    if left_out:
        listed = ", ".join(f"{columns.label(j)} (such as {source[j].example()})" for j in left_out)
        message = (
            f"Columns that look like names or ids are left out: {listed}. Each has many values "
            "that occur only once. Name one in categorical_features to use it."
        )
        if not len(columns.usable):
            raise ValueError(f"X has no usable column. {message}")
        warnings.warn(message, UserWarning, stacklevel=2)
    return columns, columns._encode(source, notation)


def refuse_values(X: Table, columns: Columns, advice: str, allow_nan: bool) -> None:
    """Raise a ValueError that names the first column with infinity, or with NaN unless allowed."""
    values = X.data if scipy.sparse.issparse(X) else X
    xp: Any = jax.numpy if isinstance(X, jax.Array) else np
    with np.errstate(all="ignore"):
        if values.dtype.kind != "f" or xp.isfinite(values.sum()):
            return
    bad = xp.isinf(values) if allow_nan else ~xp.isfinite(values)
    if bad.any():
        column = X.indices[bad].min() if scipy.sparse.issparse(X) else bad.any(0).argmax()
        what = "infinity" if allow_nan else "NaN or infinity"
        raise ValueError(f"Column {columns.label(int(column))} of X contains {what}. {advice}")
