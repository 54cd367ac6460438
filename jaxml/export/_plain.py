"""What the targets of an export cannot express."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxml.estimators import Estimator


def check_estimator(model: Any) -> None:
    if not isinstance(model, Estimator):
        raise ValueError(f"Only jaxml's estimators can be exported, not {type(model).__name__}.")
    model._require_fitted()


def check_plain_columns(model: Any, target: str) -> None:
    columns = model._columns
    for what, which in (
        ("categorical", columns.levels),
        ("text", columns.left_out),
        ("date", columns.dates),
    ):
        if which:
            names = ", ".join(map(columns.label, which))
            raise ValueError(
                f"{target} cannot express the {what} columns {names}. Encode them as numbers "
                "and refit."
            )


def check_trees(model: Any, target: str) -> None:
    trees = model._model.compact
    if trees[0].slope is not None:
        raise ValueError(
            f"{target} cannot express leaf_model='linear'. Refit with constant leaves."
        )
    ties = (
        len(trees) > 1
        or (
            (trees[0].label != next(model._averaged_values()).argmax(1)) & (trees[0].left == 0)
        ).any()
    )
    if getattr(model, "tie_break", None) == "first_seen" and ties:
        raise ValueError(
            f"{target} cannot express tie_break='first_seen'. Refit with 'class_order'."
        )


def warn_if_coarse(model: Any, target: str) -> None:
    coarse = {
        j
        for t in model._model.compact
        for j in t.feature[np.isfinite(t.threshold) & (np.abs(t.threshold) > 2**24)]
    }
    if coarse:
        warnings.warn(
            f"{target} reads float32, which merges neighbouring integers in the columns "
            f"{', '.join(map(model._columns.label, sorted(coarse)))}. Predictions near their "
            "cuts may differ.",
            UserWarning,
            stacklevel=3,
        )


def float32_below(threshold: NDArray) -> NDArray[np.float32]:
    """The greatest float32 at or below each threshold: it routes every float32 alike."""
    with np.errstate(over="ignore"):
        nearest = threshold.astype(np.float32)
        return np.where(nearest > threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)
