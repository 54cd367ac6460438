"""A file as named columns of cells. What those cells mean is decided in `_data`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml._data import Notation, Values, as_objects, from_array, name_among

MAX_COLUMNS = 2**16
MAX_CELLS = 2**28
SPACE = " \t\r\n\xa0\ufeff\u3000"
HINT = (
    "If lines stand above the header, pass --skip-rows. To name the separator, pass --sep, or "
    "--sep whitespace for columns that are lined up with spaces."
)


@dataclass(frozen=True)
class Table:
    path: Path
    cells: dict[str, NDArray]
    """As written: text, or the file's own types. A cell that is missing may be masked."""
    has_header: bool = True
    index: tuple[str, ...] = ()
    """The columns in which pandas stored a frame's index."""

    @property
    def names(self) -> list[str]:
        return [name for name in self.cells if name not in self.index]

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.cells.values())))

    def name_of(self, name: str) -> str:
        """As the file spells it. The letter case need not match, where that leaves no doubt."""
        if (found := name_among(name, self.cells)) is None:
            listed = ", ".join(self.names[:30]) + ", ..." * (len(self.names) > 30)
            hint = f" {HINT}" * (len(self.names) == 1)
            raise ValueError(
                f"{self.path} has no column {name!r}. Its columns are: {listed}.{hint}"
            )
        return found

    def written(self, name: str) -> NDArray:
        return self.cells[self.name_of(name)]

    def objects(self, name: str, notation: Notation) -> NDArray:
        """Trimmed, with None for missing."""
        gaps, cells = notation.gaps, self.written(name)
        if cells.dtype.kind in "mM":  # Nanoseconds would become whole numbers.
            cells = cells.astype(f"{cells.dtype.kind}8[us]")
        trimmed = (v.strip(SPACE) if type(v) is str else v for v in cells.tolist())
        return as_objects(None if type(v) is str and v in gaps else v for v in trimmed)

    def values(self, name: str, notation: Notation) -> Values:
        cells = self.written(name)
        if cells.dtype.kind in "biufmM" and not np.ma.is_masked(cells):
            return from_array(name, np.asarray(cells))
        objects = self.objects(name, notation)
        values = from_array(name, objects)
        return values._replace(kind="cells") if values.kind == "text" else values

    def with_empty_rows(self, rows: list[int]) -> "Table":
        """The other rows keep their numbers."""
        is_emptied = np.isin(np.arange(self.n_rows), rows)
        cells: Any = {name: np.ma.masked_where(is_emptied, own) for name, own in self.cells.items()}
        return replace(self, cells=cells)

    def empty_rows(self) -> NDArray:
        rows = np.arange(self.n_rows)
        for cells in self.cells.values():
            rows = rows[[v is None or not str(v).strip(SPACE) for v in cells[rows].tolist()]]
            if not len(rows):
                break
        return rows


def check_table_size(path: Path, n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"{path} has {n_rows:,} rows and {n_columns:,} columns; the command reads up to "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Cut it down, or fit it from Python."
        )
