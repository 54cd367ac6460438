"""Notes on standard error, and aligned tables on standard output."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len


def one_line(text: str) -> str:
    """Whatever the user's text in it holds."""
    return "".join(c if c.isprintable() else " " for c in text)


def note(text: str) -> None:
    print(one_line(text), file=sys.stderr)


def listing(items: Iterable[object], most: int = 10) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column to the left, the rest to the right."""
    lines = [header, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        print("  ".join([line[0] + gaps[0], *map(str.__add__, gaps[1:], line[1:])]).rstrip())
