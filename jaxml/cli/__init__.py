"""The `jaxml` command. JAX is imported only once a command runs, so help is instant."""

import os
import signal
import sys
import threading
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxml.cli._console import note
from jaxml.cli._reading import Dialect

app = typer.Typer(
    help="Trees, forests and softmax regression on CSV, TSV, gzip and Parquet files.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Kind(StrEnum):
    forest = "forest"
    tree = "tree"
    logistic = "logistic"


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


File = Annotated[Path, typer.Argument(metavar="FILE", help="A table with a header row.")]
Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file written by jaxml fit or jaxml.save.")
]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
Target = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column to predict. By default, the last.")
]
TaskOption = Annotated[Task | None, typer.Option(help="By default, inferred from the target.")]
Categorical = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Read this column as categories. May be repeated."),
]
Sep = Annotated[
    str | None, typer.Option(help="The separator, such as ';' or 'tab'. By default, detected.")
]
Encoding = Annotated[str, typer.Option(help="The text encoding, such as cp1252 or utf-16.")]
Decimal = Annotated[str, typer.Option(help="The decimal mark: '.' or ','.")]
SkipRows = Annotated[int, typer.Option(min=0, help="Lines to skip above the header.")]


def _started() -> Any:
    """The commands, imported late so that the help does not wait for JAX."""
    from jaxml.cli import _commands

    return _commands


@app.command()
def compare(
    file: File,
    target: Target = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write plots there.")
    ] = None,
    task: TaskOption = None,
    categorical: Categorical = None,
    sep: Sep = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = ".",
    skip_rows: SkipRows = 0,
) -> None:
    """Train each model beside scikit-learn's, and score them on 30% of the rows."""
    table = Dialect(sep, encoding, decimal, skip_rows).read(file)
    _started().compare(table, target, task, categorical or [], report)


@app.command()
def fit(
    file: File,
    output: Output,
    target: Target = None,
    model: Annotated[Kind, typer.Option(help="The kind of model.")] = Kind.forest,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="An estimator's parameter. May be repeated."
        ),
    ] = None,
    task: TaskOption = None,
    categorical: Categorical = None,
    sep: Sep = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = ".",
    skip_rows: SkipRows = 0,
) -> None:
    """Train a model on all the rows, and save it."""
    table = Dialect(sep, encoding, decimal, skip_rows).read(file)
    _started().fit(table, target, task, categorical or [], model, settings or [], output)


@app.command()
def predict(
    model: Model,
    file: File,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    sep: Sep = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = ".",
    skip_rows: SkipRows = 0,
) -> None:
    """Write each row's prediction to standard output, as CSV."""
    table = Dialect(sep, encoding, decimal, skip_rows).read(file)
    _started().predict(model, table, proba)


@app.command()
def evaluate(
    model: Model,
    file: File,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="By default, the model's target.")
    ] = None,
    sep: Sep = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = ".",
    skip_rows: SkipRows = 0,
) -> None:
    """Score a model on a table that has its target."""
    table = Dialect(sep, encoding, decimal, skip_rows).read(file)
    _started().evaluate(model, table, target)


@app.command()
def show(model: Model) -> None:
    """Describe a model: its tree, importances or weights."""
    _started().show(model)


@app.command()
def export(model: Model, output: Output) -> None:
    """Convert a model to ONNX."""
    _started().export(model, output)


def _interrupt(*_: Any) -> None:
    """Unwind, which removes temporary files, but do not wait for a long tree or compilation."""
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115  (libraries report an interrupt as errors of their own)
    os.write(2, b"\x1b[?25h" * os.isatty(2) + b"\nInterrupted.\n")
    threading.Timer(1, os._exit, [130]).start()
    raise KeyboardInterrupt


def main() -> None:
    previous = signal.signal(signal.SIGINT, _interrupt)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_: note(f"warning: {message}")  # type: ignore[assignment]
    try:
        app(prog_name="jaxml")
    except BrokenPipeError:
        os._exit(1)
    except (ValueError, OSError, MemoryError, ImportError) as error:
        note(f"error: {error}")
        sys.exit(1)
    finally:
        signal.signal(signal.SIGINT, previous)
