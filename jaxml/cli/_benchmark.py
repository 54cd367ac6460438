"""`jaxml benchmark`: the time that forests of several sizes take, beside scikit-learn's."""

import csv
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split

from jaxml._data import learn_columns
from jaxml._grower import MAX_TREES
from jaxml._runtime import count_cores
from jaxml.cli._console import note, print_table
from jaxml.cli._timing import LIBRARIES, Problem, Trial, time_apart
from jaxml.display import printable

if TYPE_CHECKING:  # Reading a file needs DuckDB, and a generated table does without it.
    from jaxml.cli._dataset import Dataset

_GENERATED_SHAPE = 5_000, 20
_LEAST_ROWS = 8


class Result(NamedTuple):
    """A row of sizes.csv."""

    library: str
    trees: int
    compile_seconds: float
    fit_seconds: float
    predict_seconds: float
    score: float


def read_sizes(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and 1 <= float(word) <= MAX_TREES for word in words):
        raise ValueError(
            f"--trees takes whole numbers from 1 to {MAX_TREES} with commas between them, such as "
            f"1,10,100, not {text!r}."
        )
    return sorted(set(map(int, words)))


def _split(file: Path | None, X: NDArray, y: NDArray, classes: bool) -> Problem:
    y = np.unique(y, return_inverse=True)[1] if classes else y
    parts = train_test_split(X, y, test_size=0.25, random_state=0)
    return Problem._make([file, *parts, int(y.max()) + 1 if classes else 0])


def generated_problem(classes: bool) -> Problem:
    if classes:
        X, y = make_classification(*_GENERATED_SHAPE, n_informative=10, flip_y=0.05, random_state=0)
    else:
        X, y = make_friedman1(*_GENERATED_SHAPE, noise=1.0, random_state=0)
    return _split(None, X.astype(np.float32), y, classes)


def problem_from(data: "Dataset", file: Path) -> Problem:
    """Every library gets the same numbers, so that all do the same work."""
    if len(data.y) < _LEAST_ROWS:
        raise ValueError(
            f"benchmark needs at least {_LEAST_ROWS} rows, but {file} has {len(data.y)}."
        )
    columns, X = learn_columns(data.X, "from_dtype")
    if len(huge := np.flatnonzero((np.abs(X) > np.finfo(np.float32).max).any(0))):
        name = columns.label(int(huge[0]))
        raise ValueError(
            f"Column {name} holds numbers too large for scikit-learn. Pass --drop {name}."
        )
    if columns.levels:
        note("Every library gets the categories as numbered codes, so that all do the same work.")
    return _split(file, X, data.y, data.classification)


def benchmark(problem: Problem, sizes: list[int], device: str | None, folder: Path) -> None:
    table, plot = folder / "sizes.csv", folder / "sizes.png"
    if problem.file and table.exists() and table.samefile(problem.file):
        raise ValueError(f"{table} is the input. Choose another folder with -o.")
    if folder.is_file():
        raise ValueError(f"-o takes a folder, but {folder} is a file.")
    folder.mkdir(parents=True, exist_ok=True)
    metric = accuracy_score if problem.n_classes else r2_score
    trials = [Trial(name, n, device, count_cores()) for n in sizes for name in LIBRARIES]
    results, devices = list[Result](), dict[str, str]()
    for number, trial in enumerate(trials, 1):
        note(f"[{number}/{len(trials)}] Timing {trial.library} with n_estimators={trial.n_trees}")
        try:
            timing = time_apart(problem, trial)
        except MemoryError as error:
            note(f"warning: {trial.library} is left out at this size. {error}")
            continue
        devices[trial.library] = timing.device
        score = float(metric(problem.y_test, timing.predicted))
        results.append(Result(trial.library, trial.n_trees, *timing[:3], score))
        _write(results, table)  # An interrupt keeps what is done.
    if not results:
        raise MemoryError("No forest fits in memory. Pass smaller --trees.")

    source = problem.file.name if problem.file else "a generated table"
    title = (
        f"Forests on {printable(source)}, {len(problem.X_train):,} x {problem.X_train.shape[1]:,}. "
        f"Threads: {count_cores()}. jaxml's device: {devices.get('jaxml', device)}."
    )
    _print(results, title, problem, on_cpu=devices.get("jaxml jit") == "cpu")
    if find_spec("matplotlib"):
        _plot(results, title, plot)
        note(f"Wrote {table} and {plot}")
    else:
        note(f"Wrote {table}. The plot needs the matplotlib package: pip install matplotlib")


def _write(results: list[Result], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = ([*row[:2], *(f"{number:.6g}" for number in row[2:])] for row in results)
        csv.writer(file, lineterminator="\n").writerows([Result._fields, *rows])


def _print(results: list[Result], title: str, problem: Problem, on_cpu: bool) -> None:
    print(f"{title}\n")
    print_table(
        ["library", "trees", "compile, s", "fit, s", "predict, s", "score"],
        (
            [row.library, str(row.trees), *map(format, row[2:], (".1f", ".3f", ".4f", ".3f"))]
            for row in results
        ),
    )
    measure = "accuracy" if problem.n_classes else "R²"
    print(f"\nThe score is the {measure} on {len(problem.y_test):,} held-out rows.")
    print("Compiling starts from an empty store. Fits and predictions are timed after it.")
    if on_cpu and count_cores() > 1:
        print("Under jit a CPU grows one tree at a time, however many threads it has.")


def _plot(results: list[Result], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 3.6), layout="constrained")
    figure.suptitle(title, parse_math=False, fontsize=11)
    fits, predictions = figure.subplots(1, 2)
    for colour, library in enumerate(LIBRARIES):
        rows = [row[1:] for row in results if row.library == library]
        trees, compiling, fit, predict, _ = np.reshape(rows, (-1, 5)).T
        fits.loglog(trees, fit, f"C{colour}o-", label=library)
        predictions.loglog(trees, predict, f"C{colour}o-", label=library)
        if compiling.any():
            fits.loglog(trees, compiling + fit, f"C{colour}o:", markerfacecolor="white")
    fits.legend([*fits.plot([], "ko:", markerfacecolor="white")], ["with compiling"], frameon=False)
    predictions.legend(frameon=False)
    for ax, name in (fits, "fit"), (predictions, "predict"):
        ax.set(xlabel="trees", ylabel=f"seconds to {name}")
        for axis in ax.xaxis, ax.yaxis:
            axis.set_major_formatter("{x:g}")
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.3)
    figure.savefig(path, dpi=110)
