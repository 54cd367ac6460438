"""Reading a file into cells of text, and those into numbers, dates or words."""

import gzip
import io
import tempfile
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

_MISSING = "('', '?', 'NA', 'N/A', 'n/a', '#N/A', 'NaN', 'nan', 'NULL', 'null', '<NA>')"
_SPACE = "' ' || chr(9) || chr(13) || chr(160) || chr(65279)"
# Digits with the signs, marks and units that people put around them.
_NUMBER_LIKE = (
    r"[-+\x{2212}\x{2013}(<>~'\s\p{Sc}]*[.,]?\p{Nd}[\p{Nd}.,'\x{2019}\s\p{Zs}]*"
    r"([eE][-+]?\d+)?[-+)%\s\p{Zs}\p{Sc}]*(\s\pL{1,3})?"
)
_YEAR_FIRST = r"'\d{4}[-/].*'"
_THOUSANDS = r"'[-+]?\d{1,3}(\.\d{3})+(,\d*)?'"
_HINT = "If lines stand above the header, pass --skip-rows. To name the separator, pass --sep."


class Survey(NamedTuple):
    """How many of a column's cells are of each sort."""

    n_filled: int
    n_distinct: int
    n_numbers: int
    n_number_like: int
    n_dates: int
    n_distinct_words: int


class Table:
    """Columns of trimmed text, with NULL for missing. Blank rows are gone."""

    def __init__(self, path: Path, database: Any, names: list[str], decimal: str) -> None:
        self.path, self._database, self.names, self.decimal = path, database, names, decimal
        self.n_rows: int = database.execute("select count(*) from cells").fetchone()[0]

    def _cell(self, name: str) -> str:
        if name not in self.names:
            listed = ", ".join(self.names[:30]) + ", ..." * (len(self.names) > 30)
            raise ValueError(f"{self.path} has no column {name!r}. Its columns are: {listed}.")
        return f"c{self.names.index(name)}"

    def _as(self, kind: str, name: str) -> str:
        cell = self._cell(name)
        if kind == "date":
            seconds = f"epoch(try_cast({cell} as timestamptz))"
            return f"case when {cell} similar to {_YEAR_FIRST} then {seconds} end"
        if self.decimal == ",":
            grouped = f"{cell} similar to {_THOUSANDS} or {cell} not like '%.%'"
            cell = f"case when {grouped} then replace(replace({cell}, '.', ''), ',', '.') end"
        if kind == "flag":
            flag = f"case lower({cell}) when 'true' then 1 when 'false' then 0 end"
            return f"coalesce(try_cast({cell} as double), {flag})"
        return f"try_cast({cell} as double)"

    def _column(self, expression: str) -> Any:
        return self._database.execute(
            f"select {expression} as v from cells order by rowid"
        ).fetchnumpy()["v"]

    def survey(self, name: str) -> Survey:
        cell, number = self._cell(name), self._as("number", name)
        like = f"({number} is not null or regexp_full_match({cell}, $like))"
        counts = f"""select sum(n), count(*), sum(n) filter ({number} is not null),
            sum(n) filter ({like}),
            sum(n) filter ({self._as("date", name)} is not null), count(*) filter (not {like})
            from (select {cell}, count(*) as n from cells where {cell} is not null group by all)"""
        return Survey(
            *(n or 0 for n in self._database.execute(counts, {"like": _NUMBER_LIKE}).fetchone())
        )

    def words(self, name: str) -> Any:
        """An array of objects, with None for missing."""
        import numpy as np

        return np.array(self._column(self._cell(name)).tolist(), object)

    def numbers(self, name: str, kind: str = "number") -> Any:
        """Numbers, or dates as seconds, with NaN for missing. True is 1; other words are errors."""
        cell, value = self._cell(name), self._as("flag" if kind == "number" else kind, name)
        unread = f"{cell} is not null and {value} is null"
        query = f"select rowid + 1, {cell} from cells where {unread} order by 1 limit 1"
        if bad := self._database.execute(query).fetchone():
            other = {".": ",", ",": "."}[self.decimal]
            mark = f"If its decimal mark is '{other}', pass --decimal '{other}'. "
            raise ValueError(
                f"Column {name!r} of {self.path} holds {kind}s, but row {bad[0]} below the header "
                f"has {bad[1]!r}. {mark + 'Otherwise correct' if other in bad[1] else 'Correct'} "
                f"or empty such cells, or when fitting pass --categorical {name!r}."
            )
        return self._column(f"coalesce({value}, 'nan'::double)")


