"""Writing columns as CSV or Parquet."""

import csv
import datetime
import gzip
import itertools
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from jaxml.cli._console import note
from jaxml.cli._parquet import is_parquet, write_parquet
from jaxml.cli._reading import is_workbook
from jaxml.cli._table import Table

Column = tuple[str, NDArray]

_FORMULA = ("=", "+", "-", "@")
_TYPES = {"b": "boolean", "i": "bigint", "u": "ubigint", "f": "double", "M": "timestamp"}
_OBJECT_TYPES: list[tuple[set[type], str]] = [
    ({bool}, "boolean"),
    ({int}, "bigint"),
    ({int, float}, "double"),
    ({datetime.date}, "date"),
    ({datetime.date, datetime.datetime}, "timestamp"),
]


def check_output(output: Path | None, *sources: Path) -> None:
    if output is None:
        return
    if output.is_dir() or not output.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {output}: give a file's name in a folder that exists.")
    if is_workbook(output):
        raise ValueError(f"Cannot write the workbook {output}. Spreadsheets open a .csv file too.")
    if output.exists() and any(source.exists() and output.samefile(source) for source in sources):
        raise ValueError(f"{output} is the input. Choose another name for the output.")


def _as_cell(value: Any) -> Any:
    """Keep a spreadsheet from running a user's text as a formula."""
    if not (isinstance(value, str) and len(value) > 1 and value.lstrip().startswith(_FORMULA)):
        return value
    try:
        float(value)
    except ValueError:
        return f"'{value}"
    return value


def _listed(array: NDArray, cell: Callable[[Any], Any]) -> list[Any]:
    if array.dtype == "M8[ns]":  # A list would hold them as whole numbers.
        text = np.char.replace(np.datetime_as_string(np.asarray(array)), "T", " ")
        return np.ma.array(
            np.char.replace(text, ".000000000", ""), mask=np.ma.getmask(array)
        ).tolist()
    return list(map(cell, array.tolist())) if array.dtype.kind in "OUT" else array.tolist()


def _write_csv(file: TextIO, columns: list[Column], cell: Any = _as_cell) -> None:
    lists = [[cell(name), *_listed(array, cell)] for name, array in columns]
    csv.writer(file, lineterminator="\n").writerows(zip(*lists, strict=True))


def _parquet_type(array: NDArray) -> str:
    """A workbook's column holds objects, which may all be of one type."""
    if array.dtype == object:
        kinds = {type(v) for v in array.tolist() if v not in ("", None)}
        return next((name for own, name in _OBJECT_TYPES if kinds and kinds <= own), "varchar")
    return _TYPES.get(array.dtype.kind, "varchar")


def _distinct_in_any_case(names: list[str]) -> list[str]:
    taken: dict[str, str] = {}
    for name in names:
        numbered = (f"{name}_{i}" if i > 1 else name for i in itertools.count(1))
        new = next(one for one in numbered if one and one.casefold() not in taken)
        if new != name:
            note(f"The column {name!r} is written as {new!r}: names must differ in more than case.")
        taken[new.casefold()] = new
    return list(taken.values())


def write_columns(
    table: Table, kept: dict[str, str], results: list[Column], output: Path | None
) -> None:
    """To standard output, or to a file that is touched only once its content is ready.

    First come the table's `kept` columns, by their new names.
    """
    columns = [*((new, table.written(name)) for new, name in kept.items()), *results]
    for name, count in Counter(name for name, _ in columns).items():
        if count > 1:
            raise ValueError(f"The output would have two columns named {name!r}. Check --keep.")
    if output is None:
        return _write_csv(sys.stdout, columns)
    with tempfile.TemporaryDirectory() as folder:
        draft, text = Path(folder) / "draft", Path(folder) / "text"
        if is_parquet(output):
            names, source = _distinct_in_any_case([name for name, _ in columns]), None
            if kept and is_parquet(table.path):
                source = table.path, [list(table.cells).index(name) for name in kept.values()]
                columns = results
            with text.open("w", encoding="utf-8", newline="") as file:
                _write_csv(file, columns, lambda value: value)
            write_parquet(
                draft, text, [_parquet_type(array) for _, array in columns], names, source
            )
        else:
            opener: Any = gzip.open if output.suffix.lower() == ".gz" else open
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                _write_csv(file, columns)
        shutil.copyfile(draft, output)
