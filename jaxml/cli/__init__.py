"""The `jaxml` command. JAX is imported only once a command runs, so help is instant."""

import atexit
import gc
import os
import signal
import sys
import threading
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxml
from jaxml.cli._console import note
from jaxml.cli._flags import Reading, with_reading_flags

app = typer.Typer(
    help="Trees, forests and softmax regression on CSV, TSV, Excel and Parquet files.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Kind(StrEnum):
    forest = "forest"
    auto = "auto"
    tree = "tree"
    logistic = "logistic"


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


File = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, TSV, .xlsx or Parquet file.")]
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
Drop = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave this column out. May be repeated.")
]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        metavar="COLUMN", help="Copy this column, such as an id, to the output. May be repeated."
    ),
]
Metric = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="One of scikit-learn's scorers, such as roc_auc or f1."),
]
KnownTarget = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="By default, the model's target.")
]
Results = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="A CSV or Parquet file. By default, standard output."),
]


def _version(asked: bool) -> None:
    if asked:
        print(f"jaxml {jaxml.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


# Each command imports its module only when it runs, so that the help does not wait for JAX.


@app.command()
@with_reading_flags
def compare(
    reading: Reading,
    file: File,
    target: Target = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write plots and a page there.")
    ] = None,
    task: TaskOption = None,
    categorical: Categorical = None,
    drop: Drop = None,
) -> None:
    """Train each model beside scikit-learn's, and score them on 30% of the rows."""
    from jaxml.cli import _compare

    choices = _compare.Choices(target, task, categorical or [], drop or [], reading.notation())
    _compare.compare(reading.dialect().read(file), choices, report)


@app.command()
@with_reading_flags
def fit(
    reading: Reading,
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
    tune: Annotated[
        bool, typer.Option("--tune", help="Choose settings by cross-validation.")
    ] = False,
    metric: Metric = None,
    groups: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Rows that share this, such as a patient, stay together."
        ),
    ] = None,
    task: TaskOption = None,
    categorical: Categorical = None,
    drop: Drop = None,
) -> None:
    """Train a model on all the rows, say how good it is, and save it."""
    from jaxml.cli import _fitting

    choices = _fitting.Choices(
        target, task, categorical or [], drop or [], reading.notation(), groups
    )
    _fitting.fit(reading.dialect().read(file), choices, model, settings or [], tune, metric, output)


@app.command()
@with_reading_flags
def predict(
    reading: Reading,
    model: Model,
    file: File,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    quantile: Annotated[
        list[float] | None, typer.Option(metavar="Q", help="Add this quantile. May be repeated.")
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Add bounds that hold this share of targets, such as 0.9."
        ),
    ] = None,
    keep: Keep = None,
    output: Results = None,
) -> None:
    """Write each row's prediction."""
    from jaxml.cli import _applying

    job = _applying.Job.of(model, file, reading.dialect(), reading.notation())
    _applying.predict(job, proba, quantile or [], interval, keep or [], output)


@app.command()
@with_reading_flags
def explain(
    reading: Reading, model: Model, file: File, keep: Keep = None, output: Results = None
) -> None:
    """Write each row's SHAP values: what each column adds to its prediction."""
    from jaxml.cli import _applying

    job = _applying.Job.of(model, file, reading.dialect(), reading.notation())
    _applying.explain(job, keep or [], output)


@app.command()
@with_reading_flags
def evaluate(
    reading: Reading,
    model: Model,
    file: File,
    target: KnownTarget = None,
    metric: Metric = None,
) -> None:
    """Score a model on a table that has its target."""
    from jaxml.cli import _applying

    job = _applying.Job.of(model, file, reading.dialect(), reading.notation())
    _applying.evaluate(job, target, metric)


@app.command()
@with_reading_flags
def report(
    reading: Reading,
    model: Model,
    file: File,
    output: Output = Path("report.html"),
    target: KnownTarget = None,
) -> None:
    """Write one HTML page about a model, from a table that has its target."""
    from jaxml.cli import _applying, _report

    _report.report(
        _applying.Job.of(model, file, reading.dialect(), reading.notation()), target, output
    )


@app.command()
@with_reading_flags
def benchmark(
    reading: Reading,
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default, a generated table.")
    ] = None,
    trees: Annotated[
        str, typer.Option(metavar="N,N,...", help="The forest sizes.")
    ] = "1,10,100,1000",
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="cpu, gpu or gpu:1. By default, JAX's own.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For sizes.csv and sizes.png.")
    ] = Path("jaxml-benchmark"),
    target: Target = None,
    task: TaskOption = None,
    categorical: Categorical = None,
    drop: Drop = None,
) -> None:
    """Time forests of several sizes: jaxml's estimator, jit(forest.fit) and scikit-learn."""
    from jaxml.cli import _benchmark

    sizes = _benchmark.read_sizes(trees)
    if file is not None:
        from jaxml.cli._dataset import Choices, read_dataset

        choices = Choices(target, task, categorical or [], drop or [], reading.notation())
        problem = _benchmark.problem_from(read_dataset(reading.dialect().read(file), choices), file)
    elif target or categorical or drop or reading != Reading():
        raise ValueError("--target and the other options for reading a table need a FILE.")
    else:
        problem = _benchmark.generated_problem(classes=task != Task.regression)
    _benchmark.benchmark(problem, sizes, device, output)


@app.command()
def show(
    model: Model,
    depth: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Stop a tree at this depth.")
    ] = None,
) -> None:
    """Describe a model: its tree, importances or weights."""
    from jaxml.cli import _showing

    _showing.show(model, depth)


@app.command()
def export(model: Model, output: Output) -> None:
    """Convert a model to ONNX."""
    from jaxml.cli import _showing

    _showing.export(model, output)


def _interrupt(*_: Any) -> None:
    """Unwind, which removes temporary files, but do not wait for a long tree or compilation."""
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115  (libraries report an interrupt as errors of their own)
    os.write(2, b"\x1b[?25h" * os.isatty(2) + b"\nInterrupted.\n")
    threading.Timer(1, os._exit, [130]).start()
    raise KeyboardInterrupt


def main() -> None:
    # Scanning the imported libraries for garbage, as they load and at exit, would take a second.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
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
