"""Reading a file into named columns of cells. What those cells mean is decided in `_data`."""

import csv
import datetime
import gzip
import io
import itertools
import json
import re
import shutil
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from jaxml._data import Notation, Values, as_objects, date_formats, from_array, looks_like_a_number

_MOST_COLUMNS = 200
_YEARS = range(1700, 2200)
MAX_COLUMNS = 2**16
MAX_CELLS = 2**28
_SPACE = " \t\r\n\xa0\ufeff"
_LINES_TO_SNIFF = 20
HINT = (
    "If lines stand above the header, pass --skip-rows. To name the separator, pass --sep, or "
    "--sep whitespace for columns that are lined up with spaces."
)


def _is_value(word: str) -> bool:
    return looks_like_a_number(word) or bool(date_formats([word]))


def _is_data(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether some cell of the first line is like those below it, and none is plainly a name."""
    gaps, numbers = Notation().gaps, list[str]()
    alike = unseen = recurs = False
    for j in {*range(min(len(first), _MOST_COLUMNS)), len(first) - 1} - {-1}:
        below = Counter(word for row in rows if (word := row[j].strip()) not in gaps)
        if first[j] in gaps or not below:
            continue
        recurs |= first[j] in below
        if all(map(_is_value, list(below)[:5])):
            if not _is_value(first[j]):
                return False
            alike, numbers = True, [*numbers, first[j]]
        else:
            alike |= below[first[j]] > 0
            unseen |= first[j] not in below and 3 * len(below) <= below.total()
    # Columns may be named by their numbers, or by years.
    steps = [int(word) for word in numbers[:_MOST_COLUMNS] if word.isascii() and word.isdigit()]
    counts = len(steps) == len(numbers) > 1 and steps[:-1] == [
        *range(steps[0], steps[0] + len(steps) - 1)
    ]
    start = steps[0] if steps and steps[0] in _YEARS and not recurs else 0
    numbered = list(first) == [*map(str, range(start, start + len(first)))] and len(first) > 2
    return alike and not numbered and not (counts and unseen)


@dataclass(frozen=True)
class Table:
    path: Path
    cells: dict[str, NDArray]
    """As written: text, or a Parquet file's own types, masked where they are missing."""
    has_header: bool = True
    index: tuple[str, ...] = ()
    """The columns in which pandas stored a frame's index."""

    @property
    def names(self) -> list[str]:
        return [name for name in self.cells if name not in self.index]

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.cells.values())))

    def written(self, name: str) -> NDArray:
        if name not in self.cells:
            listed = ", ".join(self.names[:30]) + ", ..." * (len(self.names) > 30)
            hint = f" {HINT}" * (len(self.names) == 1)
            raise ValueError(
                f"{self.path} has no column {name!r}. Its columns are: {listed}.{hint}"
            )
        return self.cells[name]

    def objects(self, name: str, notation: Notation) -> NDArray:
        """Trimmed, with None for missing."""
        gaps, cells = notation.gaps, self.written(name).tolist()
        trimmed = (v.strip(_SPACE) if type(v) is str else v for v in cells)
        return as_objects(None if type(v) is str and v in gaps else v for v in trimmed)

    def values(self, name: str, notation: Notation) -> Values:
        cells = self.written(name)
        if cells.dtype.kind in "biufmM" and not np.ma.is_masked(cells):
            return from_array(name, np.asarray(cells))
        objects = self.objects(name, notation)
        values = from_array(name, objects)
        return values._replace(kind="cells") if values.kind == "text" else values

    def empty_rows(self) -> NDArray:
        rows = np.arange(self.n_rows)
        for cells in self.cells.values():
            rows = rows[[v is None or not str(v).strip(_SPACE) for v in cells[rows].tolist()]]
            if not len(rows):
                break
        return rows


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _check_size(path: Path, n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"{path} has {n_rows:,} rows and {n_columns:,} columns; the command reads up to "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Cut it down, or fit it from Python."
        )


def _connect() -> Any:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    return database.execute("set enable_progress_bar = false; pragma disable_optimizer")


def _read_parquet(path: Path) -> Table:
    # DuckDB reads a copy under a plain name, because it takes some names for patterns.
    with tempfile.TemporaryDirectory() as folder, _connect() as database:
        copy = str(shutil.copyfile(path, Path(folder) / "table"))
        try:
            query = "select num_rows from parquet_file_metadata(?)"
            (n_rows,) = database.execute(query, [copy]).fetchall()[0]
            table = database.read_parquet(copy)
            _check_size(path, n_rows, len(table.columns))
            cells, types = table.fetchnumpy(), dict(zip(table.columns, table.types, strict=True))
            query = "select decode(value) from parquet_kv_metadata(?) where key = 'pandas'"
            about = database.execute(query, [copy]).fetchall()
        except duckdb.Error as error:
            cause = str(error).replace(copy, str(path))[:200]
            raise ValueError(f"{path} is not a whole Parquet file. ({cause})") from None
    for name in (name for name, kind in types.items() if str(kind) == "TIMESTAMP WITH TIME ZONE"):
        cells[name] = as_objects(v and v.replace(tzinfo=datetime.UTC) for v in cells[name].tolist())
    index = json.loads(about[0][0]).get("index_columns", []) if about else []
    return Table(path, cells, index=tuple(name for name in index if isinstance(name, str)))


