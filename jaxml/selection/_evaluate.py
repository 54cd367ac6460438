"""Train and test scores of any model."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_regressor
from sklearn.metrics import accuracy_score, r2_score


class Score(NamedTuple):
    """Accuracy, or R² for regression."""

    train: float
    test: float


def evaluate(model: Any, X_train: Any, X_test: Any, y_train: Any, y_test: Any) -> Score:
    """Fit `model`, any object with `fit` and `predict`, in place, and score it on both parts."""
    model.fit(X_train, y_train)
    predictions = model.predict(X_train), model.predict(X_test)
    if hasattr(model, "__sklearn_tags__"):
        regression = is_regressor(model)
    else:
        arrays = map(np.asarray, (y_train, *predictions))
        regression = any(a.dtype.kind == "f" and (a % 1).any() for a in arrays)
    metric = r2_score if regression else accuracy_score
    return Score(float(metric(y_train, predictions[0])), float(metric(y_test, predictions[1])))
