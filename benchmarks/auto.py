"""The automatic forests beside other libraries' defaults: python -m benchmarks.auto DIR [TABLE ...]

DIR holds the tables named below, each with a column `target`. Up to 20,000 rows of each are split
70/30, four times if they are under 1,000. For all alike, text becomes codes and gaps the median.
"""

import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.model_selection import train_test_split

import jaxml

REGRESSION = ["abalone", "bike_sharing", "california_housing", "diamonds"]
CLASSES = ["sonar", "glass", "pima", "magic", "letter", "spambase", "adult", "covertype_100k"]
TABLES = [*CLASSES, "higgs_7500", *REGRESSION]


def models(kind: str) -> dict[str, Callable[[int], Any]]:
    """By name, functions of the seed. The first is the measure of the others."""
    found = {
        "default forest": lambda seed: getattr(jaxml, f"RandomForest{kind}")(random_state=seed),
        "automatic forest": lambda seed: getattr(jaxml, f"AutoForest{kind}")(random_state=seed),
        "scikit-learn": lambda seed: getattr(ensemble, f"RandomForest{kind}")(
            random_state=seed, n_jobs=-1
        ),
    }
    if find_spec("lightgbm"):
        import lightgbm

        found["LightGBM"] = lambda seed: getattr(lightgbm, f"LGBM{kind}")(
            random_state=seed, verbose=-1
        )
    return found


def splits(path: Path, has_classes: bool) -> Iterator[list[np.ndarray]]:
    table = pd.read_csv(path).sample(frac=1, random_state=0)[:20_000]
    y = table.pop("target")
    y = pd.factorize(y)[0] if has_classes else y.to_numpy(float)
    X = table.apply(lambda c: c if c.dtype.kind in "if" else pd.factorize(c)[0]).astype("float32")
    X, classes = X.fillna(X.median()).to_numpy(), y if has_classes else None
    for seed in range(4 if len(X) < 1000 else 1):
        yield train_test_split(X, y, test_size=0.3, random_state=seed, stratify=classes)


def trial(model: Any, split: list[np.ndarray]) -> tuple[float, float, float]:
    """The test loss, the error rate, and the seconds of a warm fit."""
    X_train, X_test, y_train, y_test = split
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        model.fit(X_train, y_train)
        seconds.append(time.perf_counter() - start)
    if not hasattr(model, "classes_"):
        return np.mean((model.predict(X_test) - y_test) ** 2), np.nan, min(seconds)
    shares = model.predict_proba(X_test)
    brier = ((shares - (y_test[:, None] == model.classes_)) ** 2).sum(1).mean()
    return brier, np.mean(shares.argmax(1) != y_test), min(seconds)


def _row(title: str, ratios: np.ndarray) -> None:
    cells = (", ".join(f"{r:.2f}" for r in own if r == r) for own in ratios.T)
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main(folder: Path, names: list[str]) -> None:
    print(f"Shares of the default forest's, for: {', '.join(list(models('Classifier'))[1:])}\n")
    print("| table | test loss | error rate | time |\n" + "| --- " * 4 + "|")
    ratios = []
    for name in names:
        kinds = models("Regressor" if name in REGRESSION else "Classifier").values()
        parts = splits(next(folder.glob(f"{name}.csv*")), name not in REGRESSION)
        found = [[trial(make(seed), part) for make in kinds] for seed, part in enumerate(parts)]
        means = np.mean(found, 0)
        ratios.append(means[1:] / means[0])
        _row(name, ratios[-1])
    _row("**geometric mean**", np.exp(np.nanmean(np.log(ratios), 0)))
    _row("**worst**", np.nanmax(ratios, 0))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or TABLES)
