"""Time at equal test loss, beside fastforest: python -m benchmarks.equal_loss [FILE ...]

fastforest does less work by default, so equal settings would say little. Each library tries a
ladder of settings instead, on each file, or without any on 1,000,000 generated rows.
"""

import itertools
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import fastforest
import numpy as np

import jaxml
from benchmarks.tables import Table, Tables

TREES = 10, 30, 100
RUNGS: dict[str, list[dict[str, Any]]] = {
    "jaxml": [
        {},
        *({"max_samples": share} for share in (0.3, 0.1)),
        *({"max_samples": share, "max_features": 0.5} for share in (0.3, 0.1)),
    ],
    "fastforest": [
        {},
        {"max_features": 0.3},
        {"min_node_size": 2},
    ],
}
TOLERANCE = 1.01
"""A loss counts as equal up to this multiple."""


class Trial(NamedTuple):
    seconds: float
    loss: float
    settings: dict[str, Any]


def model_for(library: str, table: Table, settings: dict[str, Any]) -> Any:
    if library == "jaxml":
        kind = jaxml.RandomForestClassifier if table.n_classes else jaxml.RandomForestRegressor
        return kind(random_state=0, **settings)
    kind = fastforest.FastForestClassifier if table.n_classes else fastforest.FastForest
    return kind(seed=0, **settings)


def ladder(library: str, table: Table) -> list[Trial]:
    """The first has the library's defaults. The loss is Brier's, or the squared error."""
    X, X_test, y, y_test = table.load()
    size = "n_estimators" if library == "jaxml" else "n_trees"
    trials = []
    for settings in {}, *({size: n} | rung for rung, n in itertools.product(RUNGS[library], TREES)):
        model_for(library, table, settings | {size: 1}).fit(X, y)
        model, start = model_for(library, table, settings), time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
        if table.n_classes:
            misses = model.predict_proba(X_test) - (y_test[:, None] == model.classes_)
        else:
            misses = model.predict(X_test) - y_test
        trials.append(Trial(seconds, float(np.sum(misses**2)) / len(y_test), settings))
        print(table.name, library, trials[-1], file=sys.stderr, flush=True)
    return trials


def quickest(trials: list[Trial], loss: float) -> str:
    times = [trial.seconds for trial in trials if trial.loss <= TOLERANCE * loss]
    return f"{min(times):.2f}" if times else "never"


def main(files: list[Path]) -> None:
    tables = Tables()
    print("Each pair is jaxml's, and then fastforest's. Times are in seconds.\n")
    print("| table | defaults: time | loss | time to jaxml's loss | time to fastforest's loss |")
    print("| --- " * 5 + "|")
    for table in map(tables.from_file, files) if files else [tables.generated(1_000_000)]:
        ladders = [ladder(library, table) for library in RUNGS]
        defaults = [trials[0] for trials in ladders]
        cells = [
            [f"{trial.seconds:.2f}" for trial in defaults],
            [f"{trial.loss:.3g}" for trial in defaults],
            *([quickest(trials, goal.loss) for trials in ladders] for goal in defaults),
        ]
        print(f"| {table.name} | {' | '.join(map(', '.join, cells))} |", flush=True)


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
