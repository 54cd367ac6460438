"""The flags that every command which reads a table takes."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer


def _flag(*names: str, **about: Any) -> Any:
    return typer.Option(*names, show_default=False, **about)


@dataclass(frozen=True)
class Reading:
    sep: Annotated[
        str | None,
        _flag(help="The separator, such as ';', 'tab' or 'whitespace'. By default, detected."),
    ] = None
    encoding: Annotated[
        str, _flag(help="The text encoding, such as cp1252 or cp932. By default, UTF-8.")
    ] = "utf-8"
    skip_rows: Annotated[int, _flag(min=0, help="Lines to skip above the header.")] = 0
    header: Annotated[
        bool | None, _flag("--header/--no-header", help="Whether the first line holds names.")
    ] = None
    sheet: Annotated[
        str | None, _flag(metavar="NAME", help="A workbook's sheet. By default, the first.")
    ] = None
    decimal: Annotated[str | None, _flag(help="The decimal mark: '.' or ','.")] = None
    thousands: Annotated[str | None, _flag(metavar="MARK", help="The mark between thousands.")] = (
        None
    )
    date_format: Annotated[
        str | None, _flag(metavar="FORMAT", help="A strptime format, such as %d/%m/%Y.")
    ] = None
    missing: Annotated[
        list[str] | None,
        _flag(
            metavar="TEXT", help="What marks a gap, in place of NA, ? and so on. May be repeated."
        ),
    ] = None

    def dialect(self) -> Any:
        from jaxml.cli._reading import Dialect

        if self.sep in ("", '"', "\n"):
            raise ValueError(f"--sep cannot be {self.sep!r}. Pass a mark such as ';', or 'tab'.")
        return Dialect(self.sep, self.encoding, self.skip_rows, self.header, self.sheet)

    def notation(self) -> Any:
        from jaxml._data import Notation

        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        mark = self.thousands
        if mark is not None and (len(mark) != 1 or mark.isalnum() or mark == self.decimal):
            raise ValueError(
                f"--thousands must be one mark other than the decimal one, not {mark!r}."
            )
        if self.date_format is not None and "%" not in self.date_format:
            raise ValueError(
                f"--date-format takes a format such as %d/%m/%Y, not {self.date_format!r}."
            )
        decimal = self.decimal or {",": ".", ".": ","}.get(mark or "")
        missing = tuple(text.strip() for text in self.missing) if self.missing else None
        return Notation(decimal, mark, self.date_format, missing)


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's first parameter, a `Reading`, into one flag for each of its fields."""
    flags = inspect.signature(Reading).parameters

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def run(**arguments: Any) -> None:
        command(Reading(**{name: arguments.pop(name) for name in flags}), **arguments)

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *flags.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
