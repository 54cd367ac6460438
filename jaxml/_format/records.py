"""Python values and jaxml's own objects as JSON, with numeric arrays set aside as tensors.

See docs/model-file.md.
"""

import dataclasses
import datetime
import decimal
import math
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxml._compact import Rounding
from jaxml._data import Columns, Notation, Spelling, goes_by_keys
from jaxml._format.trees import pack_stack, pack_trees, unpack_held, unpack_stack
from jaxml._host import HeldTrees, Residuals, Samples, StoredLeaves
from jaxml._migrations import version_1_trees
from jaxml._nodes import Tree
from jaxml._solver import Softmax
from jaxml.criteria import BUILT_IN
from jaxml.forest import Forest

Record = tuple[str, dict[str, Any]]
"""A tag, and fields by name."""

_MICROSECOND = datetime.timedelta(microseconds=1)
_PANDAS = {"Interval": ("left", "right", "closed"), "Period": ("start_time", "freqstr")}
"""Labels that pandas makes, and the arguments that make them again."""
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "datetime": (datetime.datetime, lambda v: v.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda v: str(v // _MICROSECOND),
        lambda t: int(t) * _MICROSECOND,
    ),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}
VERSION = 3


# The tags and field names below are the format: renaming a field needs a migration.
_RECORDS: dict[str, Any] = {
    "Forest": Forest,
    "Softmax": Softmax,
    "Columns": Columns,
    "Notation": Notation,
    "Spelling": Spelling,
    "Rounding": Rounding,
    "Bags": Samples,
    "StoredLeaves": StoredLeaves,
    "Residuals": Residuals,
    **{kind.__name__: kind for kind in BUILT_IN},
}
_TAGS = {kind: tag for tag, kind in _RECORDS.items()}


class _Writer:
    """`records` turns an object of the package into a tag and its fields, or returns None.

    Unless the result must serve `as_json`, an object of any other class is left as it is.
    """

    def __init__(self, records: Callable[[Any], Record | None], as_json: bool) -> None:
        self.records, self.as_json = records, as_json
        self.tensors: dict[str, NDArray] = {}
        self._seen: dict[int, tuple[Any, str]] = {}

    def _tensor(self, array: Any) -> str:
        if id(array) not in self._seen:
            self._seen[id(array)] = array, str(len(self.tensors))
            native = np.asarray(array, array.dtype.newbyteorder("="), order="C")
            self.tensors[str(len(self.tensors))] = native
        return self._seen[id(array)][1]

    def write(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if (
            value is None
            or isinstance(value, str | int)
            or (isinstance(value, float) and math.isfinite(value))
        ):
            return value
        if record := self.records(value):
            return {record[0]: {name: self.write(field) for name, field in record[1].items()}}
        if isinstance(value, np.ndarray | jax.Array):
            if value.dtype.kind in "biuf":
                return {"tensor": self._tensor(value)}
            items = value.astype(np.int64) if value.dtype.kind in "mM" else value
            dtype = value.dtype.kind if value.dtype.kind in "OSUT" else value.dtype.name
            return {"array": [dtype, self.write(items.tolist())]}
        if goes_by_keys(value):
            return {"dict": [[self.write(key), self.write(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": self.write(list(value))}
        if not self.as_json and not isinstance(value, list):
            return {"object": value}
        for tag, (kind, to_text, _) in _AS_TEXT.items():
            if isinstance(value, kind):
                return {tag: to_text(value)}
        if (tag := type(value).__name__) in _PANDAS and type(value).__module__.startswith("pandas"):
            return {tag: self.write([getattr(value, name) for name in _PANDAS[tag]])}
        if isinstance(value, list | range | set) or hasattr(value, "tolist"):
            return [self.write(item) for item in value]
        raise ValueError(
            f"A {type(value).__name__} cannot be saved: {value!r}. Use text, numbers or dates "
            "as labels and levels."
        )


def _read(
    value: Any, tensors: dict[str, NDArray], records: Mapping[str, Callable[..., Any]]
) -> Any:
    if isinstance(value, list):
        return [_read(item, tensors, records) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, body),) = value.items()
    if tag in records:
        return records[tag](
            **{name: _read(field, tensors, records) for name, field in body.items()}
        )
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][2](body)
    if tag == "object":
        return body
    if tag == "tensor":
        return tensors[body]
    body = _read(body, tensors, records)
    if tag in _PANDAS:
        import pandas

        parts = (pandas.Timestamp(v) if isinstance(v, datetime.datetime) else v for v in body)
        return getattr(pandas, tag)(*parts)
    if tag == "array" and (
        body[0] in ("O", "S", "U", "T") or body[0].startswith(("datetime64", "timedelta64"))
    ):
        return np.array(body[1], body[0])
    return {"tuple": tuple, "dict": dict}[tag](body)


def is_record(value: Any) -> bool:
    return type(value) in _TAGS


def _as_record(value: Any) -> Record | None:
    if isinstance(value, Tree):
        return "Tree", pack_stack(value)
    if isinstance(value, HeldTrees):
        return "PackedTrees", pack_trees(value.compact)
    if not is_record(value):
        return None
    names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
    return _TAGS[type(value)], {name: getattr(value, name) for name in names}


def describe_value(
    value: Any, others: Callable[[Any], Record | None] = lambda _: None, as_json: bool = True
) -> tuple[Any, dict[str, NDArray]]:
    """A description and its tensors. `others` knows further records."""
    writer = _Writer(lambda value: _as_record(value) or others(value), as_json)
    return writer.write(value), writer.tensors


def rebuild(description: Any, tensors: dict[str, NDArray], **others: Callable[..., Any]) -> Any:
    """The inverse of `describe_value`. `others` builds the further records, by their tags."""
    own: Any = {"Tree": unpack_stack, "Trees": version_1_trees, "PackedTrees": unpack_held}
    return _read(description, tensors, _RECORDS | own | others)
