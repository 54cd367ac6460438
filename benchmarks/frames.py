"""Dataframes as users bring them: python -m benchmarks.frames DIR

DIR holds adult and diamonds, which have text columns. scikit-learn gets those through an
`OrdinalEncoder`, whose time counts. The wide frame is generated.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn.ensemble
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import jaxml

SETTINGS = {"n_estimators": 30, "n_jobs": -1, "random_state": 0}


def tables(folder: Path) -> Iterator[tuple[str, str, pd.DataFrame, Any]]:
    """A title, the estimator, the table and the target."""
    for name, kind in ("adult", "Classifier"), ("diamonds", "Regressor"):
        X = pd.read_csv(folder / f"{name}.csv.gz")
        yield name, f"RandomForest{kind}", X, X.pop("target")
    wide = np.random.default_rng(0).normal(size=(1000, 2000))
    X = pd.DataFrame(wide).rename(columns=str)
    yield "1,000 x 2,000 numbers", "RandomForestClassifier", X, wide[:, :5].sum(1) > 0


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(folder: Path) -> None:
    print("| frame | fit, s | speed-up | predict, s | speed-up | one row, ms | speed-up |")
    print("| --- " * 7 + "|")
    for title, name, X, y in tables(folder):
        ours, theirs = (getattr(home, name)(**SETTINGS) for home in (jaxml, sklearn.ensemble))
        if text := X.select_dtypes(exclude="number").columns.tolist():
            encoder = make_column_transformer((OrdinalEncoder(), text), remainder="passthrough")
            theirs = make_pipeline(encoder, theirs)
        cells = [title]
        for method, *args, unit in ("fit", X, y, 1), ("predict", X, 1), ("predict", X[:1], 1e3):
            calls = [partial(getattr(model, method), *args) for model in (ours, theirs)]
            own, other = np.min([list(map(seconds, calls)) for _ in range(4)], axis=0)
            cells += [f"{own * unit:.2f}", f"{other / own:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