def _separator(path: Path, lines: list[str]) -> str:
    """DuckDB's guess, from the first whole rows."""
    head = [line for line in lines[: 50 * _LINES_TO_SNIFF] if line.strip(_SPACE)]
    quotes = itertools.accumulate(line.count('"') for line in head)
    ends = (end for end, n in enumerate(quotes, 1) if n % 2 == 0 and end >= _LINES_TO_SNIFF)
    head = head[: next(ends, len(head))]
    if max(map(head[0].count, ",;\t|")) > MAX_COLUMNS:
        return max(",;\t|", key=head[0].count)
    options = """quote = '"', escape = '"', comment = '', skip = 0, max_line_size = 67108864"""
    query = (
        f"select Delimiter from sniff_csv(?, all_varchar = true, ignore_errors = true, {options})"
    )
    with tempfile.TemporaryDirectory() as folder, _connect() as database:
        (Path(folder) / "head").write_text("".join(head), "utf-8")
        try:
            (found,) = database.execute(query, [f"{folder}/head"]).fetchall()[0]
        except duckdb.Error:
            raise ValueError(f"The separator of {path} is unclear. {HINT}") from None
    widths = {len(row) for row in csv.reader(head, delimiter=";")}
    if found == "," and len(widths) == 1 and widths != {1}:
        raise ValueError(f"Either ',' or ';' could separate the columns of {path}. Pass --sep.")
    return found


@dataclass(frozen=True)
class Dialect:
    """How a text file is laid out."""

    sep: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    header: bool | None = None

    def read(self, path: Path, known: Sequence[str] = ()) -> Table:
        """A first line that holds all the `known` names is a header, whatever it looks like."""
        if not path.is_file():
            raise ValueError(f"There is no file at {path}.")
        if not is_parquet(path):
            return self._table(path, list(self._rows(path, self._lines(path))), known)
        if replace(self, header=self.header and None) != Dialect():
            raise ValueError(
                "--sep, --encoding, --skip-rows and --no-header are for text files, not Parquet."
            )
        table = _read_parquet(path)
        if not table.names or not table.n_rows:
            raise ValueError(f"{path} has no rows.")
        return table

    def _lines(self, path: Path) -> list[str]:
        try:
            opener: Any = gzip.open if path.suffix.lower() == ".gz" else io.open
            with opener(path, "rt", encoding=self.encoding) as file:
                lines = file.readlines()
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{path} is not {self.encoding} text ({error}). Pass its --encoding, such as "
                "cp1252 or utf-16."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is not a whole gzip file ({error}).") from None
        # Skipped lines become blank ones, so that the others keep their numbers.
        lines = ["\n"] * min(self.skip_rows, len(lines)) + lines[self.skip_rows :]
        lines[:1] = [line.lstrip("\ufeff") for line in lines[:1]]
        if not any(line.strip(_SPACE) for line in lines) or any("\0" in line for line in lines[:9]):
            raise ValueError(
                f"{path} needs a header and at least one row of text. If it has them, pass its "
                "--encoding."
            )
        return lines

    def _rows(self, path: Path, lines: list[str]) -> Iterator[list[str]]:
        sep = {"tab": "\t", r"\t": "\t"}.get(self.sep or "", self.sep)
        if stated := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):  # as spreadsheets write it
            sep, lines[0] = sep or stated[1], "\n"
        if sep == "whitespace":
            sep, lines = " ", [line.replace("\t", " ").strip(_SPACE) + "\n" for line in lines]
        sep = sep or _separator(path, lines)
        if len(sep) > 1:
            sep, lines = "\x1f", [line.replace(sep, "\x1f") for line in lines]
        reader = csv.reader(lines, delimiter=sep, skipinitialspace=self.sep != " ", strict=True)
        width = 0
        try:
            for row in reader:
                if len(row) < 2 and not lines[reader.line_num - 1].strip(_SPACE):
                    continue
                if not width:
                    width, first = len(row), reader.line_num
                    _check_size(path, len(lines), width)
                if len(row) != width and any(row):
                    raise ValueError(
                        f"Line {reader.line_num} of {path} has {len(row)} cells, but line {first} "
                        f"has {width}. Give every row the same number. {HINT}"
                    )
                yield row if len(row) == width else [""] * width
        except csv.Error as error:
            raise ValueError(
                f"Line {reader.line_num} of {path} is not valid CSV ({error}). Check its quotes. "
                f"{HINT}"
            ) from None

    def _table(self, path: Path, rows: list[list[str]], known: Sequence[str]) -> Table:
        rows = list(itertools.dropwhile(lambda row: not any(row), rows))
        names = [name.strip(_SPACE) for name in rows[0]] if rows else []
        if self.header is False:
            names = [f"column{j + 1}" for j in range(len(names))]
        elif not (self.header or (known and set(known) <= set(names))) and _is_data(
            names, rows[1:200]
        ):
            raise ValueError(
                f"The first line of {path} looks like data, not like names. If it is data, pass "
                "--no-header. Otherwise pass --header."
            )
        cells = np.array(rows[self.header is not False :], object)
        if not len(cells):
            raise ValueError(f"{path} has no rows below its header.")
        kept = [j for j, name in enumerate(names) if name or any(cells[:, j])]
        if not all(names[j] for j in kept[1:]):
            raise ValueError(
                f"The first row of {path} does not name every column. If it is data, pass "
                f"--no-header. {HINT}"
            )
        for name, count in Counter(names[j] for j in kept).items():
            if count > 1:
                raise ValueError(
                    f"The first row of {path} repeats the name {name!r}. It must name each column "
                    "once. If it is data, pass --no-header."
                )
        return Table(path, {names[j]: cells[:, j] for j in kept}, self.header is not False)
