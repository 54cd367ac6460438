"""Reading and writing Parquet files, with their own types."""

import datetime
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
from numpy.typing import NDArray

from jaxml._data import as_objects
from jaxml.cli._table import Table, check_table_size


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def connect() -> Any:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    return database.execute("set enable_progress_bar = false; pragma disable_optimizer")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, str]]:
    """A database, and a copy of the file under a plain name. DuckDB takes some for patterns."""
    with tempfile.TemporaryDirectory() as folder, connect() as database:
        yield database, str(shutil.copyfile(path, Path(folder) / "table"))


def read_parquet(path: Path) -> Table:
    with _opened(path) as (database, copy):

        def ask(query: str) -> list[Any]:
            return [row[0] for row in database.execute(query, [copy]).fetchall()]

        try:
            table = database.read_parquet(copy)
            (n_rows,) = ask("select num_rows from parquet_file_metadata(?)")
            check_table_size(path, n_rows, len(table.columns))
            kinds = list(map(str, table.types))
            # NumPy would get a decimal as a float, which rounds a long id.
            exact = (
                f"#{j}{'::varchar' * kind.startswith('DECIMAL')} as c{j}"
                for j, kind in enumerate(kinds, 1)
            )
            columns = table.project(", ".join(exact)).fetchnumpy().values()
            # DuckDB renames columns whose names differ only in case.
            names = ask("select name from parquet_schema(?)")[1:]
            names = names if len(set(names)) == len(names) == len(kinds) else table.columns
            about = ask("select decode(value) from parquet_kv_metadata(?) where key = 'pandas'")
        except duckdb.Error as error:
            cause = str(error).replace(copy, str(path))[:200]
            raise ValueError(f"{path} is not a whole Parquet file. ({cause})") from None
    cells = dict(zip(names, map(_typed, columns, kinds), strict=True))
    by_pandas = json.loads(about[0]) if about else {}
    for column in by_pandas.get("columns", []):
        # Parquet itself holds a duration as a bare count.
        unit = re.match(r"(?:timedelta64|duration)\[([mun]?s)\]", str(column.get("numpy_type")))
        if unit and (name := column.get("field_name")) in cells and cells[name].dtype == "int64":
            cells[name] = cells[name].view(f"m8[{unit[1]}]")
    index = by_pandas.get("index_columns", [])
    return Table(path, cells, index=tuple(name for name in index if isinstance(name, str)))


def _typed(cells: NDArray, kind: str) -> NDArray:
    if kind == "TIMESTAMP WITH TIME ZONE":
        return as_objects(v and v.replace(tzinfo=datetime.UTC) for v in cells.tolist())
    if kind.startswith("DECIMAL") and not kind.endswith("]"):
        return as_objects(v and Decimal(v) for v in cells.tolist())
    return cells


def write_parquet(
    path: Path,
    results: Path,
    types: Sequence[str],
    names: Sequence[str],
    kept: tuple[Path, list[int]] | None,
) -> None:
    """The `kept` columns of another Parquet file as they are, and then those of a CSV file."""
    own = {f"c{j}": kind for j, kind in enumerate(types)}
    options = """header = true, auto_detect = false, sep = ',', quote = '"', escape = '"'"""
    options += ", max_line_size = 67108864"
    with _opened(kept[0] if kept else results) as (database, copy):
        source = f"read_csv($results, columns = {own}, {options}) as results"
        columns, given = [f"results.{name}" for name in own], {"results": str(results)}
        if kept:
            source, given = f"read_parquet($copy) positional join {source}", given | {"copy": copy}
            columns = [f"#{j + 1}" for j in kept[1]] + columns
        quoted = (name.replace('"', '""') for name in names)
        listed = ", ".join(
            f'{column} as "{name}"' for column, name in zip(columns, quoted, strict=True)
        )
        try:
            database.sql(f"select {listed} from {source}", params=given).write_parquet(str(path))
        except duckdb.Error as error:
            raise ValueError(
                f"Cannot write that as Parquet ({str(error)[:200]}). Write CSV."
            ) from None
