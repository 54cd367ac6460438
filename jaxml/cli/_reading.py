"""Reading a text file, a workbook or a Parquet file into a `Table`."""

import csv
import gzip
import io
import itertools
import re
import tempfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from jaxml._data import name_among
from jaxml.cli._console import listing, note
from jaxml.cli._layout import ROWS_TO_JUDGE, count_title_rows, is_data
from jaxml.cli._parquet import connect, is_parquet, read_parquet
from jaxml.cli._table import HINT, MAX_COLUMNS, SPACE, Table, check_table_size

_LINES_TO_SNIFF = 20
_LONGEST_CELL = 2**26


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def _separator(path: Path, lines: list[str]) -> str:
    """DuckDB's guess, from some whole rows near the top. A title would mislead it."""
    head = [line for line in lines[: 50 * _LINES_TO_SNIFF] if line.strip(SPACE)]
    quotes = itertools.accumulate(line.count('"') for line in head)
    ends = [0, *(end for end, n in enumerate(quotes, 1) if n % 2 == 0)][: _LINES_TO_SNIFF + 1]
    head = head[ends[len(ends) // 4] : ends[-1] or None]
    if max(map(head[0].count, ",;\t|")) > MAX_COLUMNS:
        return max(",;\t|", key=head[0].count)
    options = """quote = '"', escape = '"', comment = '', max_line_size = 67108864"""
    query = (
        f"select Delimiter from sniff_csv(?, all_varchar = true, ignore_errors = true, {options})"
    )
    with tempfile.TemporaryDirectory() as folder, connect() as database:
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
    """How a file is laid out."""

    sep: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    header: bool | None = None
    sheet: str | None = None

    def read(self, path: Path, known: Sequence[str] = ()) -> Table:
        """A first line that holds all the `known` names is a header, whatever it looks like."""
        if not path.is_file():
            raise ValueError(f"There is no file at {path}.")
        if is_workbook(path):
            if (self.sep, self.encoding) != (None, "utf-8"):
                raise ValueError("--sep and --encoding are for text files, not workbooks.")
            return self._table(path, self._below_title(self._sheet(path)), known)
        if self.sheet is not None:
            raise ValueError(f"--sheet is for .xlsx workbooks, and {path} is none.")
        if not is_parquet(path):
            return self._table(path, self._rows(path, self._lines(path)), known)
        if replace(self, header=self.header and None) != Dialect():
            raise ValueError(
                "--sep, --encoding, --skip-rows and --no-header are for text files, not Parquet."
            )
        table = read_parquet(path)
        if not table.names or not table.n_rows:
            raise ValueError(f"{path} has no rows.")
        return table

    def _sheet(self, path: Path) -> list[list[Any]]:
        """Its cells, with their own types. A workbook holds a whole number as a float."""
        import python_calamine

        try:
            book = python_calamine.CalamineWorkbook.from_path(path)
            name = name_among(self.sheet or book.sheet_names[0], book.sheet_names)
            if name is None:
                raise ValueError(
                    f"{path} has no sheet {self.sheet!r}. It has: {listing(book.sheet_names)}."
                )
            sheet = book.get_sheet_by_name(name)
            check_table_size(path, sheet.total_height, sheet.total_width)
            rows = sheet.to_python(skip_empty_area=False)[self.skip_rows :]
        except python_calamine.CalamineError as error:
            raise ValueError(f"{path} is not a whole workbook ({error}). Save it again.") from None
        if self.sheet is None and len(book.sheet_names) > 1:
            note(f"Reading the first sheet, {name!r}. --sheet chooses another.")
        return [
            [int(v) if type(v) is float and v.is_integer() and abs(v) < 2**53 else v for v in row]
            for row in rows
        ]

    def _below_title(self, rows: list[list[Any]]) -> list[list[Any]]:
        n_above = 0 if self.header is False else count_title_rows(rows)
        if title := [cell for row in rows[:n_above] for cell in row if cell != ""]:
            shown = listing((str(cell)[:60] for cell in title), 3)
            note(f"Skipped a title above the header: {shown}.")
        return list(
            itertools.dropwhile(lambda row: all(cell == "" for cell in row), rows[n_above:])
        )

    def _lines(self, path: Path) -> list[str]:
        try:
            opener: Any = gzip.open if path.suffix.lower() == ".gz" else io.open
            with opener(path, "rt", encoding=self.encoding) as file:
                lines = file.readlines()
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{path} is not {self.encoding} text ({error}). Pass its --encoding, such as "
                "cp1252 (western Europe), cp932 (Japan) or utf-16."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is not a whole gzip file ({error}).") from None
        # Skipped lines become blank ones, so that the others keep their numbers.
        lines = ["\n"] * min(self.skip_rows, len(lines)) + lines[self.skip_rows :]
        lines[:1] = [line.lstrip("\ufeff") for line in lines[:1]]
        if not any(line.strip(SPACE) for line in lines) or any("\0" in line for line in lines[:9]):
            raise ValueError(
                f"{path} needs a header and at least one row of text. If it has them, pass its "
                "--encoding."
            )
        return lines

    def _rows(self, path: Path, lines: list[str]) -> list[list[str]]:
        sep = {"tab": "\t", r"\t": "\t"}.get(self.sep or "", self.sep)
        if stated := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):  # as spreadsheets write it
            sep, lines[0] = sep or stated[1], "\n"
        if sep == "whitespace":
            sep, lines = " ", [line.replace("\t", " ").strip(SPACE) + "\n" for line in lines]
        sep = sep or _separator(path, lines)
        if len(sep) > 1:
            sep, lines = "\x1f", [line.replace(sep, "\x1f") for line in lines]
        reader = csv.reader(lines, delimiter=sep, skipinitialspace=self.sep != " ", strict=True)
        csv.field_size_limit(_LONGEST_CELL)
        rows, ends = list[list[str]](), []
        try:
            for row in reader:
                if len(row) > 1 or lines[reader.line_num - 1].strip(SPACE):
                    if len(rows) < ROWS_TO_JUDGE:
                        check_table_size(path, len(lines), len(row))
                    rows.append(row)
                    ends.append(reader.line_num)
        except csv.Error as error:
            raise ValueError(
                f"Line {reader.line_num} of {path} is not valid CSV ({error}). Check its quotes. "
                f"{HINT}"
            ) from None
        rows = self._below_title(rows)
        for row, end in zip(rows, ends[len(ends) - len(rows) :], strict=True):
            if len(row) != len(rows[0]):
                if any(row):
                    raise ValueError(
                        f"Line {end} of {path} has {len(row)} cells, but line {ends[-len(rows)]} "
                        f"has {len(rows[0])}. Give every row the same number. {HINT}"
                    )
                row[:] = [""] * len(rows[0])
        return rows

    def _table(self, path: Path, rows: list[list[Any]], known: Sequence[str]) -> Table:
        head = [list(map(str, row)) for row in rows[:ROWS_TO_JUDGE]]
        names = [name.strip(SPACE) for name in head[0]] if rows else []
        is_named = known and {*map(str.casefold, known)} <= {*map(str.casefold, names)}
        if self.header is False:
            names = [f"column{j + 1}" for j in range(len(names))]
        elif not (self.header or is_named) and is_data(names, head[1:]):
            raise ValueError(
                f"The first line of {path} looks like data, not like names. If it is data, pass "
                "--no-header. Otherwise pass --header."
            )
        cells = np.array(rows[self.header is not False :], object)
        if not len(cells):
            raise ValueError(f"{path} has no rows below its header.")
        kept = [j for j, name in enumerate(names) if name or (cells[:, j] != "").any()]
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
