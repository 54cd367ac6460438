"""Some rows' targets beside a model's predictions of them, and the scores of those."""

import difflib
import math
import re
import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from jaxml._data import find
from jaxml.cli._console import one_line, print_table

_FOR_NUMBERS = re.compile("error|^r2$|deviance|variance")
_OF_ONE_CLASS = "f1", "precision", "recall", "jaccard", "average_precision"


class _Given(BaseEstimator):
    """Stands in for a model before a scorer, which would otherwise make the predictions itself."""

    def __init__(self, labels: NDArray | None, outputs: NDArray) -> None:
        self.labels, self.outputs, self.classes_ = labels, outputs, labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.labels is None else "classifier"
        return tags

    def predict(self, X: Any) -> NDArray:
        return self.outputs if self.labels is None else self.labels[self.outputs.argmax(1)]

    def predict_proba(self, X: Any) -> NDArray:
        return self.outputs


def _initials(name: str) -> str:
    return "".join(word[0] for word in name.removeprefix("neg_").split("_"))


def check_metric(metric: str | None) -> None:
    if metric is not None:
        from sklearn.metrics import get_scorer_names

        if metric not in (names := get_scorer_names()):
            close = [name for name in names if _initials(name) == metric.lower()]
            close = (
                close or difflib.get_close_matches(metric, names, 4, 0.4) or ["roc_auc", "f1", "r2"]
            )
            raise ValueError(
                f"--metric takes one of scikit-learn's scorers, such as {', '.join(close)}."
            )


def _area_under_roc(is_own: NDArray, share: NDArray) -> float:
    """The chance that a row of the class has the higher share. scikit-learn's is slow to import."""
    own, others = share[is_own], np.sort(share[~is_own])
    lower = sum(others.searchsorted(own, side).sum() for side in ("left", "right"))
    return lower / (2 * len(own) * len(others))


class Predictions(NamedTuple):
    y: NDArray
    """The targets, or their places in `classes`."""
    outputs: NDArray
    """The predicted values, or a share for each class."""
    classes: list[Any] | None = None

    @classmethod
    def of(cls, model: Any, X: Any, y: NDArray, classes: list[Any] | None = None) -> "Predictions":
        """Labels that the model lacks are added to its classes, or all are among those given."""
        if not hasattr(model, "classes_"):
            return cls(y, model.predict(X))
        own, labels = model.classes_.tolist(), y.tolist()
        classes = classes or own + sorted(set(labels) - find(set(labels), own).keys(), key=str)
        places, shares = find({*labels, *own}, classes), np.zeros((len(y), len(classes)))
        shares[:, [places[label] for label in own]] = model.predict_proba(X)
        if getattr(model, "tie_break", "") == "first_seen":  # A tie must go the model's way.
            shares[np.arange(len(y)), [places[label] for label in model.predict(X).tolist()]] += (
                1e-12
            )
        return cls(np.array([places[label] for label in labels]), shares, classes)

    def take(self, rows: NDArray) -> "Predictions":
        return self._replace(y=self.y[rows], outputs=self.outputs[rows])

    @property
    def sizes(self) -> Int[NDArray, " classes"]:
        return np.bincount(self.y, minlength=self.outputs.shape[1])

    @property
    def positive(self) -> int:
        """Of two classes, the one that is looked for: 1 or True, or else the rarer."""
        return 1 if self.classes == [0, 1] else int(self.sizes[1] <= self.sizes[0])

    def constant(self) -> "Predictions":
        """Those of a guess that knows only the targets' mean, or the classes' shares."""
        guess = self.y.mean() if self.classes is None else self.sizes / len(self.y)
        return self._replace(outputs=np.broadcast_to(guess, self.outputs.shape))

    def title_of(self, metric: str) -> str:
        is_of_one = metric in _OF_ONE_CLASS and self.classes and len(self.classes) == 2
        return (
            f"{metric} of {self.classes[self.positive]!r}" if is_of_one and self.classes else metric
        )

    def score(self, metric: str | None) -> float:
        """By one of scikit-learn's scorers, or without one the accuracy or R²."""
        if metric is None and self.classes is not None:
            return float(np.mean(self.outputs.argmax(1) == self.y))
        from sklearn.metrics import get_scorer, get_scorer_names

        y, outputs, labels = self.y, self.outputs, None
        if self.classes is not None:
            labels = np.arange(len(self.classes))
            if len(labels) > 2 and f"{metric}_macro" in get_scorer_names():
                raise ValueError(f"--metric {metric} is for two classes. Pass {metric}_macro.")
            if _FOR_NUMBERS.search(metric or ""):
                if not all(isinstance(label, Real) for label in self.classes):
                    raise ValueError(
                        f"--metric {metric} is for numbers, but the target holds classes."
                    )
                labels = np.array(self.classes)
            elif len(labels) == 2 and not self.positive:
                y, outputs = 1 - y, outputs[:, ::-1]
            y = labels[y]
        elif metric and not _FOR_NUMBERS.search(metric):
            raise ValueError(f"--metric {metric} is for classes, but the target holds numbers.")
        try:
            with warnings.catch_warnings(action="ignore"):
                return float(get_scorer(metric or "r2")(_Given(labels, outputs), outputs, y))
        except ValueError as error:
            raise ValueError(
                f"--metric {metric} cannot score these rows: {error} Choose another."
            ) from None

    def by_class(self) -> tuple[NDArray, NDArray]:
        """Each class's precision and recall, or NaN where there is no row to count."""
        predicted, n = self.outputs.argmax(1), self.outputs.shape[1]
        right = np.bincount(self.y[predicted == self.y], minlength=n)
        with np.errstate(invalid="ignore"):
            return right / np.bincount(predicted, minlength=n), right / self.sizes

    def summary(self) -> dict[str, float]:
        if self.classes is None:
            misses = np.abs(self.y - self.outputs)
            return {
                "R²": self.score(None),
                "root mean squared error": math.hypot(*misses.tolist()) / math.sqrt(len(misses)),
                "mean absolute error": float(misses.mean()),
            }
        scores = {
            "accuracy": self.score(None),
            "balanced accuracy": float(np.nanmean(self.by_class()[1])),
        }
        if len(present := np.flatnonzero(self.sizes)) > 1:
            areas = [_area_under_roc(self.y == k, self.outputs[:, k]) for k in present]
            scores["AUC" if len(present) == 2 else "AUC, mean over the classes"] = float(
                np.mean(areas)
            )
        return scores

    def class_table(self, most: int = 30) -> list[list[str]]:
        """A header, and a row for each class. Of very many, those with the lowest recall."""
        precision, recall = self.by_class()
        shown = np.sort(np.argsort(np.nan_to_num(recall, nan=2), kind="stable")[:most])
        title = "class" if len(recall) <= most else f"class ({most} worst of {len(recall):,})"

        def row(k: int) -> list[str]:
            rates = ("-" if np.isnan(rate) else f"{rate:.3f}" for rate in (precision[k], recall[k]))
            return [one_line(str((self.classes or [])[k])), f"{self.sizes[k]:,}", *rates]

        return [[title, "rows", "precision", "recall"], *map(row, shown)]


def print_scores(found: Predictions, metric: str | None, n_digits: int) -> None:
    scores = ({found.title_of(metric): found.score(metric)} if metric else {}) | found.summary()
    print_table(
        ["rows", str(len(found.y))], ([name, f"{s:.{n_digits}f}"] for name, s in scores.items())
    )
    if found.classes is not None:
        header, *rows = found.class_table()
        print()
        print_table(header, rows)
