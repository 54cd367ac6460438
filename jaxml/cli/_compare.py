"""`jaxml compare`: our models beside scikit-learn's on one split."""

import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn import ensemble, linear_model, tree
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import jaxml
from jaxml import display
from jaxml._data import flag_names, learn_columns, medians_of, with_flags
from jaxml._host import densify
from jaxml.cli._charts import pyplot_for_files
from jaxml.cli._console import note, print_table
from jaxml.cli._dataset import Choices, Dataset, read_dataset
from jaxml.cli._findings import own_evidence
from jaxml.cli._report import write_report
from jaxml.cli._showing import print_importances
from jaxml.cli._table import Table

_LEAST_ROWS = 7
_MOST_FLAGS = 2**29
_DEPTHS = (1, 2, 3, 4, 5, None)


class Split(NamedTuple):
    X_train: Any
    X_test: Any
    y_train: Any
    y_test: Any


class Trial(NamedTuple):
    model: Any
    train: float
    test: float
    predictions: Any
    seconds: list[float]


def _trial(model: Any, split: Split, metric: Any, n_fits: int) -> Trial:
    seconds = []
    for _ in range(n_fits):
        start = time.perf_counter()
        model.fit(split.X_train, split.y_train)
        seconds.append(time.perf_counter() - start)
    predictions = model.predict(split.X_test)
    train = metric(split.y_train, model.predict(split.X_train))
    test = metric(split.y_test, predictions)
    return Trial(model, train, test, predictions, seconds)


def _splits(data: Dataset) -> tuple[Split, Split, Split, list[str]]:
    """The split as read; with levels as flags; also filled and scaled; and the last one's names."""
    rows = train_test_split(np.arange(len(data.y)), test_size=0.3, random_state=0)
    parts, targets = [data.X.take(part) for part in rows], [data.y[part] for part in rows]

    with warnings.catch_warnings(action="ignore"):
        columns, X = learn_columns(data.X, "from_dtype")
    if X.shape[0] * len(flag_names(columns)) > _MOST_FLAGS:
        raise ValueError(
            "The categorical columns have too many levels to give scikit-learn as flags. Pass "
            "--drop."
        )
    medians = np.full(X.shape[1], np.nan), medians_of(X, rows[0])
    flagged, filled = (densify(with_flags(X, columns, fill)) for fill in medians)
    filled = StandardScaler().fit(filled[rows[0]]).transform(filled)
    forms = parts, [flagged[part] for part in rows], [filled[part] for part in rows]
    as_read, flags, scaled = (Split._make([*pair, *targets]) for pair in forms)
    return as_read, flags, scaled, flag_names(columns)


def compare(table: Table, choices: Choices, report: Path | None) -> None:
    data = read_dataset(table, choices)
    if len(data.y) < _LEAST_ROWS:
        raise ValueError(
            f"compare needs at least {_LEAST_ROWS} rows, but {table.path} has {len(data.y)}."
        )
    if report is not None:
        pyplot_for_files()  # fail now, not after the fits
        report.mkdir(parents=True, exist_ok=True)
    as_read, flags, scaled, scaled_names = _splits(data)
    metric = accuracy_score if data.classification else r2_score
    kind = "Classifier" if data.classification else "Regressor"

    def pair(module: Any, name: str, n_fits: int = 2, **parameters: Any) -> tuple[Trial, Trial]:
        splits = (scaled, scaled) if module is linear_model else (as_read, flags)
        ours, theirs = (
            getattr(home, name)(random_state=0, **parameters) for home in (jaxml, module)
        )
        return _trial(ours, splits[0], metric, n_fits), _trial(theirs, splits[1], metric, 1)

    def scores(ours: Trial, theirs: Trial) -> list[str]:
        agreement = metric(theirs.predictions, ours.predictions)
        return [f"{x:.3f}" for x in (ours.train, ours.test, theirs.train, theirs.test, agreement)]

    plans: dict[str, Any] = {
        "tree, depth 2": (tree, f"DecisionTree{kind}", {"max_depth": 2}),
        "softmax regression": (linear_model, "LogisticRegression", {"max_iter": 2000}),
        "forest, 100 trees": (ensemble, f"RandomForest{kind}", {"n_jobs": -1}),
        "forest, depth 2": (ensemble, f"RandomForest{kind}", {"n_jobs": -1, "max_depth": 2}),
    }
    if not data.classification or len(set(as_read.y_train.tolist())) < 2:
        del plans["softmax regression"]
    trials = {}
    for title, (module, name, parameters) in plans.items():
        note(f"Fitting {title}")
        trials[title] = pair(module, name, **parameters)

    measure = "Accuracy" if data.classification else "R²"
    header = ["train", "test", "sk train", "sk test", "agreement"]
    print(
        f"{measure} on {len(as_read.y_train):,} training and {len(as_read.y_test):,} test rows "
        "(seed 0)\n"
    )
    print_table(
        ["model", *header, "first fit", "warm fit", "sk fit"],
        (
            [title, *scores(*both), *(f"{s:.3f} s" for one in both for s in one.seconds)]
            for title, both in trials.items()
        ),
    )
    agreement = (
        "share of test rows predicted alike"
        if data.classification
        else "R² of our test predictions against its"
    )
    print(f"\nsk is scikit-learn. Agreement is the {agreement}.")
    print("A first fit includes any compilation; a warm fit includes none.\n\nOne tree, by depth\n")
    by_depth = {depth: pair(tree, f"DecisionTree{kind}", 1, max_depth=depth) for depth in _DEPTHS}
    print_table(
        ["depth", *header],
        ([str(d or "unlimited"), *scores(*both)] for d, both in by_depth.items()),
    )
    print(f"\nThe tree of depth 2\n\n{display.format_tree(by_depth[2][0].model)}")
    print("\nThe forest's importances\n")
    print_importances(trials["forest, 100 trees"][0].model)
    if report is not None:
        models = {title: ours.model for title, (ours, _) in trials.items()}
        forest, test = (
            models["forest, 100 trees"],
            data._replace(X=as_read.X_test, y=as_read.y_test),
        )
        about = (
            "Scores on unseen rows",
            f"The forest was fitted on {len(as_read.y_train):,} other rows.",
        )
        write_report(
            forest,
            test,
            table.path,
            report / "report.html",
            lambda rows, _: own_evidence(forest, rows, *about),
        )
        _write_plots(report, models, as_read, scaled_names)


def _write_plots(
    folder: Path, models: dict[str, Any], split: Split, scaled_names: list[str]
) -> None:
    logistic, stump = models.pop("softmax regression", None), models["tree, depth 2"]
    full = type(stump)(random_state=0)
    plots = {
        "tree": display.plot_tree(stump),
        "importances": display.plot_importances(models),
        "accuracy_by_depth": display.plot_accuracy_by_depth(full, *split, depths=_DEPTHS),
        "accuracy_by_forest_size": display.plot_accuracy_by_forest_size(
            models["forest, 100 trees"], split.X_test, split.y_test
        ),
        "pruning_path": display.plot_pruning_path(full, *split),
    }
    if logistic is not None:
        plots["loss_curve"] = display.plot_loss_curve(logistic)
        plots["softmax_weights"] = display.plot_softmax_weights(logistic, scaled_names)
    for name, ax in plots.items():
        ax.figure.savefig(folder / f"{name}.png", dpi=130)
        pyplot_for_files().close(ax.figure)
    note(f"Wrote {len(plots)} plots and report.html to {folder}")
