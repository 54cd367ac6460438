"""Writing columns as CSV or Parquet."""

import csv
import gzip
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, TextIO

import duckdb
import numpy as np
from numpy.typing import NDArray

from jaxml.cli._reading import is_parquet

Column = tuple[str, NDArray]

_FORMULA = ("=", "+", "-", "@")
_TYPES = {"b": "boolean", "i": "bigint", "u": "ubigint", "f": "double", "M": "timestamp"}


def check_output(output: Path | None, *sources: Path) -> None:
    if output is None:
        return
    if output.is_dir() or not output.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {output}: give a file's name in a folder that exists.")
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


def _write_csv(file: TextIO, columns: list[Column], cell: Any = _as_cell) -> None:
    lists = [
        [cell(name), *(map(cell, a.tolist()) if a.dtype.kind in "OUT" else a.tolist())]
        for name, a in columns
    ]
    csv.writer(file, lineterminator="\n").writerows(zip(*lists, strict=True))


def _write_parquet(path: Path, columns: list[Column]) -> None:
    text = path.with_suffix(".csv")
    with text.open("w", encoding="utf-8", newline="") as file:
        _write_csv(file, columns, lambda value: value)
    types = {name: _TYPES.get(np.asarray(a).dtype.kind, "varchar") for name, a in columns}
    with duckdb.connect() as database:
        options: Any = {
            "header": True,
            "auto_detect": False,
            "sep": ",",
            "quotechar": '"',
            "escapechar": '"',
        }
        database.read_csv(str(text), columns=types, **options).write_parquet(str(path))


def write_columns(columns: list[Column], output: Path | None) -> None:
    """To standard output, or to a file that is touched only once its content is ready."""
    for name, count in Counter(name for name, _ in columns).items():
        if count > 1:
            raise ValueError(f"The output would have two columns named {name!r}. Check --keep.")
    if output is None:
        return _write_csv(sys.stdout, columns)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / "draft"
        if is_parquet(output):
            _write_parquet(draft, columns)
        else:
            opener: Any = gzip.open if output.suffix.lower() == ".gz" else open
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                _write_csv(file, columns)
        shutil.copyfile(draft, output)