@dataclass(frozen=True)
class Dialect:
    sep: str | None
    encoding: str
    decimal: str
    skip_rows: int

    def read(self, path: Path) -> Table:
        import duckdb

        if not path.is_file():
            raise ValueError(f"There is no file at {path}.")
        if self.decimal not in (".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        database = duckdb.connect(config={"autoinstall_known_extensions": False})
        database.execute("set enable_progress_bar = false; set timezone = 'UTC'")
        # DuckDB reads a copy, or a link, under a plain name: it takes some names for patterns.
        with tempfile.TemporaryDirectory() as folder:
            try:
                load = self._parquet if path.suffix.lower() in (".parquet", ".pq") else self._text
                names = load(database, path, Path(folder) / "table")
            except duckdb.Error as error:
                lines = str(error).replace(f"{folder}/table", str(path)).split("\n")
                raise ValueError(
                    f"{path} is not a table with the same number of cells in each row. {_HINT} "
                    f"({' '.join(lines[:3])[:300]})"
                ) from None
        return self._tidy(database, path, names)

    def _parquet(self, database: Any, path: Path, copy: Path) -> list[str]:
        if self != Dialect(None, "utf-8", ".", 0):
            raise ValueError(
                "--sep, --encoding, --decimal and --skip-rows are for text files, not Parquet."
            )
        copy.write_bytes(path.read_bytes())
        relation = database.read_parquet(str(copy))
        relation.select("cast(columns(*) as varchar)").create("raw")
        return list(relation.columns)

    def _text(self, database: Any, path: Path, copy: Path) -> list[str]:
        try:
            opener: Any = gzip.open if path.suffix.lower() == ".gz" else io.open
            with opener(path, "rt", encoding=self.encoding) as file:
                lines = [
                    line for line in file.readlines()[self.skip_rows :] if line.strip("\ufeff \t\n")
                ]
        except (UnicodeError, LookupError) as error:
            raise ValueError(
                f"{path} is not {self.encoding} text ({error}). Pass its --encoding, such as "
                "cp1252 or utf-16."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is not a whole gzip file ({error}).") from None
        if len(lines) < 2 or "\0" in lines[0]:
            raise ValueError(
                f"{path} needs a header and at least one row of text. If it has them, pass its "
                "--encoding."
            )
        copy.write_text("".join(lines).lstrip("\ufeff"), "utf-8", newline="")
        options = {"quotechar": '"', "escapechar": '"', "comment": "", "skiprows": 0}
        if self.sep is not None:
            options["sep"] = "\t" if self.sep in ("tab", r"\t") else self.sep
        database.read_csv(str(copy), header=False, all_varchar=True, **options).create("raw")
        header = database.execute("select * from raw where rowid = 0").fetchone()
        database.execute("delete from raw where rowid = 0")
        return [name or "" for name in header]

    def _tidy(self, database: Any, path: Path, names: list[str]) -> Table:
        cells = ['"' + name.replace('"', '""') + '"' for name in database.table("raw").columns]
        cells = [f"trim({cell}, {_SPACE})" for cell in cells]
        names = [name.strip() for name in names]
        filled = database.execute(
            f"select {', '.join(f'count(nullif({c}, $$$$))' for c in cells)} from raw"
        ).fetchone()
        kept = [
            (name, cell) for name, cell, n in zip(names, cells, filled, strict=True) if name or n
        ]
        names = [name for name, _ in kept]
        if not any(filled):
            raise ValueError(f"{path} has no rows below its header.")
        if "" in names[1:]:
            raise ValueError(f"The first row of {path} does not name every column. {_HINT}")
        numeric = (name.lstrip("-").replace(".", "", 1).isdigit() for name in names[:-1] or names)
        if all(numeric) and any("." in name for name in names):
            raise ValueError(f"The first row of {path} holds numbers, not names. Add a header row.")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"The first row of {path} repeats the name {repeated[0]!r}. It must name each "
                "column once."
            )
        columns = ", ".join(
            f"case when {c} not in {_MISSING} then {c} end as c{j}" for j, (_, c) in enumerate(kept)
        )
        joined = ", ".join(cell for _, cell in kept)
        database.execute(
            f"create table cells as select {columns} from raw where concat({joined}) <> '' "
            "order by rowid"
        )
        database.execute("drop table raw")
        return Table(path, database, names, self.decimal)
